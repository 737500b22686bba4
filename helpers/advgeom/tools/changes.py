"""Everyday changes to an image, each written as a kind and a strength, such as "jpeg:75"."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageFilter

Bytes = NDArray[np.uint8]
AT_FULL_STRENGTH = 0.3  # the share of the changes in a mixture that are not made milder
LONGEST_MIXTURE = 2


class Kind(NamedTuple):
    """A kind is a family of changes that differ only in their strength."""

    change: Callable[[np.ndarray, float, Generator], np.ndarray]
    """This maps one C × H × W image of bytes and a strength to levels that may need rounding."""
    mildest: float
    """The strength that changes an image least."""
    lowest: float
    highest: float


class Change(NamedTuple):
    """A change is one of the ``KINDS`` at one strength."""

    kind: str
    strength: float

    def __str__(self) -> str:
        return f"{self.kind}:{self.strength:g}"

    def __call__(self, images: Bytes, rng: Generator) -> Bytes:
        """Change each of N × C × H × W images by itself."""
        changed = np.empty_like(images)
        for row, pixels in enumerate(images):
            levels = KINDS[self.kind].change(pixels, self.strength, rng)
            changed[row] = np.rint(levels.clip(0, 255))
        return changed

    def milder(self, share: float) -> "Change":
        """Return the change that goes only a ``share`` of the way."""
        mildest = KINDS[self.kind].mildest
        return Change(self.kind, mildest + share * (self.strength - mildest))


def parse(text: str) -> Change:
    """Return the change that a text names.

    >>> parse("JPEG:75")
    Change(kind='jpeg', strength=75.0)
    """
    name, _, number = str(text).lower().partition(":")
    if name not in KINDS:
        raise ValueError(
            f"a harmless change is a kind and a strength, such as jpeg:75, not {text!r}. "
            f"The kinds are {', '.join(KINDS)}"
        )
    kind = KINDS[name]
    refusal = ValueError(
        f"{name} needs a strength from {kind.lowest:g} to {kind.highest:g} after a colon, "
        f"not {text!r}"
    )
    try:
        strength = float(number)
    except ValueError:
        raise refusal from None
    if not kind.lowest <= strength <= kind.highest:
        raise refusal
    return Change(name, strength)


def mixed(images: Bytes, changes: Sequence[Change], rng: Generator) -> Bytes:
    """Apply one or two of the changes to each image, drawn at random and mostly made milder."""
    result = images.copy()
    for row in range(len(images)):
        count = rng.integers(1, LONGEST_MIXTURE, endpoint=True)
        for index in rng.permutation(len(changes))[:count]:
            share = 1 if rng.random() < AT_FULL_STRENGTH else rng.random()
            result[[row]] = changes[index].milder(share)(result[[row]], rng)
    return result


def _noise(pixels: np.ndarray, deviation: float, rng: Generator) -> np.ndarray:
    return pixels + rng.normal(0, deviation, pixels.shape)


def _brightness(pixels: np.ndarray, factor: float, rng: Generator) -> np.ndarray:
    return factor * pixels


def _contrast(pixels: np.ndarray, factor: float, rng: Generator) -> np.ndarray:
    return pixels.mean() + factor * (pixels - pixels.mean())


def _gamma(pixels: np.ndarray, exponent: float, rng: Generator) -> np.ndarray:
    return 255 * (pixels / 255) ** exponent


def _in_pillow(
    edit: Callable[[Image.Image, float], Image.Image],
    pixels: np.ndarray,
    strength: float,
    rng: Generator,
) -> np.ndarray:
    """Three channels are edited as a colour image, and any other number as grey images."""
    if len(pixels) == 3:
        colour = Image.fromarray(pixels.transpose(1, 2, 0))
        return np.asarray(edit(colour, strength)).transpose(2, 0, 1)
    greys = (edit(Image.fromarray(grey), strength).convert("L") for grey in pixels)
    return np.stack([np.asarray(grey) for grey in greys])


def _compressed(form: str, image: Image.Image, quality: float) -> Image.Image:
    file = io.BytesIO()
    image.save(file, form, quality=round(quality))
    return Image.open(file)


def _resized(image: Image.Image, factor: float) -> Image.Image:
    width, height = (max(1, round(factor * side)) for side in image.size)
    return image.resize((width, height)).resize(image.size)


def _blurred(image: Image.Image, sigma: float) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(sigma))


def _sharpened(image: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Sharpness(image).enhance(factor)


KINDS = {
    "noise": Kind(_noise, 0, 0, 255),
    "jpeg": Kind(partial(_in_pillow, partial(_compressed, "JPEG")), 100, 1, 100),
    "webp": Kind(partial(_in_pillow, partial(_compressed, "WEBP")), 100, 1, 100),
    "resize": Kind(partial(_in_pillow, _resized), 1, 0.1, 4),
    "blur": Kind(partial(_in_pillow, _blurred), 0, 0, 20),
    "sharpen": Kind(partial(_in_pillow, _sharpened), 1, 1, 10),
    "brightness": Kind(_brightness, 1, 0.1, 4),
    "contrast": Kind(_contrast, 1, 0.1, 4),
    "gamma": Kind(_gamma, 1, 0.1, 4),
}
"""The strength is a standard deviation for noise (in levels of 255) and blur (in pixels), a
quality for the two file formats, an exponent for gamma, and otherwise a factor. A resized image is
brought back to its own size.
"""
