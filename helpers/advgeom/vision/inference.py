"""Run a torch image classifier on arrays, a batch at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from advgeom._checks import Floats
from advgeom._torch import evaluating, last_linear_call
from advgeom.data.images import as_images

BATCH = 250  # the most images in a batch
PIXELS = BATCH * 32 * 32  # the most pixels in a batch, which is a full one of CIFAR-10
CUDA_PIXELS = 4 * PIXELS  # a GPU idles on less


class NotFinite(ValueError):
    """A model gave NaN or infinity for an image. The only argument is that image's index."""

    def __str__(self) -> str:
        return f"model returned NaN or an infinite value for the image at index {self.args[0]}"


def as_module(model: object) -> nn.Module:
    """Return ``model``, after checking that it is a torch module."""
    if not isinstance(model, nn.Module):
        raise ValueError(f"model must be a torch module, not {type(model).__name__}")
    return model


def as_bytes(images: ArrayLike) -> NDArray[np.uint8]:
    """Check the images, and round them to 8 bits."""
    checked = as_images("images", images)
    if checked.dtype == np.uint8:
        return checked
    levels = np.empty(checked.shape, np.uint8)
    for rows in batches(checked):
        levels[rows] = np.rint(255 * checked[rows])
    return levels


def as_tensor(images: np.ndarray, model: nn.Module) -> torch.Tensor:
    """Convert checked images to floats in [0, 1], with the type and device of the model."""
    floats = images / 255 if images.dtype == np.uint8 else images.copy()
    first_weight = next(model.parameters(), torch.empty(0))
    return torch.from_numpy(floats).to(first_weight)


def batches(images: np.ndarray, model: nn.Module | None = None) -> Iterator[slice]:
    """Yield slices that cover the images. Larger images get smaller batches, to bound memory.

    A model that enlarges its input says so with an attribute ``input_shape``, C × H × W.
    """
    given_pixels = math.prod(images.shape[2:])
    enlarged_pixels = math.prod(getattr(model, "input_shape", ())[1:])
    on_cuda = model is not None and any(weight.is_cuda for weight in model.parameters())
    fitting = (CUDA_PIXELS if on_cuda else PIXELS) // max(given_pixels, enlarged_pixels)
    size = min(BATCH, max(1, fitting))
    return (slice(start, start + size) for start in range(0, len(images), size))


@contextmanager
def differentiating() -> Iterator[None]:
    """Record gradients, even if the caller is in ``no_grad`` or ``inference_mode``."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def logits(model: nn.Module, images: ArrayLike) -> Floats:
    """Return the model's output for each image."""
    return finite(unchecked_outputs(model, images))


def class_logits(model: nn.Module, images: ArrayLike) -> Floats:
    """Return the :func:`logits`, after checking that there are two or more classes."""
    outputs = logits(model, images)
    if outputs.shape[1] < 2:
        raise ValueError(
            "model must return logits for two or more classes: "
            "for a single logit z, return the pair (0, z)"
        )
    return outputs


def predict(model: nn.Module, images: ArrayLike) -> NDArray[np.int64]:
    """Return the index of each image's class."""
    return class_logits(model, images).argmax(axis=1)


def embed(model: nn.Module, images: ArrayLike) -> Floats:
    """Return the embedding h(x): the input of the model's last linear layer, or else its output."""
    return finite(unchecked_outputs(model, images, penultimate=True))


def logit_margin(logits: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Return the logit of class ``y`` minus the largest of the other logits."""
    own = logits.gather(1, y[:, None]).squeeze(1)
    rivals = logits.scatter(1, y[:, None], -torch.inf)
    return own - rivals.amax(dim=1)


def finite(values: np.ndarray) -> np.ndarray:
    """Return a model's outputs, or values computed from them, after checking they are finite."""
    is_finite = np.isfinite(values).all(axis=1)
    if not is_finite.all():
        raise NotFinite(int(is_finite.argmin()))
    return values


@torch.no_grad()
def unchecked_outputs(model: nn.Module, images: ArrayLike, penultimate: bool = False) -> Floats:
    """Return the :func:`logits`, or the embeddings if ``penultimate``, even if they hold NaN."""
    model = as_module(model)
    images = as_images("images", images)
    outputs = []
    with evaluating(model), last_linear_call(model) as calls:
        for rows in batches(images, model):
            output = _forward(model, images[rows])
            if penultimate and calls:
                _, output = calls[0]
            outputs.append(output.reshape(len(output), -1).cpu())
    return torch.cat(outputs).double().numpy()


def export_advice(model: nn.Module) -> str:
    """Return advice to add to an error, if the model that failed holds an exported program."""
    if not any(isinstance(part, torch.fx.GraphModule) for part in model.modules()):
        return ""
    return ". It must take any batch, so export it with dynamic_shapes=[{0: torch.export.Dim.AUTO}]"


def _forward(model: nn.Module, batch: np.ndarray) -> torch.Tensor:
    try:
        output = model(as_tensor(batch, model))
    except (RuntimeError, AssertionError) as error:  # an exported program asserts its shapes
        cause, _, _ = str(error).partition("\n")
        raise ValueError(
            f"model fails on images of {batch.shape[1:]}: {cause}{export_advice(model)}"
        ) from error
    if not isinstance(output, torch.Tensor):
        raise ValueError(f"model must return a tensor, not {type(output).__name__}")
    if output.shape[:1] != batch.shape[:1]:
        raise ValueError(
            f"model must return a row of logits for each image, but for a batch of {len(batch)} "
            f"it returns the shape {tuple(output.shape)}"
        )
    return output
