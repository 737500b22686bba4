"""The Development page's examples are pasted into a copy of the package, and its commands run."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import advgeom
from advgeom.data import fashion_sample
from advgeom.experiments import Record, Table1

PAGE = (Path(__file__).parents[2] / "book/reference/development.md").read_text(encoding="utf-8")
(SECTION,) = [part for part in PAGE.split("\n## ") if part.startswith("Adding an attack")]


def paste(package, place, code):
    """Append a function to a module, or a row to one of the registry's tables."""
    table = place.removeprefix("the registry's ")
    path = package / (place if table == place else "experiments/registry.py")
    text = path.read_text(encoding="utf-8")
    end = len(text) if table == place else text.index("\n}\n", text.index(f"\n{table} = {{"))
    path.write_text(f"{text[:end]}\n{code}{text[end:]}", encoding="utf-8")


@pytest.mark.slow
def test_the_pages_attack_detector_and_data_set_work_in_its_commands(tmp_path):
    package = shutil.copytree(Path(advgeom.__file__).parent, tmp_path / "advgeom")
    for place, code in re.findall(r"```python\n# In (.*?):\n(.*?)```", SECTION, flags=re.DOTALL):
        paste(package, place, code)
    for split, count in (("train", 660), ("test", 200)):
        data = fashion_sample(split)[:count]
        np.savez(tmp_path / f"my-{split}.npz", images=data.images, labels=data.labels)

    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    for command in re.findall(r"^advgeom .*", SECTION, flags=re.MULTILINE):
        words = [sys.executable, "-m", *shlex.split(command)]
        subprocess.run(words, cwd=tmp_path, env=environment, check=True)

    record = Record.load(tmp_path / "advgeom-records/mine-quick.zip")
    assert record.provenance["data"] == "my images"
    assert record.provenance["target"] == "my classifier"
    scores = record["scores"].query("attack == 'DM'").groupby("attacked").BR.mean()
    assert scores[False] < 0 < scores[True]

    numbers = pd.read_csv(tmp_path / "advgeom-table-1/table-1.csv")
    assert set(numbers.attack) == {"dimming"} and set(numbers.detector) == {"brightness"}
    assert numbers.low[0] > 50
    elsewhere = Table1(Record.load(tmp_path / "advgeom-table-1/table-1.zip"))
    assert elsewhere.table().loc["DM", "BR"].value == pytest.approx(numbers.value[0])
