"""Run a torch image classifier on arrays, a batch at a time."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from advgeom._checks import Floats
from advgeom._torch import evaluating, last_linear_call
from advgeom.data.images import as_images

BATCH, PIXELS = 250, 250 * 32 * 32  # the most in a batch


def as_tensor(images: np.ndarray, model: nn.Module) -> torch.Tensor:
    """Checked images as floats in [0, 1], with the type and device of the model's weights."""
    floats = images / 255 if images.dtype == np.uint8 else images.copy()
    return torch.from_numpy(floats).to(next(model.parameters(), torch.empty(0)))


def batches(images: np.ndarray, model: nn.Module | None = None) -> Iterator[slice]:
    """Slices that cover the images. Larger images come in smaller batches, to bound the memory.

    A model that enlarges its input says so with an attribute ``input_shape``, C × H × W.
    """
    pixels = max(images[0, 0].size, math.prod(getattr(model, "input_shape", ())[1:]))
    size = min(BATCH, max(1, PIXELS // pixels))
    return (slice(start, start + size) for start in range(0, len(images), size))


def logits(model: nn.Module, images: ArrayLike) -> Floats:
    """The model's output for each image."""
    return _run(model, images, penultimate=False)


def predict(model: nn.Module, images: ArrayLike) -> NDArray[np.int64]:
    """The index of each image's class."""
    return logits(model, images).argmax(axis=1)


def embed(model: nn.Module, images: ArrayLike) -> Floats:
    """The embedding h(x): the input of the model's last linear layer, or its output if none."""
    return _run(model, images, penultimate=True)


@torch.no_grad()
def _run(model: nn.Module, images: ArrayLike, penultimate: bool) -> Floats:
    if not isinstance(model, nn.Module):
        raise ValueError(f"model must be a torch module, not {type(model).__name__}")
    images, parts = as_images("images", images), []
    with evaluating(model), last_linear_call(model) as calls:
        for rows in batches(images, model):
            try:
                output = model(as_tensor(images[rows], model))
            except RuntimeError as error:
                cause = str(error).splitlines()[0]
                raise ValueError(f"model fails on images of {images.shape[1:]}: {cause}") from error
            if not isinstance(output, torch.Tensor):
                raise ValueError(f"model must return a tensor, not {type(output).__name__}")
            parts.append((calls[0][1] if penultimate and calls else output).flatten(1).cpu())
    result = torch.cat(parts).double().numpy()
    if not np.isfinite(result).all():
        raise ValueError("model returned NaN or an infinite value")
    return result
