import os
import shutil
import subprocess
import sys
from functools import partial
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.svm import SVC

from advgeom import entropic_gw
from advgeom.store import fingerprint, keys, model_fingerprint

NETWORK = """
RATE = 0.1

class Net:
    def forward(self, x):
        return x * RATE
"""


def test_a_users_class_stands_for_its_source_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def key(source):
        (tmp_path / "users_network.py").write_text(source)
        monkeypatch.delitem(sys.modules, "users_network", raising=False)
        return fingerprint(import_module("users_network").Net())

    assert key(NETWORK) == key(NETWORK) != key(NETWORK.replace("0.1", "0.25"))


@pytest.mark.parametrize(
    ("edited", "matters"),
    [
        ("theory/gw.py", True),
        ("theory/primes.py", False),
        ("_checks.py", True),
        ("plots.py", False),
    ],
)
def test_our_function_stands_for_its_module_and_all_that_it_imports(tmp_path, edited, matters):
    ignored = shutil.ignore_patterns("records", "samples", "__pycache__")
    package = shutil.copytree(keys.ROOT / "advgeom", tmp_path / "advgeom", ignore=ignored)
    with (package / edited).open("a") as file:
        file.write("# An edit.\n")
    code = "import advgeom.store as s, advgeom as a; print(s.fingerprint(a.entropic_gw))"
    there = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert (there.strip() != fingerprint(entropic_gw)) == matters


def test_a_new_version_of_a_library_changes_our_keys_wherever_it_is_imported():
    code = """if True:
        from importlib import metadata
        real = metadata.version
        metadata.version = lambda name: "99" if name == "pot" else real(name)
        import advgeom.store as s, advgeom as a
        print(s.fingerprint(a.entropic_gw))"""
    there = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert there.strip() != fingerprint(entropic_gw)


def test_different_values_have_different_hashes():
    def closure(value):
        return lambda: value

    values = [
        *(1, 1.0, True, "1", b"1", None, [1], (1,), {1}, {1: 1}, [[1], 2], [1, [2]]),
        *(np.zeros(4), np.zeros((2, 2)), np.zeros(8, np.float32), np.ones(4), np.array(["a"])),
        *(pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]}), torch.zeros(4), torch.ones(4)),
        *(SVC(), SVC(C=2), np.sin, np.cos, np.mean, np.median, partial(max, 1), partial(max, 2)),
        *(closure(1), closure(2), closure(np.zeros(2)), closure(np.ones(2))),
    ]
    assert len(set(map(fingerprint, values))) == len(values)


def test_a_path_stands_for_its_contents(tmp_path):
    for name in ("here", "there"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text("same")
    assert fingerprint(tmp_path / "here") == fingerprint(tmp_path / "there")
    (tmp_path / "there/a.txt").write_text("other")
    assert fingerprint(tmp_path / "here") != fingerprint(tmp_path / "there")


def test_a_network_is_its_weights_its_layers_and_its_mode():
    def network(seed=0, activation=torch.nn.ReLU, stride=1):
        torch.manual_seed(seed)
        return torch.nn.Sequential(torch.nn.Conv2d(1, 1, 3, stride), activation())

    used = network()
    used(torch.ones(1, 1, 5, 5)).sum().backward()
    assert fingerprint(used) == fingerprint(network())
    rearranged = [network(activation=torch.nn.Tanh), network(stride=2), network().eval()]
    assert len(set(map(fingerprint, [used, network(seed=1), *rearranged]))) == 5
    assert set(map(model_fingerprint, rearranged)) == {model_fingerprint(used)}


def test_the_hash_is_the_same_in_every_process():
    script = (
        "from advgeom import Pencil, entropic_gw; from advgeom.store import fingerprint;"
        "print(fingerprint([Pencil, entropic_gw, {'a', 'b', 'c'}]))"
    )
    hashes = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(hashes) == 1
