"""An ℓ₂ attack that knows the smoothing detector, in all but the noise that it will draw."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from advgeom import _checks as check
from advgeom._torch import evaluating
from advgeom.experiments.beyond.smoothing_detector.detector import SmoothingDetector
from advgeom.vision.attacks.gradient import TRAVEL
from advgeom.vision.inference import as_bytes, as_tensor, class_logits, differentiating

COPIES = 32  # noisy copies behind each gradient
SHRINK = 0.995  # of a perturbation that rounding has carried past its budget


def evade(
    detector: SmoothingDetector,
    images: ArrayLike,
    labels: ArrayLike,
    budgets: ArrayLike,
    steps: int = 30,
    seed: int = 0,
) -> NDArray[np.uint8]:
    """8-bit images, each within its ℓ₂ budget, whose noisy copies vote for a wrong class.

    It is PGD on the softmax averaged over noise, after Salman et al. (2019). A large vote for a
    wrong class both fools the classifier and passes the detector, so one loss serves both ends.
    The target is the wrong class with the highest logit on the clean image.
    """
    clean = as_bytes(images)
    logits = class_logits(detector.model, clean)
    count, classes = logits.shape
    truth = check.classes("labels", labels, count, classes).astype(int)
    budgets = check.lengths("budgets", budgets, count)
    steps = check.integer("steps", steps)
    rng = np.random.default_rng(seed)

    logits[np.arange(count), truth] = -np.inf
    targets = logits.argmax(axis=1)
    attacked = np.empty_like(clean)
    with differentiating(), evaluating(detector.model):
        for i, (image, target, budget) in enumerate(zip(clean, targets, budgets, strict=True)):
            x = as_tensor(image, detector.model)
            change = _ascend(detector, x, target, budget, steps, rng)
            attacked[i] = image + _whole_levels(change.cpu().numpy(), budget)
    return attacked


def _ascend(
    detector: SmoothingDetector,
    x: torch.Tensor,
    target: int,
    budget: float,
    steps: int,
    rng: np.random.Generator,
) -> torch.Tensor:
    """The perturbation. The steps shrink, so that the noise of the gradients averages out."""
    change = torch.zeros_like(x)
    for step in np.linspace(2 * TRAVEL * budget / steps, 0, steps, endpoint=False):
        noise = torch.from_numpy(rng.standard_normal((COPIES, *x.shape), np.float32)).to(x)
        change.requires_grad_()
        logits = detector.model(x + change + detector.sigma * noise)
        log_votes = logits.log_softmax(dim=1)[:, target].logsumexp(dim=0)
        (gradient,) = torch.autograd.grad(log_votes, change)
        direction = nn.functional.normalize(gradient.flatten(), dim=0).view_as(x)
        moved = x + change.detach() + step * direction
        change = (moved.clamp(0, 1) - x)[None].renorm(2, 0, budget)[0]
    return change


def _whole_levels(change: np.ndarray, budget: float) -> NDArray[np.int64]:
    """A perturbation in whole 255ths that is still within the budget."""
    levels = 255 * change.astype(float)
    while np.linalg.norm(levels.round()) > 255 * budget:
        levels *= SHRINK
    return levels.round().astype(np.int64)
