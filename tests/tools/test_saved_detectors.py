"""A small detector of each format, fitted on wide images for a model whose processor crops.

Release 556891f made the one of format 1, and its scores.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import transformers
from PIL import Image

from advgeom import CalibratedDetector
from advgeom.cli import main
from advgeom.data import fashion_sample
from advgeom.vision import HubClassifier

pytestmark = pytest.mark.slow  # transformers takes seconds to import
SAMPLES = Path(__file__).parent / "samples"
MODEL = SAMPLES / "classifier"
ONE_RANK = 1.01 / 101  # by which another machine's rounding can move a p-value


@pytest.fixture
def wide(tmp_path):
    (tmp_path / "wide").mkdir()
    for i, (image,) in enumerate(fashion_sample("test").images[300:312]):
        doubled = image.repeat(2, axis=0).repeat(2, axis=1)
        Image.fromarray(np.pad(doubled, [(0, 0), (14, 14)])).save(tmp_path / f"wide/{i:02}.png")
    return tmp_path / "wide"


def score(detector, images):
    out = images.with_name("scores.csv")
    arguments = "detect", "score", detector, images, "--model", MODEL, "--out", out
    assert main(list(map(str, arguments))) == 0
    return pd.read_csv(out)


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("version", [1, 2])
def test_a_saved_detector_keeps_its_answers(version, saved_again, wide, tmp_path, capsys):
    detector = SAMPLES / f"detector-{version}.safetensors"
    if saved_again:
        model = HubClassifier(MODEL)
        CalibratedDetector.load(detector, model).save(tmp_path / "again")
        detector = tmp_path / "again"
        assert model.preparation == "processor"  # the caller's model is left as it was
    expected = pd.read_csv(SAMPLES / f"scores-{version}.csv")
    table = score(detector, wide)
    pd.testing.assert_frame_equal(table[expected.columns], expected, atol=ONE_RANK)
    assert table[["unlike_p_value", "unlike"]].isna().all(axis=None)
    assert ("format 1" in capsys.readouterr().out) == (version == 1)


@pytest.mark.parametrize("version", [1, 2])
def test_calibrating_an_older_detector_keeps_its_scores_and_adds_unlike(
    version, wide, tmp_path, capsys
):
    old = SAMPLES / f"detector-{version}.safetensors"
    np.save(tmp_path / "clean.npy", fashion_sample("test").images[:19])
    arguments = old, tmp_path / "clean.npy", "--model", MODEL, "--out", tmp_path / "new"
    assert main(["detect", "calibrate", *map(str, arguments)]) == 0
    assert "too old to recognise the images of its fit" in capsys.readouterr().out
    before, after = score(old, wide), score(tmp_path / "new", wide)
    assert after.score.tolist() == before.score.tolist()
    ranks = 20 * after[["p_value", "unlike_p_value"]].to_numpy()
    np.testing.assert_allclose(ranks, ranks.round(), equal_nan=False)


def test_the_predictions_of_format_2_are_the_pipelines(wide):
    pipeline = transformers.pipeline("image-classification", MODEL)
    theirs = [pipeline(str(file), top_k=1)[0]["label"] for file in sorted(wide.iterdir())]
    assert score(SAMPLES / "detector-2.safetensors", wide).prediction.tolist() == theirs
    assert pd.read_csv(SAMPLES / "scores-1.csv").prediction.tolist() != theirs


def test_format_2_notices_another_crop(tmp_path):
    model = shutil.copytree(MODEL, tmp_path / "model")
    transformers.AutoImageProcessor.from_pretrained(model, crop_pct=0.7).save_pretrained(model)
    with pytest.raises(ValueError, match="other preprocessing"):
        CalibratedDetector.load(SAMPLES / "detector-2.safetensors", HubClassifier(model))
