"""The paper scale's own code, on a toy data set with a tiny network, and what its store reuses."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from torch import nn

from advgeom.data import fashion_sample
from advgeom.experiments import registry, reproduce
from advgeom.experiments.paper2.protocol import Detector, thresholded
from advgeom.experiments.paper2.stages import SIZES, Classifier, resnet
from advgeom.experiments.registry import DataSet, Entry, Method
from advgeom.store import Store, fingerprint
from advgeom.vision import Attacked, embed, predict
from advgeom.vision.training import train, trained

TINY = replace(
    SIZES["quick"],
    sources=10,
    validation=10,
    calibration=20,
    references=100,
    spare=16,
    costly_sources=5,
    episodes=2,
    grid_stride=24,
    reading_stride=16,
    evasion_sources=4,
    evasion_steps=2,
)
SAMPLES = {split: fashion_sample(split) for split in ("train", "test")}


class Log:
    """The toys note here that they ran."""

    def __init__(self):
        self.names = set()

    def cache_key(self):
        return None


LOG = Log()


def toy_images(split):
    data = SAMPLES[split][:1000]
    return replace(data, images=data.images[:, :, ::2, ::2].copy(), source="toy images")


def toy_classifier(data, store, epochs=5):
    def fit(model):
        LOG.names.add("training")
        train(model, data, epochs, 2e-2, store=store)

    def make():
        return nn.Sequential(nn.Flatten(), nn.Linear(14 * 14, 16), nn.ReLU(), nn.Linear(16, 10))

    return Classifier(trained(make, fit, store), ("1", "2"), "a toy")


def brighten(model, images, labels, levels):
    LOG.names.add(f"brighten {levels}")
    attacked = np.clip(images.astype(int) + levels, 0, 255).astype(np.uint8)
    right = predict(model, images) == labels
    return Attacked(attacked, right & (predict(model, attacked) != labels))


def darkest_pixel(images, calibration):
    LOG.names.add("darkest")
    usual = calibration.min(axis=(1, 2, 3))
    return Detector(images.min(axis=(1, 2, 3)), thresholded(usual, 0.05))


def mean_pixel(images):
    LOG.names.add("mean")
    return Detector(images.mean(axis=(1, 2, 3)), lambda clean, seen, test: test)


def register_toys(patch, extended=False):
    patch.setitem(SIZES, "paper", TINY)
    data_set = DataSet(Entry(toy_images), Entry(toy_classifier), extended)
    patch.setitem(registry.DATA_SETS, "toy", data_set)


@pytest.fixture
def run(monkeypatch, tmp_path):
    """After one run with toys alone, a function that runs again, and says which toys ran."""
    monkeypatch.setenv("ADVGEOM_CACHE", str(tmp_path))
    register_toys(monkeypatch)
    attacks = {
        "dim": Method("dim", brighten, levels=5),
        "glare": Method("glare", brighten, levels=90),
    }
    monkeypatch.setattr(registry, "ATTACKS", attacks)
    monkeypatch.setattr(registry, "DETECTORS", {"darkest": Method("darkest", darkest_pixel)})

    def again():
        LOG.names.clear()
        return reproduce("toy", "paper"), LOG.names

    assert again()[1] == {"training", "brighten 5", "brighten 90", "darkest"}
    return again


def test_a_data_set_an_attack_and_a_detector_each_cost_a_function_and_a_line(run):
    record, ran = run()
    assert not ran
    assert (record.provenance["data"], record.provenance["target"]) == ("toy images", "a toy")
    scores = record["scores"]
    assert list(scores.darkest) == [0] * 10 + [5] * 10 + [0] * 10 + [90] * 10
    assert list(scores.attack.unique()) == ["dim", "glare"]


def test_a_new_or_changed_attack_reruns_neither_the_training_nor_the_other_attacks(run):
    registry.ATTACKS["new"] = Method("new", brighten, levels=7)
    assert run()[1] == {"brighten 7", "darkest"}

    def edited(model, images, labels, levels):
        return brighten(model, images, labels, levels + 1)

    registry.ATTACKS["dim"] = Method("dim", edited, levels=5)
    record, ran = run()
    assert ran == {"brighten 6", "darkest"}
    assert set(record["scores"].query("attack == 'dim' and attacked").darkest) == {6}


def test_a_changed_list_of_detectors_is_never_stale_and_reruns_only_what_is_new(run):
    registry.DETECTORS["mean"] = Method("mean", mean_pixel)
    both, ran = run()
    assert ran == {"mean"} and list(both["scores"])[-2:] == ["darkest", "mean"]

    def edited(images):
        return mean_pixel(images // 2)

    registry.DETECTORS["darkest"] = Method("darkest", edited)
    del registry.DETECTORS["mean"]
    record, ran = run()
    assert ran == {"mean"} and "mean" not in record["scores"]
    halves = both["scores"]["mean"].to_numpy() / 2
    assert record["scores"].darkest.to_numpy() == pytest.approx(halves, abs=0.5)


def test_another_classifier_is_attacked_afresh(run):
    other = Entry(toy_classifier, epochs=1)
    registry.DATA_SETS["toy"] = registry.DATA_SETS["toy"]._replace(classifier=other)
    assert {"training", "brighten 5", "brighten 90"} <= run()[1]


def real_recipes():
    """Every stage of the recipe, with the real detectors and a few of the real attacks."""
    with pytest.MonkeyPatch.context() as patch:
        register_toys(patch, extended=True)
        attacks = {name: registry.ATTACKS[name] for name in ("PGD8", "FG4", "GB", "C_cross 1")}
        attacks["CW"] = Method("CW", brighten, levels=90, costly=True)
        patch.setattr(registry, "ATTACKS", attacks)
        return reproduce("toy", "paper")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def record(cache):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ADVGEOM_CACHE", str(cache))
        return real_recipes()


@pytest.mark.slow
def test_the_detection_recipe_scores_every_image_of_every_trial(record):
    assert list(record["classifiers"].model) == ["main", "FNet"]
    assert list(record["grids"].table) == [7, 7, 8, 8]
    assert list(record["scores"])[4:] == list(registry.taking_part(registry.DETECTORS, "paper"))
    trials = set(record["scores"].groupby(["attack", "seen"]).groups)
    assert {("CW", "FG4+PGD8"), ("C_cross 1", "PGD8"), ("FNet FG4", "FG4")} <= trials
    for table in (record["scores"], record["controls"]):
        assert table.notna().all(axis=None)
        sizes = table.groupby(["attack", "seen", "attacked"]).image.nunique()
        for (attack, _, _), size in sizes.items():
            assert size == (5 if attack.endswith("CW") else 10)


@pytest.mark.slow
def test_a_new_process_finds_every_result_in_the_store(record, cache):
    before = {path: path.stat().st_mtime_ns for path in cache.rglob("*.npz")}
    script = f"import runpy; runpy.run_path({str(Path(__file__))!r})['real_recipes']()"
    environment = os.environ | {"ADVGEOM_CACHE": str(cache)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert before and {path: path.stat().st_mtime_ns for path in cache.rglob("*.npz")} == before


@pytest.mark.slow
def test_resnet_is_trained_once_and_its_last_layer_is_its_embedding(tmp_path):
    data = toy_images("train")[:4]
    fit = partial(resnet, data, "cpu", Store(tmp_path), size=28, epochs=1, shift=1, mirror=True)
    first = fit()
    before = fingerprint(first)
    outputs = []
    hook = first.model.get_submodule(first.layers[-1]).register_forward_hook(
        lambda layer, inputs, output: outputs.append(output.flatten(1).numpy())
    )
    assert embed(first.model, data.images) == pytest.approx(outputs[0])
    hook.remove()
    assert fingerprint(first) == before == fingerprint(fit())
    assert len(list(tmp_path.iterdir())) == 1
