import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from advgeom.experiments import PAPER1, Record, load_record
from advgeom.experiments.records import SHIPPED
from advgeom.experiments.tasks import Ledger

SAMPLE = Path(__file__).parent / "samples/format-1.zip"
TABLE = pd.DataFrame(
    {"row": [3, 5], "Z": [0.125, np.inf], "flip": [True, False], "label": ["None", "é"]}
)


def test_a_record_of_format_1_opens_whole():
    record = Record.load(SAMPLE)
    assert record.provenance == {"command": "a sample", "commits": ["abc"]}
    assert list(record.tables) == ["values"]
    pd.testing.assert_frame_equal(record["values"], TABLE)


def test_a_users_folder_replaces_the_shipped_records(tmp_path, monkeypatch):
    monkeypatch.setenv("ADVGEOM_RECORDS", str(tmp_path))
    Record({"values": TABLE}, {"seed": 1}).save(tmp_path / "clouds.zip")
    pd.testing.assert_frame_equal(load_record("clouds")["values"], TABLE)
    assert not load_record("clouds").shipped
    assert load_record("soft-tokens").shipped
    monkeypatch.setenv("ADVGEOM_RECORDS", str(tmp_path / "mistyped"))
    with pytest.raises(ValueError, match="not a folder"):
        load_record("soft-tokens")


def test_a_damaged_record_and_a_newer_one_are_refused(tmp_path):
    (path := tmp_path / "a.zip").write_bytes(SAMPLE.read_bytes()[:-40])
    with pytest.raises(ValueError, match="cannot read the record"):
        Record.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("provenance.json", '{"format": 99}')
    with pytest.raises(ValueError, match="needs a newer advgeom"):
        Record.load(path)


@pytest.mark.parametrize("name", PAPER1)
def test_a_shipped_record_is_at_the_papers_scale_and_from_committed_code(name):
    record = Record.load(SHIPPED / f"{name}.zip")
    assert record.shipped
    assert record.provenance["command"] == f"advgeom reproduce {name} --scale paper"
    assert all(int(commit, 16) for commit in record.provenance["commits"])
    sentences = record["sentences"]
    assert sentences.row.nunique() == 200
    assert np.mean(sentences.label == sentences.prediction) >= 0.93


def test_the_cifar_record_is_at_the_papers_scale_and_from_committed_code():
    record = Record.load(SHIPPED / "cifar10.zip")
    assert all(int(commit, 16) for commit in record.provenance["commits"])
    assert set(record["attacks"].groupby("attack").size()) == {500}
    main = record["classifiers"].iloc[0]
    assert main.correct / main.n >= 0.85


def test_the_shipped_records_are_small():
    assert 0 < sum(path.stat().st_size for path in SHIPPED.iterdir()) < 15e6


def test_a_task_within_another_is_timed_once(monkeypatch):
    monkeypatch.setattr("advgeom.experiments.tasks.time.process_time", iter([0, 1, 7, 10]).__next__)
    ledger = Ledger(keep=False)
    ledger.run("outer", [], lambda: ledger.run("inner", [], list))
    assert sum(ledger.seconds.values()) == 10


def test_a_task_runs_once_for_the_same_inputs(tmp_path, monkeypatch):
    monkeypatch.setenv("ADVGEOM_CACHE", str(tmp_path))
    assert Ledger().run("t", [1], lambda: {"Z": np.array([np.inf])}) == {"Z": [np.inf]}
    assert Ledger().run("t", [1], lambda: 1 / 0) == {"Z": [np.inf]}
    assert Ledger().run("t", [2], lambda: "other inputs") == "other inputs"
    assert Ledger(keep=False).run("t", [1], lambda: "afresh") == "afresh"
    with pytest.raises(ZeroDivisionError):
        Ledger().run("t", [3], lambda: 1 / 0)
    assert Ledger().run("t", [3], lambda: "retried") == "retried"
