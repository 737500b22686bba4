import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from advgeom.experiments import RECIPES, Record, load_record, scores
from advgeom.experiments.records import SHIPPED
from advgeom.experiments.registry import PAPER1_RECIPES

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


def test_a_missing_table_is_refused_by_name():
    with pytest.raises(ValueError, match=r"format-1\.zip has no table 'scores'"):
        Record.load(SAMPLE)["scores"]
    with pytest.raises(ValueError, match=r"format-1\.zip: it has no table 'scores'"):
        Record.load(SAMPLE, ["values", "scores"])


@pytest.mark.parametrize("lost", ["table", "column", "provenance"])
def test_the_scorecard_refuses_a_record_with_a_part_missing(lost, tmp_path, monkeypatch):
    record = load_record("soft-tokens")
    if lost == "table":
        del record.tables["sentences"]
    elif lost == "column":
        del record["sentences"]["label"]
    else:
        del record.provenance["target"]
    record.save(tmp_path / "soft-tokens.zip")
    monkeypatch.setenv("ADVGEOM_RECORDS", str(tmp_path))
    with pytest.raises(ValueError, match=f"{tmp_path.name}.*{lost}"):
        scores()


@pytest.mark.parametrize("name", RECIPES)
def test_a_shipped_record_is_at_the_papers_scale_and_from_committed_code(name):
    record = Record.load(SHIPPED / f"{name}.zip")
    assert record.shipped
    # The name of a target or a file of paraphrases may follow.
    assert record.provenance["command"].startswith(f"advgeom reproduce {name} --scale paper")
    assert all(int(commit, 16) for commit in record.provenance["commits"])


@pytest.mark.parametrize("name", PAPER1_RECIPES)
def test_a_record_of_paper_1_has_200_sentences_and_a_good_target(name):
    sentences = Record.load(SHIPPED / f"{name}.zip")["sentences"]
    assert sentences.row.nunique() == 200
    assert np.mean(sentences.label == sentences.prediction) >= 0.93


@pytest.mark.parametrize(
    ("name", "accuracy", "costly"),
    [("cifar10", 0.92, 500), ("fashion-mnist", 0.91, 200), ("kmnist", 0.93, 200)],
)
def test_a_detection_record_has_its_sizes_and_a_good_classifier(name, accuracy, costly):
    record = Record.load(SHIPPED / f"{name}.zip")
    for attack, size in record["attacks"].groupby("attack").size().items():
        assert size == (costly if attack.startswith(("AA", "CW", "SQ")) else 500)
    main = record["classifiers"].iloc[0]
    assert main.correct / main.n >= accuracy


def test_the_zero_shot_record_has_150_images_and_an_answer_for_each():
    record = Record.load(SHIPPED / "caltech101.zip")
    assert len(record["classes"]) == 101
    for table, extra in (("attacks", []), ("assistant", ["clean"])):
        sizes = record[table].groupby("attack").size()
        assert sizes.to_dict() == dict.fromkeys(["PGD", "APGD", "FG", "noise", *extra], 150)


def test_the_shipped_records_are_small():
    assert 0 < sum(path.stat().st_size for path in SHIPPED.iterdir()) < 15e6
