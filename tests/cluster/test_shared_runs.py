"""An audit or a recipe gives the same results when its tasks are shared out.

These tests take much memory. The folder's name keeps them from running beside the text models'.
"""

import shutil
import socket
from dataclasses import replace

import pandas as pd
import pytest
import torch
import transformers

import advgeom
from advgeom import cli
from advgeom.defaults import PROXY
from advgeom.experiments import reproduce
from advgeom.experiments.paper2.stages import SIZES
from advgeom.text import Proxy, Target

pytestmark = pytest.mark.slow

TEXTS = [f"the {a} {b} ." for a in ("profit", "revenue", "bank") for b in ("grew", "fell", "rose")]


@pytest.fixture(scope="module")
def cluster(start_cluster, tmp_path_factory):
    """One worker, whose two threads take turns, with a cache of its own.

    Torch has one thread there and here, so that both round alike.
    """
    env = {
        "ADVGEOM_CACHE": str(tmp_path_factory.mktemp("elsewhere")),
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
    }
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with start_cluster(n_workers=1, env=env) as running:
        yield running.scheduler_address
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def sentiment(tmp_path_factory):
    """A small random classifier with the real proxy's vocabulary."""
    folder = tmp_path_factory.mktemp("sentiment")
    labels = {0: "negative", 1: "positive"}
    torch.manual_seed(0)
    config = transformers.BertConfig(
        hidden_size=24, intermediate_size=64, num_hidden_layers=1, id2label=labels
    )
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(PROXY).save_pretrained(folder)
    return folder


def test_an_audit_is_the_same_when_the_workers_cannot_see_the_models(cluster, english, tmp_path):
    target_folder, proxy_folder = english
    target = Target(shutil.copytree(target_folder, tmp_path / "models/target"))
    proxy = Proxy(shutil.copytree(proxy_folder, tmp_path / "models/proxy"))
    shutil.rmtree(tmp_path / "models")
    texts = [*TEXTS, TEXTS[0], ""]
    serial = advgeom.audit(texts, target, proxy, screen=True)
    assert serial.flip_budget.notna().sum() == len(TEXTS) + 1
    on_cluster = advgeom.audit(texts, target, proxy, screen=True, scheduler=cluster)
    pd.testing.assert_frame_equal(on_cluster, serial, rtol=1e-6)
    # One text, so that only one of the processes has to import the models' libraries.
    in_process = advgeom.audit(texts[:1], target, proxy, screen=True, jobs=2)
    pd.testing.assert_frame_equal(in_process, serial[:1], rtol=1e-6)


def audit_command(english, *options):
    target, proxy = english
    return list(map(str, ["audit", "--screen", "--target", target, "--proxy", proxy, *options]))


def test_the_command_writes_the_same_files_on_a_cluster(cluster, english, tmp_path):
    path = tmp_path / "texts.txt"
    path.write_text("\n".join(TEXTS))
    serial, shared = tmp_path / "serial", tmp_path / "shared"
    assert cli.main(audit_command(english, path, "--out", serial)) == 0
    assert cli.main(audit_command(english, path, "--out", shared, "--scheduler", cluster)) == 0
    assert (shared / "audit.csv").read_bytes() == (serial / "audit.csv").read_bytes()
    # The last section has the command itself.
    first, second = (
        (out / "report.html").read_bytes().split(b"Method") for out in (shared, serial)
    )
    assert first[0] == second[0]


def test_an_absent_scheduler_is_one_clear_line(english, tmp_path, monkeypatch, capfd, caplog):
    monkeypatch.setattr("advgeom.workers.CONNECT_SECONDS", 0.3)
    capfd.readouterr()
    with socket.socket() as unused:  # bound, so that nothing else can listen there
        unused.bind(("127.0.0.1", 0))
        _, port = unused.getsockname()
        address = f"tcp://127.0.0.1:{port}"
        with pytest.raises(SystemExit, match=r"^2$"):
            cli.main(audit_command(english, "--out", tmp_path, "--scheduler", address))
    (line,) = capfd.readouterr().err.splitlines()
    assert address in line
    assert not caplog.records


@pytest.mark.parametrize("name", ["soft-tokens", "fashion-mnist", "caltech101"])
def test_a_record_from_a_cluster_equals_the_serial_one(
    name, cluster, tiny_clip, sentiment, monkeypatch
):
    monkeypatch.setattr("advgeom.experiments.paper1.recipes.SIZES", (2, 4))
    monkeypatch.setattr("advgeom.experiments.paper1.study.QUICK_STRIDE", 20)
    smaller = replace(SIZES["quick"], sources=20, costly_sources=20, references=200, episodes=2)
    monkeypatch.setitem(SIZES, "quick", smaller)
    target = {"caltech101": tiny_clip, "soft-tokens": sentiment}.get(name)
    serial = reproduce(name, target=target)
    shared = reproduce(name, target=target, scheduler=cluster)
    assert serial.tables.keys() == shared.tables.keys()
    for key, table in serial.tables.items():
        pd.testing.assert_frame_equal(shared[key], table, check_exact=True)
