import builtins
import errno
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from advgeom import cli, experiments
from advgeom.claims import all_claims
from advgeom.defaults import HARMLESS, TARGET
from advgeom.experiments import Record, load_record
from advgeom.experiments.registry import PAPER1_RECIPES


def test_verify_prints_json(capsys):
    assert cli.main(["verify", "--json", "thm-3.1", "prop-1"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [(r["paper"], r["id"], r["passed"]) for r in rows] == [
        (1, "thm-3.1", True),
        (2, "prop-1", True),
    ]
    assert [rows[1][key] for key in ("verdict", "cause", "weight", "later_version")] == [
        "false",
        "A radius taken as exact",
        "slip",
        "not repaired",
    ]


def test_a_failing_check_gives_status_1(monkeypatch, capsys):
    broken = replace(all_claims()[0], check=lambda *_: 1 / 0)
    monkeypatch.setattr("advgeom.claims.all_claims", lambda: [broken])
    assert cli.main(["verify"]) == 1
    assert "FAILED" in capsys.readouterr().out


def test_the_scorecard_prints_strict_json(capsys):
    assert cli.main(["scorecard", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert " ".join(rows[0]) == "paper source name published ours low high n verdict note"
    printed = {2.05, 1.47, 0.03, 0.76, 0.97, 0.099, 0.11, 0.31, 0.39, 0.35, 0.83, 0.58, 0.91}
    assert printed <= {row["published"] for row in rows}
    for row in rows:
        assert (row["ours"] is None) == (row["verdict"] == "not run") and row["note"]
        assert row["ours"] is None or row["low"] <= row["ours"] <= row["high"]
    target = load_record("clouds").provenance["target"]
    later = load_record("later-cifar10").provenance
    on_corpus = "model-written sentences and paraphrases"
    assert {row["note"] for row in rows if "Figure" in row["source"]} == {
        f"target: {target}",
        f"target: {target}; {on_corpus}",
        f"target: {TARGET}; {on_corpus}",
        f"{later['target']} on {later['data']}",  # the later version's Figure 10
    }
    assert sum(row["source"] == "Table 1a" for row in rows) == 13 * 5


def test_reproduce_writes_a_record(tmp_path, monkeypatch):
    record = Record.load(Path(__file__).parent / "experiments/samples/format-1.zip")
    record.provenance["target"] = "a model"
    monkeypatch.setattr(experiments, "reproduce", lambda *_: record)
    for command in (["clouds"], ["paper1", "--scale", "paper"]):
        assert cli.main(["reproduce", *command, "--out", str(tmp_path)]) == 0
    names = {path.stem for path in tmp_path.glob("*.zip")}
    assert names == {"clouds-quick", *PAPER1_RECIPES}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required"),
        ("verify thm-99", "no claim is called 'thm-99'"),
        ("reproduce everything", "invalid choice"),
        ("audit missing.csv", "missing.csv: No such file"),
        ("audit a.txt --out a.txt", "a.txt is not a folder"),
        ("benchmark --out a.txt/records", "a.txt is not a folder"),
        ("detect fit a.txt --model m --out .", "is a folder"),
        (f"detect fit a.txt --model m --seed {2**64}", f"seed must be from 0 to {2**64 - 1}"),
        (f"verify --seed {10**400}", "seed must be a finite number"),
        ("detect fit a.txt --model m --false-alarm 1e-320", "false_alarm must be at least"),
        ("detect fit a.txt --model m --harmless fog:2", "The kinds are noise"),
        ("detect fit a.txt --model m --harmless none jpeg:75", "or the one word none"),
        ("detect fit a.txt --model m --size 0", "as in 224 or 320x240"),
        ("detect fit a.txt --model m --labels p.json --ignore-labels", "not both"),
        ("detect score a.txt a.txt --model m --false-alarm 0", "strictly between 0 and 1"),
        ("detect score a.txt a.txt --model m --jobs 0", "jobs must be from 1"),
        ("table-1 a.txt --model m --sources 9", "sources must be at least 10"),
        ("table-1 a.txt --model m --jobs 0", "jobs must be from 1"),
        ("audit a.txt --budget nan", "budget must be a finite number"),
        ("audit a.txt --target ./nothing", "cannot load the model ./nothing"),
        ("audit a.txt --paraphrases p.json", "for none of the texts"),
    ],
)
def test_bad_input_is_one_line_and_status_2(command, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text("Profit rose.")
    Path("p.json").write_text('{"Other.": ["Another."]}')
    with pytest.raises(SystemExit) as stop:
        cli.main(command.split())
    assert stop.value.code == 2
    assert re.fullmatch(f"advgeom: .*{message}.*\n", capsys.readouterr().err)


def test_the_manual_gives_the_default_harmless_changes():
    manual = Path(__file__).parents[1] / "book/reference/detect.md"
    assert f"`{' '.join(HARMLESS)}`" in manual.read_text(encoding="utf-8")


def refusal(command, capsys):
    with pytest.raises(SystemExit, match=r"^2$"):
        cli.main(command.split())
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """Inputs of every kind and links to them."""
    monkeypatch.chdir(tmp_path)
    files = "audit.csv report.html clouds-quick.zip labels.npy detector images/cat/1.png dogs/2.png"
    for path in map(Path, [*files.split(), "model/config.json", "hub/blobs/3", "weights"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("text\nkeep")
    Path("link.csv").symlink_to("audit.csv")
    Path("hard.csv").hardlink_to("audit.csv")
    Path("here").symlink_to(".")
    Path("images/dog").symlink_to("../dogs")
    Path("images/loop").symlink_to(".")
    Path("model/model.safetensors").symlink_to("../weights")


@pytest.mark.parametrize(
    "command",
    [
        "audit audit.csv --out .",
        "audit audit.csv --out here",
        "audit audit.csv --out new/..",
        "audit link.csv --out .",
        "audit hard.csv --out .",
        "reproduce paper1 --paraphrases clouds-quick.zip --out .",
        "detect fit images --model model --labels labels.npy --out labels.npy",
        "detect fit images --model model --out images/cat/1.png",
        "detect fit images --model model --out dogs/2.png",
        "detect fit images --model model --out model/config.json",
        "detect fit images --model model --out model/model.safetensors",
        "detect fit images --model model --out weights",
        "detect fit images --model some/name --out hub/blobs/3",
        "detect fit images --model own:network --out weights",
        "detect calibrate detector images --model model --out here/detector",
        "detect calibrate detector images --model model --out weights",
        "detect score detector images --model model --out here/detector",
        "detect score detector images --model model --out model/config.json",
    ],
)
def test_an_output_never_overwrites_an_input(command, inputs, capsys):
    assert re.search("so it is kept|a link", refusal(command, capsys))
    assert {path.read_text() for path in Path().glob("*.*") if path.is_file()} == {"text\nkeep"}


def test_a_read_only_folder_is_named_before_any_work(inputs, monkeypatch, capsys):
    monkeypatch.setattr(os, "access", lambda path, mode: path.name != "model")
    assert "model is read-only" in refusal("reproduce clouds --out model/records", capsys)


def test_a_full_disk_is_one_line_with_the_path(tmp_path, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(experiments, "reproduce", lambda *_: Record({}, {}))
    monkeypatch.setattr("zipfile.ZipFile.writestr", full)
    line = refusal("reproduce clouds --out .", capsys)
    assert line.startswith("advgeom: clouds-quick.zip: No space left. Free some space")
    assert not list(tmp_path.glob("[!.]*"))


@pytest.mark.parametrize("module", ["advgeom.cli.parser", "advgeom.claims"])
def test_ctrl_c_during_an_import_is_one_line(module, monkeypatch, capsys):
    original = builtins.__import__

    def interrupted(name, *arguments):
        if name == module:
            raise KeyboardInterrupt
        return original(name, *arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(builtins, "__import__", interrupted)
        cli.main(["verify"])
    assert re.fullmatch("advgeom: stopped.*\n", capsys.readouterr().err)


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "audit --nonsense",
        "audit missing.csv",
        "audit --budget -1",
        "audit --jobs 0",
        "detect fit missing --model m",
        "detect fit . --model m --false-alarm 2",
        "detect fit . --model m --harmless fog",
        "reproduce everything",
    ],
)
def test_help_and_refusals_import_nothing_slow(command, tmp_path):
    arguments = [sys.executable, "-X", "importtime", "-m", "advgeom", *command.split()]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == (0 if command == "--help" else 2)
    imported = set(re.findall(r"\| +(\w+)$", result.stderr, flags=re.MULTILINE))
    assert "advgeom" in imported
    assert not imported & {"pandas", "scipy", "torch", "transformers"}
