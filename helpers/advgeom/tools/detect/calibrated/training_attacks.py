"""The attacks that the detector for a fixed source learns from. Each image draws its strength."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.ndimage
import torch
from numpy.random import Generator
from torch import Tensor, nn

from advgeom.tools.detect.calibrated.features import FeatureExtractor, FeatureGroups
from advgeom.vision.attacks.base import Attacked, attack, rounded
from advgeom.vision.attacks.gradient import ascend, total_loss
from advgeom.vision.attacks.losses import Tempered, mean_margin
from advgeom.vision.inference import logit_margin

MOST_SOURCES = 500  # the images that each attack is tried on
NEWTON_STEPS = 8
OVERSHOOT = 0.1  # how far past the boundary a Newton step aims, in logits
TINY = 1e-12  # keeps a zero gradient from giving NaN
USUAL_MARGINS = (1, 16)  # in float32 the softmax of a larger one rounds to 1

# The ranges from which each image draws its strength.
RADII = (2 / 255, 12 / 255)
PATCH_SIDES = (1 / 6, 1 / 2)  # as shares of the image's
DEGREES = (5, 30)
SHIFTS = (-0.2, 0.2)  # where the image is 2 wide
NOISE_DEVIATIONS = (0.03, 0.1)
BLUR_SIGMAS = (0.6, 1.5)  # in pixels
INVERTED_SHARES = (0.003, 0.02)  # of the pixels


def training_attack(
    model: nn.Module, name: str, images: np.ndarray, y: np.ndarray, seed: int
) -> Attacked:
    """One of the ``ATTACKS``, on a random part of some images of the classes ``y``.

    They suit logits of the usual scale, so any others are tempered first.
    """
    rng = np.random.default_rng([seed, list(ATTACKS).index(name)])
    rows = rng.permutation(len(images))[:MOST_SOURCES]
    sources = images[rows]
    smallest, largest = USUAL_MARGINS
    is_usual = smallest <= mean_margin(model, sources) <= largest
    followed = model if is_usual else Tempered(model, sources)
    return attack(model, sources, y[rows], partial(ATTACKS[name], followed, rng))


def successes(
    features: FeatureExtractor, name: str, images: np.ndarray, y: np.ndarray, seed: int
) -> FeatureGroups:
    """The features of the images on which an attack succeeds, or no groups if on none."""
    attacked = training_attack(features.model, name, images, y, seed)
    if not attacked.success.any():
        return {}
    return features.rows(attacked.images[attacked.success])


def _one_step(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """FGSM."""
    return ascend(total_loss(model, "cross-entropy"), x, y, _draw(rng, x, RADII), steps=1)


def _many_steps(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """PGD, from a random start within half the radius."""
    radius = _draw(rng, x, RADII)
    start = x + radius * torch.tensor(rng.uniform(-0.5, 0.5, x.shape)).to(x)
    return ascend(total_loss(model, "cross-entropy"), start.clamp(0, 1), y, radius, steps=6)


def _boundary(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """Newton steps to just past the boundary with the runner-up, much as in DeepFool."""
    x = x.clone()
    active = torch.arange(len(x), device=x.device)  # an image that has crossed moves no more
    for _ in range(NEWTON_STEPS):
        current = x[active]
        stored = rounded(current).requires_grad_()
        margin = logit_margin(model(stored), y[active])
        (gradient,) = torch.autograd.grad(margin.sum(), stored)
        has_room = torch.where(gradient > 0, current > 0, current < 1)
        gradient = gradient * has_room
        remaining = (margin > 0) * (margin.detach() + OVERSHOOT)
        length = remaining / (gradient.square().sum(dim=(1, 2, 3)) + TINY)
        x[active] = (current - length[:, None, None, None] * gradient).clamp(0, 1)
        active = active[margin > 0]
        if len(active) == 0:
            break
    return x


def _patch(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """A square of noise at a random place, improved by signed steps."""
    start, inside = noisy_square(rng, x)
    return ascend(total_loss(model, "cross-entropy"), start, y, radius=inside, steps=4)


def noisy_square(rng: Generator, x: Tensor) -> tuple[Tensor, Tensor]:
    """Each image with a square of noise at a random place, and the mask of those squares."""
    height, width = x.shape[2:]
    inside = torch.zeros_like(x)
    for mask in inside:
        side = max(1, round(rng.uniform(*PATCH_SIDES) * min(height, width)))
        top, left = rng.integers(0, (height - side + 1, width - side + 1))
        mask[:, top : top + side, left : left + side] = 1
    noise = torch.tensor(rng.random(x.shape)).to(x)
    return x.lerp(noise, inside), inside


def _rotation(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """Rotate either way, and shift half of the images."""
    count = len(x)
    angle = np.radians(rng.uniform(*DEGREES, count)) * rng.choice([-1, 1], count)
    right, down = rng.uniform(*SHIFTS, (2, count)) * rng.integers(2, size=count)
    maps = np.array([[np.cos(angle), -np.sin(angle), right], [np.sin(angle), np.cos(angle), down]])
    each_map = torch.tensor(maps).permute(2, 0, 1).to(x)
    grid = nn.functional.affine_grid(each_map, list(x.shape), align_corners=False)
    return nn.functional.grid_sample(x, grid, align_corners=False)


def _noise(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """Add Gaussian noise."""
    deviation = _draw(rng, x, NOISE_DEVIATIONS)
    return x + deviation * torch.tensor(rng.standard_normal(x.shape)).to(x)


def _blur(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """A Gaussian blur."""
    blurred = [
        scipy.ndimage.gaussian_filter(image, rng.uniform(*BLUR_SIGMAS), axes=(1, 2))
        for image in x.cpu().numpy()
    ]
    return torch.tensor(np.stack(blurred))


def _pixels(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """Invert random pixels, in all their channels."""
    count, _, height, width = x.shape
    chance = torch.tensor(rng.random((count, 1, height, width))).to(x)
    return torch.where(chance < _draw(rng, x, INVERTED_SHARES), 1 - x, x)


def _draw(rng: Generator, x: Tensor, limits: tuple[float, float]) -> Tensor:
    """A uniform number for each image."""
    return torch.tensor(rng.uniform(*limits, (len(x), 1, 1, 1))).to(x)


ATTACKS: dict[str, Callable[[nn.Module, Generator, Tensor, Tensor], Tensor]] = {
    "one step": _one_step,
    "many steps": _many_steps,
    "boundary": _boundary,
    "patch": _patch,
    "turn": _rotation,
    "noise": _noise,
    "blur": _blur,
    "pixels": _pixels,
}
"""An attack's place here is part of its seed, so a new one goes last."""

DESCRIPTIONS = {
    "one step": "one gradient step",
    "many steps": "many gradient steps",
    "boundary": "a step just past the boundary",
    "patch": "a patch",
    "turn": "a rotation or a shift",
    "noise": "strong noise",
    "blur": "a blur",
    "pixels": "inverted pixels",
}
"""What users are told of each. A saved detector numbers the attacks in this order."""
