"""The attacks of Table 1 as a user calls them, against those that the recipes run."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from advgeom.data import Images
from advgeom.experiments.paper2.attacks import suite
from advgeom.vision import attacks, predict

torch.manual_seed(0)
MODEL = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 12, 4)).eval()
MODEL[1].bias.data = -MODEL[1].weight.data.sum(dim=1) / 2  # grey is on every boundary
PIXELS = np.random.default_rng(0).integers(120, 136, size=(12, 3, 8, 12), dtype=np.uint8)
ALL = Images(PIXELS, predict(MODEL, PIXELS), tuple("abcd"), "random")
SOURCES, SPARE = ALL[:4], ALL[4:]
PAPERS = {"loss": "cross-entropy"}
CALLS = {
    "AA8": ("autoattack", {"epsilon": 8 / 255} | PAPERS),
    "CW": ("carlini_wagner", {"tempered": False}),
    "PT1/2": ("patch", {"spare_images": SPARE.images, "side": 4} | PAPERS),
    "PGD8": ("pgd", PAPERS),
    "SA": ("spatial", {}),
    "SQ8": ("square", {"epsilon": 8 / 255}),
    "UP8": (
        "universal_perturbation",
        {"spare_images": SPARE.images, "spare_labels": SPARE.labels} | PAPERS,
    ),
    "AP8": ("apgd", {"epsilon": 8 / 255} | PAPERS),
    "FG8": ("fgsm", PAPERS),
    "FA": ("frequency", {}),
    "GB": ("blur", {}),
    "PF": ("pixel_flip", {}),
    "SR": ("rotation", {}),
}


def test_thirteen_attacks_are_public():
    assert {name for name, _ in CALLS.values()} == set(attacks.__all__) - {"Attacked"}
    assert set(attacks.__all__) <= set(dir(attacks))
    assert not hasattr(attacks, "missing")


@pytest.mark.slow
def test_the_attacks_are_imported_without_their_libraries():
    code = (
        "import sys, advgeom.vision.attacks;"
        "sys.exit(bool({'foolbox', 'pyautoattack'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("row", CALLS)
def test_a_public_attack_on_floats_is_the_recipes(row, monkeypatch):
    monkeypatch.setattr("advgeom.vision.attacks.gradient.LEARNING_STEPS", 5)
    name, settings = CALLS[row]
    found = getattr(attacks, name)(MODEL, SOURCES.images / 255, list(SOURCES.labels), **settings)
    expected = suite(SPARE)[row](MODEL, SOURCES.images, SOURCES.labels)
    assert np.array_equal(found.images, expected.images)
    assert not np.array_equal(found.images, SOURCES.images)


def test_spare_images_must_suit_the_attacked_ones():
    x, y = SOURCES.images, SOURCES.labels
    with pytest.raises(ValueError, match=r"spare_images must each have the shape \(3, 8, 12\)"):
        attacks.patch(MODEL, x, y, SPARE.images[..., :8], 4)
    with pytest.raises(ValueError, match="spare_labels"):
        attacks.universal_perturbation(MODEL, x, y, SPARE.images, SPARE.labels + 4)
