"""Every attack shares these checks, batches and losses, and returns an :class:`Attacked`.

Attacks take and return 8-bit images. Unrounded pixels could not be saved in an image file, and
would give the attack away.

Multiplying a model's logits by 100 changes none of its answers. But the softmax then rounds to 0
and 1, the gradient of the cross-entropy vanishes, and the model looks robust (Carlini and Wagner
2017). So the default loss, "scale-free", does not depend on that factor. The other,
"cross-entropy", is paper 2's.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from advgeom import _checks as check
from advgeom.vision.inference import (
    as_bytes,
    as_tensor,
    batches,
    class_logits,
    differentiating,
    evaluating,
    logit_margin,
    predict,
)
from advgeom.vision.sanity import require_deterministic

OnBatch = Callable[[Tensor, Tensor], Tensor]
"""This is a function of a batch of float images and their labels."""
Loss = Literal["scale-free", "cross-entropy"]
STANDARD_MARGIN = 5  # the mean logit margin of a tempered model, which is then about 99% sure


@dataclass(frozen=True, eq=False)
class Attacked:
    """This is the outcome of an attack on N images."""

    images: NDArray[np.uint8]
    """These are all the attempts, successful or not, as N × C × H × W bytes."""
    success: NDArray[np.bool_]
    """These N flags say where the model was right before the attack and is wrong after it."""


def attack(model: nn.Module, images: ArrayLike, labels: ArrayLike, perturb: OnBatch) -> Attacked:
    """Check the arguments, ``perturb`` each batch, round it to 8 bits, and judge the result."""
    clean = as_bytes(images)
    clean_logits = class_logits(model, clean)
    require_deterministic(model, clean)
    count, classes = clean_logits.shape
    truth = check.classes("labels", labels, count, classes)

    def on_contiguous(x: Tensor, y: Tensor) -> Tensor:
        return perturb(x.contiguous(), y)  # as pyautoattack assumes

    attacked = perturbed(model, clean, truth, on_contiguous)
    right_before = clean_logits.argmax(axis=1) == truth
    wrong_after = predict(model, attacked) != truth
    return Attacked(attacked, right_before & wrong_after)


def perturbed(
    model: nn.Module, images: NDArray[np.uint8], labels: np.ndarray, perturb: OnBatch
) -> NDArray[np.uint8]:
    """Apply ``perturb`` to checked images and round them to 8 bits, without judging them."""
    attacked = np.empty_like(images)
    with differentiating(), evaluating(model):
        for rows in batches(images, model):
            x = as_tensor(images[rows], model)
            y = torch.as_tensor(labels[rows], dtype=torch.long, device=x.device)
            changed = perturb(x, y).detach().clamp(0, 1)
            attacked[rows] = (255 * changed).round().byte().cpu().numpy()
    return attacked


def whole_levels(epsilon: float) -> float:
    """Cut a budget to a whole number of levels, so that rounding stays within it."""
    epsilon = check.number("epsilon", epsilon, 0, 1)
    levels = math.floor(255 * epsilon + 1e-6)  # k / 255 · 255 can fall a rounding error short of k
    if epsilon > 0 and levels == 0:
        raise ValueError(
            f"epsilon must be at least 1/255, not {epsilon:g}: "
            "attacked images are rounded to 8 bits, which would undo a smaller change"
        )
    return levels / 255


def rounded(x: Tensor) -> Tensor:
    """Round floats in [0, 1], as an image file would store them."""
    return (255 * x).round() / 255


def straight_through(x: Tensor, value: Tensor) -> Tensor:
    """Return ``value`` with the gradient of ``x``, so that a step function can be attacked."""
    return x + (value - x).detach()


def linf_box(x: Tensor, radius: float | Tensor) -> tuple[Tensor, Tensor]:
    """Return the lowest and the highest value that each pixel may take."""
    return (x - radius).clamp(min=0), (x + radius).clamp(max=1)


def per_image(loss: Loss) -> Callable[[Tensor, Tensor], Tensor]:
    """Return each image's loss, as a function of the logits and the labels.

    The scale-free loss is the negative logit margin, whose gradient keeps its direction when the
    logits are multiplied by a factor.
    """
    check.choice("loss", loss, *get_args(Loss))
    if loss == "cross-entropy":
        return lambda logits, y: nn.functional.cross_entropy(logits, y, reduction="none")
    return lambda logits, y: -logit_margin(logits, y)


def mean_margin(model: nn.Module, images: ArrayLike) -> float:
    """Measure by how much a model's largest logit exceeds the next, on average."""
    ordered = np.sort(class_logits(model, images), axis=1)
    return float(np.mean(ordered[:, -1] - ordered[:, -2]))


class Tempered(nn.Module):
    """This model's logits are rescaled to have the standard margin on some images.

    It serves the attacks that weigh a loss against something else, or one image against another.
    """

    def __init__(self, model: nn.Module, images: ArrayLike) -> None:
        super().__init__()
        self.model = model
        margin = mean_margin(model, images)
        self.temperature = margin / STANDARD_MARGIN if margin > 0 else 1.0

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x) / self.temperature


def with_gradient(model: nn.Module, images: ArrayLike, loss: Loss = "scale-free") -> nn.Module:
    """Return the model for an attack to follow, and warn if some images give it no gradient.

    A model that detaches its input is given a gradient of zero, so that the attack can run.
    """
    images = as_bytes(images)
    class_logits(model, images[:2])  # refuses what is not a classifier of such images
    if not is_differentiable(model, images[:2]):
        model = _Detached(model)
    flat = 0
    for rows in batches(images, model):
        gradient = _gradient(model, images[rows], loss)
        assert gradient is not None
        usable = gradient.nan_to_num() != 0
        flat += int((~usable.flatten(1).any(dim=1)).sum())
    if flat:
        causes = "it may detach or round its input, or return probabilities"
        if loss == "cross-entropy":
            causes += ", or be too confident for this loss"
        warnings.warn(
            f"the model gives no gradient for {flat} of {len(images)} images ({causes}), "
            "so a failed attack does not show that it is robust: the Square attack needs none",
            stacklevel=3,
        )
    return model


def is_differentiable(model: nn.Module, images: np.ndarray) -> bool:
    """Say whether autograd can trace the logits back to the images."""
    return _gradient(model, images, "scale-free") is not None


def _gradient(model: nn.Module, images: np.ndarray, loss: Loss) -> Tensor | None:
    """Return the gradient that leads away from the model's own answers, if autograd finds one."""
    with differentiating(), evaluating(model):
        x = as_tensor(images, model).requires_grad_()
        try:
            output = model(x)
            if not output.requires_grad:
                return None
            total = per_image(loss)(output, output.argmax(dim=1)).sum()
            (gradient,) = torch.autograd.grad(total, x, allow_unused=True)
        except RuntimeError as error:  # as when the weights were made in inference mode
            cause = " ".join(str(error).split())
            raise ValueError(f"model cannot be differentiated: {cause}") from error
    return gradient


class _Detached(nn.Module):
    """This wrapper gives a gradient of zero to a model that has no gradient."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.input_shape = getattr(model, "input_shape", ())

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x.detach()) + 0 * x.sum()
