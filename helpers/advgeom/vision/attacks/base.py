"""What every attack shares: its checks, its batches, its rounding and its result.

Attacks take and return 8-bit images. Unrounded pixels could not be saved in an image file, and
would give the attack away.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from advgeom import _checks as check
from advgeom.vision.inference import (
    as_bytes,
    as_tensor,
    batches,
    class_logits,
    differentiating,
    evaluating,
    predict,
)
from advgeom.vision.sanity import require_deterministic

OnBatch = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""A function of a batch of float images and their labels."""


@dataclass(frozen=True, eq=False)
class Attacked:
    """The outcome of an attack on a batch of images."""

    images: NDArray[np.uint8]
    """Every attempt, successful or not."""
    success: NDArray[np.bool_]
    """Where the model was right before the attack and is wrong after it."""


def attack(model: nn.Module, images: ArrayLike, labels: ArrayLike, perturb: OnBatch) -> Attacked:
    """Check the arguments, ``perturb`` each batch, round it to 8 bits, and judge the result."""
    clean = as_bytes(images)
    clean_logits = class_logits(model, clean)
    require_deterministic(model, clean)
    count, classes = clean_logits.shape
    truth = check.classes("labels", labels, count, classes)

    def on_contiguous(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return perturb(x.contiguous(), y)  # as pyautoattack assumes

    attacked = perturbed(model, clean, truth, on_contiguous)
    right_before = clean_logits.argmax(axis=1) == truth
    wrong_after = predict(model, attacked) != truth
    return Attacked(attacked, right_before & wrong_after)


def perturbed(
    model: nn.Module, images: NDArray[np.uint8], labels: np.ndarray, perturb: OnBatch
) -> NDArray[np.uint8]:
    """Checked images after ``perturb``, rounded to 8 bits. It spends no pass on judging them."""
    attacked = np.empty_like(images)
    with differentiating(), evaluating(model):
        for rows in batches(images, model):
            x = as_tensor(images[rows], model)
            y = torch.as_tensor(labels[rows], dtype=torch.long, device=x.device)
            changed = perturb(x, y).detach().clamp(0, 1)
            attacked[rows] = (255 * changed).round().byte().cpu().numpy()
    return attacked


def whole_levels(epsilon: float) -> float:
    """A budget cut to a whole number of levels, so that rounding stays within it."""
    epsilon = check.number("epsilon", epsilon, 0, 1)
    levels = math.floor(255 * epsilon + 1e-6)  # k / 255 · 255 can fall a rounding error short of k
    if epsilon > 0 and levels == 0:
        raise ValueError(
            f"epsilon must be at least 1/255, not {epsilon:g}: "
            "attacked images are rounded to 8 bits, which would undo a smaller change"
        )
    return levels / 255


def rounded(x: torch.Tensor) -> torch.Tensor:
    """Floats in [0, 1], as an image file would store them."""
    return (255 * x).round() / 255


def straight_through(x: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """``value``, with the gradient of ``x``: a way through a step function of it."""
    return x + (value - x).detach()


def linf_box(x: torch.Tensor, radius: float | torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The lowest and the highest value that each pixel may take."""
    return (x - radius).clamp(min=0), (x + radius).clamp(max=1)
