"""The attacks that a tolerant detector learns from. Each is aimed at the model's own answers.

They follow the logit margin, so the scale of the logits does not matter, and they take few steps.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from advgeom.tools.detect.calibrated.features import FeatureExtractor, FeatureGroups
from advgeom.tools.detect.calibrated.training_attacks import (
    MOST_SOURCES,
    NEWTON_STEPS,
    TINY,
    noisy_square,
)
from advgeom.vision.attacks.base import perturbed
from advgeom.vision.attacks.gradient import ascend, total_loss
from advgeom.vision.inference import logit_margin

FAINT = (1 / 255, 10 / 255)  # radii, which are drawn on a logarithmic scale
STRONG = (6 / 255, 16 / 255)
OVERSHOOT = 0.03  # how far past the boundary a Newton step aims, as a share of the first margin
Perturb = Callable[[nn.Module, Generator, Tensor, Tensor], Tensor]


def successes(
    features: FeatureExtractor, name: str, images: np.ndarray, answers: np.ndarray, seed: int
) -> FeatureGroups:
    """The features of the images whose answer an attack changes, or no groups if of none."""
    rng = np.random.default_rng([seed, list(ATTACKS).index(name)])
    left = np.arange(min(len(images), MOST_SOURCES))
    found = []
    for perturb in ATTACKS[name]:
        on_batch = partial(perturb, features.model, rng)
        attacked = perturbed(features.model, images[left], answers[left], on_batch)
        predictions, groups = features.predictions_and_rows(attacked)
        is_changed = predictions != answers[left]
        if is_changed.any():
            found.append({key: rows[is_changed] for key, rows in groups.items()})
        left = left[~is_changed]
        if len(left) == 0:
            break
    if not found:
        return {}
    return {key: np.concatenate([part[key] for part in found]) for key in found[0]}


def _signed(
    model: nn.Module, rng: Generator, x: Tensor, y: Tensor, steps: int, radii: tuple[float, float]
) -> Tensor:
    """FGSM, or with more steps PGD, within a radius that each image draws."""
    lowest, highest = np.log(radii)
    radius = np.exp(rng.uniform(lowest, highest, (len(x), 1, 1, 1)))
    return ascend(total_loss(model, "scale-free"), x, y, torch.tensor(radius).to(x), steps)


def _boundary(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """Newton steps to just past the boundary with the runner-up, much as in DeepFool.

    On a large image a step is far below one level, and rounding would undo it. So each pixel is
    rounded up with a chance equal to its fraction of a level.
    """
    thresholds = torch.tensor(rng.random(x.shape)).to(x)
    x = x.clone()
    stored = x.clone()
    active = torch.arange(len(x), device=x.device)  # an image that has crossed moves no more
    overshoot = None
    for _ in range(NEWTON_STEPS):
        current = stored[active].requires_grad_()
        margin = logit_margin(model(current), y[active])
        if overshoot is None:
            overshoot = OVERSHOOT * margin.detach()
        remains = margin >= 0
        if not remains.any():
            break
        (gradient,) = torch.autograd.grad(margin.sum(), current)
        gradient = gradient * torch.where(gradient > 0, current > 0, current < 1)
        length = (margin.detach() + overshoot[active]) / (gradient.square().sum((1, 2, 3)) + TINY)
        step = length[:, None, None, None] * gradient
        active = active[remains]
        x[active] = (x[active] - step[remains]).clamp(0, 1)
        stored[active] = (255 * x[active] + thresholds[active]).floor().clamp(max=255) / 255
    return stored


def _patch(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """A square of noise at a random place, improved by two signed steps."""
    start, inside = noisy_square(rng, x)
    return ascend(total_loss(model, "scale-free"), start, y, radius=inside, steps=2)


ATTACKS: dict[str, list[Perturb]] = {
    "one step": [partial(_signed, steps=1, radii=radii) for radii in (FAINT, STRONG)],
    "many steps": [partial(_signed, steps=3, radii=radii) for radii in (FAINT, STRONG)],
    "boundary": [_boundary],
    "patch": [_patch],
}
"""An image that resists one try gets the next. An attack's place here is part of its seed."""
