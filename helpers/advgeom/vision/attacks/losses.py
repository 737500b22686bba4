"""What an attack climbs, and whether the model gives it a gradient to climb by.

Multiplying a model's logits by 100 changes none of its answers. But the softmax then rounds to 0
and 1, the gradient of the cross-entropy vanishes, and the model looks robust (Carlini and Wagner
2017). So the default loss, "scale-free", does not depend on that factor. The other,
"cross-entropy", is paper 2's.
"""

import warnings
from collections.abc import Callable
from typing import Literal, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike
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
)

Loss = Literal["scale-free", "cross-entropy"]
STANDARD_MARGIN = 5  # the mean logit margin of a tempered model, which is then about 99% sure


def per_image(loss: Loss) -> Callable[[Tensor, Tensor], Tensor]:
    """Each image's loss, as a function of the logits and the labels.

    The scale-free one is the negative logit margin. A factor does not turn its gradient.
    """
    check.choice("loss", loss, *get_args(Loss))
    if loss == "cross-entropy":
        return lambda logits, y: nn.functional.cross_entropy(logits, y, reduction="none")
    return lambda logits, y: -logit_margin(logits, y)


def mean_margin(model: nn.Module, images: ArrayLike) -> float:
    """The scale of a model's logits: by how much the largest exceeds the next, on average."""
    ordered = np.sort(class_logits(model, images), axis=1)
    return float(np.mean(ordered[:, -1] - ordered[:, -2]))


class Tempered(nn.Module):
    """A model whose logits are rescaled to have the standard margin on some images.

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
    """The model for an attack to follow, after a warning if some images give it no gradient.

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
    """Whether autograd can trace the logits back to the images."""
    return _gradient(model, images, "scale-free") is not None


def _gradient(model: nn.Module, images: np.ndarray, loss: Loss) -> Tensor | None:
    """The gradient that leads away from the model's own answers, if autograd finds one."""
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
    """A model without a gradient, as one whose gradient is zero."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.input_shape = getattr(model, "input_shape", ())

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x.detach()) + 0 * x.sum()
