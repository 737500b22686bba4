"""Paper 2 counts these changes as attacks, but they never consult the model (appendix H.2)."""

from collections.abc import Callable

import numpy as np
import scipy.ndimage
import torch
from numpy.typing import ArrayLike
from torch import nn

from advgeom._checks import untensored
from advgeom.vision.attacks.base import Attacked, attack

Corruption = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""A corruption maps N × C × H × W floats in [0, 1] to new ones, not yet clipped or rounded."""
FLIPPED_PIXELS = 5


def frequency(model: nn.Module, images: ArrayLike, labels: ArrayLike, seed: int = 0) -> Attacked:
    """Add normal noise of strength 0.05 to each Fourier coefficient.

    Args:
        model: A torch module from images in [0, 1] to logits.
        images: N × C × H × W, as bytes or as floats in [0, 1].
        labels: The N true classes.
        seed: It draws the noise.
    """
    return corrupt(model, images, labels, with_fourier_noise, seed)


def blur(model: nn.Module, images: ArrayLike, labels: ArrayLike) -> Attacked:
    """Apply a Gaussian blur with σ = 1 pixel.

    Args:
        model: A torch module from images in [0, 1] to logits.
        images: N × C × H × W, as bytes or as floats in [0, 1].
        labels: The N true classes.
    """
    return corrupt(model, images, labels, blurred)


def pixel_flip(model: nn.Module, images: ArrayLike, labels: ArrayLike, seed: int = 0) -> Attacked:
    """Invert five random pixels of each image.

    Args:
        model: A torch module from images in [0, 1] to logits.
        images: N × C × H × W, as bytes or as floats in [0, 1].
        labels: The N true classes.
        seed: It draws the pixels.
    """
    return corrupt(model, images, labels, with_flipped_pixels, seed)


def rotation(model: nn.Module, images: ArrayLike, labels: ArrayLike) -> Attacked:
    """Rotate each image by 8°, and fill the corners with black.

    Args:
        model: A torch module from images in [0, 1] to logits.
        images: N × C × H × W, as bytes or as floats in [0, 1].
        labels: The N true classes.
    """
    return corrupt(model, images, labels, rotated)


def corrupt(
    model: nn.Module, images: ArrayLike, labels: ArrayLike, change: Corruption, seed: int = 0
) -> Attacked:
    """Make a change, and see where it happens to fool the model."""
    rng = np.random.default_rng(seed)
    return attack(model, images, labels, lambda x, _: torch.tensor(change(untensored(x), rng)))


def with_fourier_noise(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add normal noise to each Fourier coefficient, which amounts to white noise on the pixels."""
    real, imaginary = rng.normal(scale=0.05, size=(2, *x.shape))
    spectrum = np.fft.fft2(x, norm="ortho") + (real + 1j * imaginary)
    return np.fft.ifft2(spectrum, norm="ortho").real


def blurred(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a Gaussian filter with σ = 1 pixel."""
    return scipy.ndimage.gaussian_filter(x, sigma=1, axes=(2, 3))


def with_flipped_pixels(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Invert five random pixels."""
    count, _, height, width = x.shape
    permutations = rng.random((count, height * width)).argsort()
    chosen = (permutations < FLIPPED_PIXELS).reshape(count, 1, height, width)
    return np.where(chosen, 1 - x, x)


def rotated(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rotate by 8°, and fill the corners with black."""
    return scipy.ndimage.rotate(
        x, angle=8, axes=(2, 3), reshape=False, order=1, mode="grid-constant"
    )


def with_random_signs(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move every value by 8/255, as FGSM does, but in a random direction. This is a control."""
    return x + rng.choice([-8 / 255, 8 / 255], x.shape)
