"""The changes that paper 2 counts as attacks but that never consult the model (appendix H.2).

Each maps N × C × H × W floats in [0, 1] to new ones, which :func:`corrupt` clips and rounds.
"""

from collections.abc import Callable

import numpy as np
import scipy.ndimage
import torch
from numpy.typing import ArrayLike
from torch import nn

from advgeom._checks import untensored
from advgeom.vision.attacks.base import Attacked, attack

Corruption = Callable[[np.ndarray, np.random.Generator], np.ndarray]
FLIPPED_PIXELS = 5


def corrupt(
    model: nn.Module, images: ArrayLike, labels: ArrayLike, change: Corruption, seed: int = 0
) -> Attacked:
    """Make a change, and see where it happens to fool the model."""
    rng = np.random.default_rng(seed)
    return attack(model, images, labels, lambda x, _: torch.tensor(change(untensored(x), rng)))


def frequency(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Normal noise of strength 0.05 on each Fourier coefficient, which is white noise on pixels."""
    real, imaginary = rng.normal(scale=0.05, size=(2, *x.shape))
    spectrum = np.fft.fft2(x, norm="ortho") + (real + 1j * imaginary)
    return np.fft.ifft2(spectrum, norm="ortho").real


def blur(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A Gaussian blur with σ = 1 pixel."""
    return scipy.ndimage.gaussian_filter(x, sigma=1, axes=(2, 3))


def pixel_flip(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Invert five random pixels."""
    count, _, height, width = x.shape
    permutations = rng.random((count, height * width)).argsort()
    chosen = (permutations < FLIPPED_PIXELS).reshape(count, 1, height, width)
    return np.where(chosen, 1 - x, x)


def rotation(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rotate by 8°, and fill the corners with black."""
    return scipy.ndimage.rotate(
        x, angle=8, axes=(2, 3), reshape=False, order=1, mode="grid-constant"
    )


def harmless_noise(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A control: every value moves by 8/255, as under FGSM, but in a random direction."""
    return x + rng.choice([-8 / 255, 8 / 255], x.shape)
