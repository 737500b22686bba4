"""Attacks that learn one change on spare images, and then make it to every image."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from advgeom import _checks as check
from advgeom._torch import evaluating
from advgeom.data import Images
from advgeom.vision.attacks.base import Attacked, attack, whole_levels
from advgeom.vision.attacks.losses import Loss, Tempered, with_gradient
from advgeom.vision.inference import as_tensor, differentiating

STEPS = 200
BATCH = 48
STEPS_ACROSS = 15  # Adam's rate lets a value cross its whole range in about this many steps
LOSS_CAP = 9  # Shafahi et al.'s, so that a few images that are already fooled cannot dominate
PATCH_TARGET = 0  # the class that a patch pulls toward


def universal(
    model: nn.Module,
    images: ArrayLike,
    labels: ArrayLike,
    spare: Images,
    epsilon: float,
    seed: int = 0,
    *,
    loss: Loss = "scale-free",
) -> Attacked:
    """One perturbation within ``epsilon`` for all images (Moosavi-Dezfooli et al. 2017).

    It is found by stochastic ascent on a capped cross-entropy (Shafahi et al. 2020), not by
    DeepFool. The scale-free ``loss`` tempers the logits first.
    """
    radius = whole_levels(epsilon)
    followed = with_gradient(model, spare.images[:BATCH], loss)
    if loss == "scale-free":
        followed = Tempered(followed, spare.images)

    def cost(change: Tensor, x: Tensor, y: Tensor) -> Tensor:
        logits = followed((x + change).clamp(0, 1))
        errors = nn.functional.cross_entropy(logits, y, reduction="none")
        return -errors.clamp(max=LOSS_CAP).mean()

    change = _learn(model, spare, spare.images.shape[1:], (-radius, radius), cost, seed)
    return attack(model, images, labels, lambda x, _: x + change)


def patch(
    model: nn.Module,
    images: ArrayLike,
    labels: ArrayLike,
    spare: Images,
    side: int,
    seed: int = 0,
    *,
    loss: Loss = "scale-free",
) -> Attacked:
    """A square that pulls images toward class 0 from a random place (Brown et al. 2017).

    It lowers the cross-entropy of that class. The scale-free ``loss`` tempers the logits first.
    """
    channels, height, width = spare.images.shape[1:]
    side = check.integer("side", side, 1, min(height, width))
    rng = np.random.default_rng(seed)
    followed = with_gradient(model, spare.images[:BATCH], loss)
    if loss == "scale-free":
        followed = Tempered(followed, spare.images)

    def paste(square: Tensor, x: Tensor) -> Tensor:
        corners = rng.integers(0, (height - side + 1, width - side + 1), size=(len(x), 2))
        x = x.clone()
        for row, (top, left) in enumerate(corners):
            x[row, :, top : top + side, left : left + side] = square
        return x

    def cost(square: Tensor, x: Tensor, y: Tensor) -> Tensor:
        targets = torch.full_like(y, PATCH_TARGET)
        return nn.functional.cross_entropy(followed(paste(square, x)), targets)

    square = _learn(model, spare, (channels, side, side), (0, 1), cost, seed)
    return attack(model, images, labels, lambda x, _: paste(square, x))


def _learn(
    model: nn.Module,
    spare: Images,
    shape: tuple[int, ...],
    limits: tuple[float, float],
    cost: Callable[[Tensor, Tensor, Tensor], Tensor],
    seed: int,
) -> Tensor:
    """Minimise ``cost`` over an array within ``limits``, by Adam."""
    low, high = limits
    rng = np.random.default_rng(seed)
    with differentiating(), evaluating(model):
        change = as_tensor(np.full(shape, (low + high) / 2), model).requires_grad_()
        optimiser = torch.optim.Adam([change], lr=(high - low) / STEPS_ACROSS)
        for _ in range(STEPS):
            batch = spare[rng.integers(len(spare), size=BATCH)]
            x = as_tensor(batch.images, model)
            y = torch.as_tensor(batch.labels, device=x.device)
            (change.grad,) = torch.autograd.grad(cost(change, x, y), change)
            optimiser.step()
            with torch.no_grad():
                change.clamp_(low, high)
    return change.detach()
