"""Real processes, and a real Dask cluster on the loopback interface.

They take much memory. The folder's name keeps them from running beside the text models' tests.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from itertools import count, islice

import pandas as pd
import pytest
import torch
import transformers
from distributed import Client, LocalCluster

import advgeom
from advgeom import cli
from advgeom.defaults import PROXY
from advgeom.experiments import reproduce
from advgeom.experiments.tasks import Ledger
from advgeom.text import Proxy, Target
from advgeom.workers import QUEUED, Workers

TEXTS = [f"the {a} {b} ." for a in ("profit", "revenue", "bank") for b in ("grew", "fell", "rose")]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two workers with a cache of their own, and a thread count equal to this process's."""
    env = {
        "ADVGEOM_CACHE": str(tmp_path_factory.mktemp("elsewhere")),
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
    }
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with LocalCluster(
        n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None, env=env
    ) as running:
        yield running.scheduler_address
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def sentiment(tmp_path_factory):
    """A small random classifier with the real proxy's vocabulary."""
    folder, labels = tmp_path_factory.mktemp("sentiment"), {0: "negative", 1: "positive"}
    torch.manual_seed(0)
    config = transformers.BertConfig(
        hidden_size=24, intermediate_size=64, num_hidden_layers=1, id2label=labels
    )
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(PROXY).save_pretrained(folder)
    return folder


@pytest.fixture(params=["jobs", "scheduler"])
def options(request):
    if request.param == "jobs":
        return {"jobs": 2}
    return {"scheduler": request.getfixturevalue("cluster")}


def test_every_item_is_done_once_and_elsewhere(options):
    done = dict(Workers(**options).map(lambda i: (i * i, os.getpid()), range(QUEUED + 50)))
    assert {i: square for i, (square, _) in done.items()} == {i: i * i for i in range(QUEUED + 50)}
    assert os.getpid() not in {pid for _, pid in done.values()}


def test_items_are_read_no_further_ahead_than_the_queue(options):
    endless = count()
    results = Workers(**options).map(abs, endless)
    assert len(list(islice(results, 5))) == 5
    results.close()
    assert next(endless) <= QUEUED + 5


def test_an_error_in_a_task_comes_back(options):
    with pytest.raises(ValueError, match="invalid literal"):
        list(Workers(**options).map(int, ["1", "one"]))


def test_an_audit_is_the_same_when_the_workers_cannot_see_the_models(options, english, tmp_path):
    copies = [shutil.copytree(folder, tmp_path / str(i)) for i, folder in enumerate(english)]
    target, proxy = Target(copies[0]), Proxy(copies[1])
    for folder in copies:
        shutil.rmtree(folder)
    texts = [*TEXTS, TEXTS[0], ""]
    serial = advgeom.audit(texts, target, proxy, screen=True)
    assert serial.flip_budget.notna().sum() == len(TEXTS) + 1
    shared = advgeom.audit(texts, target, proxy, screen=True, **options)
    pd.testing.assert_frame_equal(shared, serial, rtol=1e-6)


def test_the_command_writes_the_same_files_on_a_cluster(cluster, english, tmp_path):
    (path := tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    command = ["audit", path, "--screen", "--target", english[0], "--proxy", english[1], "--out"]
    for options in ([tmp_path / "serial"], [tmp_path / "shared", "--scheduler", cluster]):
        assert cli.main(list(map(str, command + options))) == 0
    for name in ("audit.csv", "report.html"):
        assert (tmp_path / "shared" / name).read_bytes() == (
            tmp_path / "serial" / name
        ).read_bytes()


@pytest.mark.parametrize("name", ["soft-tokens", "fashion-mnist", "caltech101"])
def test_a_record_from_a_cluster_equals_the_serial_one(
    name, cluster, tiny_clip, sentiment, monkeypatch
):
    monkeypatch.setattr("advgeom.experiments.paper1.recipes.SIZES", (2, 4))
    target = {"caltech101": tiny_clip, "soft-tokens": sentiment}.get(name)
    serial, shared = (reproduce(name, target=target, scheduler=s) for s in (None, cluster))
    assert serial.tables.keys() == shared.tables.keys()
    for key, table in serial.tables.items():
        pd.testing.assert_frame_equal(shared[key], table, check_exact=True)


@pytest.mark.parametrize("killed", [1, 2])
def test_killing_workers_loses_nothing(killed, cluster):
    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        before = list(client.run(os.getpid).values())
    done = {}
    for i, pid in Workers(scheduler=cluster).map(
        lambda i: time.sleep(0.1) or os.getpid(), range(60)
    ):
        done[i] = pid
        if len(done) == 5:
            for victim in before[:killed]:
                os.kill(victim, signal.SIGKILL)
    assert sorted(done) == list(range(60))
    assert set(done.values()) - set(before[:killed])


def test_after_a_process_dies_the_finished_tasks_are_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("ADVGEOM_CACHE", str(tmp_path))
    tasks = [([i], i) for i in range(8)]

    def fatal(i):
        if i == 7:
            time.sleep(3)
            os.kill(os.getpid(), signal.SIGKILL)
        return "first run"

    with pytest.raises(OSError, match="a worker died"):
        Ledger(workers=Workers(2)).each("t", fatal, tasks)
    again = Ledger().each("t", lambda i: "second run", tasks)
    assert "first run" in again and again[7] == "second run"


def test_processes_do_not_outlive_a_killed_parent(tmp_path):
    code = """if True:
        import os, time
        from advgeom.workers import Workers
        for _, pid in Workers(2).map(lambda i: time.sleep(i) or os.getpid(), [0, 600, 600]):
            print(pid, flush=True)"""
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, env=env) as parent:
        assert int(parent.stdout.readline()) != parent.pid
        parent.kill()
        parent.communicate(timeout=60)  # the pipe closes only when the workers have gone too
    assert not list(tmp_path.glob("advgeom-*"))


def test_an_absent_scheduler_is_one_clear_line(english, tmp_path):
    with socket.socket() as unused:  # bound, so that nothing else can listen there
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        models = ["--target", english[0], "--proxy", english[1], "--screen", "--out", tmp_path]
        command = [sys.executable, "-m", "advgeom", "audit", *models, "--scheduler", address]
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.count("\n") == 1 and address in result.stderr


@pytest.mark.parametrize(("jobs", "scheduler"), [(0, None), (1.5, None), (2, "somewhere")])
def test_bad_settings_are_refused(jobs, scheduler):
    with pytest.raises(ValueError, match="jobs"):
        Workers(jobs, scheduler)
