"""Gradient attacks within an ℓ∞ budget (paper 2, appendix H.1).

Attacks take and return 8-bit images. Unrounded pixels could not be saved in an image file, and
would give the attack away.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from advgeom import _checks as check
from advgeom._torch import evaluating
from advgeom.data.images import as_images
from advgeom.vision.inference import as_tensor, batches, logits, predict


@dataclass(frozen=True, eq=False)
class Attacked:
    """The outcome of an attack on a batch of images."""

    images: NDArray[np.uint8]
    """Every attempt, successful or not."""
    success: NDArray[np.bool_]
    """Where the model was right before the attack and is wrong after it."""


def fgsm(
    model: nn.Module, images: ArrayLike, labels: ArrayLike, epsilon: float = 8 / 255
) -> Attacked:
    """One step of size ``epsilon`` along the sign of the loss gradient (Goodfellow et al. 2015)."""
    return _ascend(model, images, labels, epsilon, steps=1, step=1, rng=None)


def pgd(
    model: nn.Module,
    images: ArrayLike,
    labels: ArrayLike,
    epsilon: float = 8 / 255,
    steps: int = 20,
    seed: int = 0,
) -> Attacked:
    """Signed gradient steps of 2.5 · epsilon / steps from a random start (Madry et al. 2018)."""
    steps = check.integer("steps", steps)
    return _ascend(model, images, labels, epsilon, steps, 2.5 / steps, np.random.default_rng(seed))


@torch.enable_grad()
def _ascend(
    model: nn.Module,
    images: ArrayLike,
    labels: ArrayLike,
    epsilon: float,
    steps: int,
    step: float,
    rng: np.random.Generator | None,
) -> Attacked:
    """Climb the cross-entropy. ``step`` is a fraction of the budget; ``rng`` draws the start."""
    clean = _as_bytes(images)
    before = logits(model, clean)
    truth = check.array("labels", labels, len(clean))
    if not np.isin(truth, range(before.shape[1])).all():
        raise ValueError(f"labels must be class indices from 0 to {before.shape[1] - 1}")
    # A whole number of levels, so that rounding stays within the budget.
    radius = np.floor(check.number("epsilon", epsilon, 0, 1) * 255 + 1e-6) / 255

    attacked = np.empty_like(clean)
    with evaluating(model):
        for rows in batches(len(clean)):
            x = as_tensor(clean[rows], model)
            y = torch.as_tensor(truth[rows], dtype=torch.long, device=x.device)
            low, high = (x - radius).clamp(min=0), (x + radius).clamp(max=1)
            if rng:
                noise = torch.from_numpy(rng.uniform(-radius, radius, x.shape)).to(x)
                x = (x + noise).clamp(low, high)
            for _ in range(steps):
                loss = nn.functional.cross_entropy(model(x.requires_grad_()), y, reduction="sum")
                (gradient,) = torch.autograd.grad(loss, x)
                x = (x.detach() + step * radius * gradient.sign()).clamp(low, high)
            attacked[rows] = (255 * x).round().byte().cpu().numpy()
    return Attacked(attacked, (before.argmax(1) == truth) & (predict(model, attacked) != truth))


def _as_bytes(images: ArrayLike) -> NDArray[np.uint8]:
    batch = as_images("images", images)
    return batch if batch.dtype == np.uint8 else np.rint(255 * batch).astype(np.uint8)
