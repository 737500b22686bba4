"""A classifier for 28 × 28 grey images that is cheap enough to run thousands of times on each."""

from functools import partial

import torch
from torch import nn

from advgeom import _checks as check
from advgeom.data import Images
from advgeom.store import Store
from advgeom.vision.training import train, trained

EPOCHS = 15
PEAK_RATE = 5e-3  # of the one-cycle schedule


def noisy_cnn(data: Images, sigma: float, store: Store | None = None) -> nn.Module:
    """A two-layer CNN, trained on ``data`` with Gaussian noise of standard deviation ``sigma``."""
    loss = partial(_noisy_loss, sigma=check.number("sigma", sigma, low=0))
    fit = partial(train, data=data, epochs=EPOCHS, rate=PEAK_RATE, loss=loss)
    return trained(partial(_network, len(data.classes)), fit, store or Store())


def _network(classes: int) -> nn.Sequential:
    side = 28 // 4  # each convolution halves it
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * side * side, 64),
        nn.ReLU(),
        nn.Linear(64, classes),
    )


def _noisy_loss(model: nn.Module, x: torch.Tensor, y: torch.Tensor, sigma: float) -> torch.Tensor:
    return nn.functional.cross_entropy(model(x + sigma * torch.randn_like(x)), y)
