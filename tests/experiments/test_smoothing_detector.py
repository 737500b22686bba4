"""The detector and its attack on a linear classifier, whose distances are known exactly."""

import numpy as np
import pytest
import torch
from torch import nn

from advgeom.data import fashion_sample
from advgeom.experiments.smoothing import SmoothingDetector, evade, noisy_cnn
from advgeom.store import Store
from advgeom.vision import predict

SIDE = 4
GREYS = np.array([150, 160, 100, 95])
IMAGES = np.broadcast_to(GREYS[:, None, None, None], (4, 1, SIDE, SIDE)).astype(np.uint8)
LABELS = np.array([1, 1, 0, 0])
RADII = SIDE * abs(GREYS / 255 - 0.5)


@pytest.fixture(scope="module")
def detector():
    """Its model answers 1 where the mean pixel is above a half."""
    layer = nn.Linear(SIDE**2, 2).requires_grad_(False)
    layer.weight[:] = torch.tensor([[0.0], [1.0]])
    layer.bias[:] = torch.tensor([0, -(SIDE**2) / 2])
    model = nn.Sequential(nn.Flatten(), layer)
    return SmoothingDetector(model, sigma=0.4, threshold=0.2, copies=20_100)


def test_the_certified_distance_is_just_short_of_the_true_one(detector):
    votes = detector.votes(IMAGES, seed=0)
    assert (votes.sum(axis=1) == detector.copies).all()
    shortfall = RADII + detector.threshold - detector.distances(votes, LABELS)
    assert ((shortfall > 0) & (shortfall < 0.04)).all()
    assert not detector.distances(votes, 1 - LABELS).any()


@pytest.mark.parametrize(("multiple", "wins"), [(1, False), (1.15, True)])
def test_the_attack_wins_only_if_the_distance_is_inflated(detector, multiple, wins):
    budgets = multiple * detector.distances(detector.votes(IMAGES, seed=0), LABELS)
    attacked = evade(detector, IMAGES, LABELS, budgets)
    moved = np.linalg.norm((attacked / 255 - IMAGES / 255).reshape(4, -1), axis=1)
    assert ((0.97 * budgets < moved) & (moved <= budgets)).all()

    votes = detector.votes(attacked, seed=1)
    assert (votes.argmax(axis=1) != LABELS).all()
    assert (detector.flags(votes) != wins).all()


def test_the_attack_keeps_to_the_range_of_the_pixels(detector):
    attacked = evade(detector, IMAGES, LABELS, budgets=[9, 0, 9, 0])
    assert list(attacked.mean(axis=(1, 2, 3))) == [0, 160, 255, 95]


def test_the_noise_is_fresh_unless_it_is_seeded(detector):
    assert (detector.votes(IMAGES) != detector.votes(IMAGES)).any()
    assert (detector.votes(IMAGES, seed=3) == detector.votes(IMAGES / 255, seed=3)).all()


@pytest.mark.parametrize(
    ("name", "bad"),
    [("model", len), ("sigma", 0), ("threshold", -0.1), ("copies", 0), ("delta", 1)],
)
def test_a_bad_setting_is_named(detector, name, bad):
    with pytest.raises(ValueError, match=f"^{name}"):
        SmoothingDetector(**vars(detector) | {name: bad})


@pytest.mark.slow
def test_training_with_noise_helps_on_noisy_images(tmp_path):
    train, test = fashion_sample("train")[:600], fashion_sample("test")[:500]
    x = torch.tensor(test.images / 255, dtype=torch.float32)
    noisy = x + torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    plain, hardened = (noisy_cnn(train, sigma, Store(tmp_path)) for sigma in (0, 1))
    assert np.mean(predict(plain, test.images) == test.labels) > 0.6

    def loss(model):
        return nn.functional.cross_entropy(model(noisy), torch.from_numpy(test.labels))

    assert loss(hardened) < loss(plain)
