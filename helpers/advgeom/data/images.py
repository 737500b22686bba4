"""Images in memory: a labelled set, the check of a batch, and conversions to and from Pillow."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageOps

from advgeom._checks import untensored

MOST_CHANNELS = 4  # RGBA
ROUNDING = 1e-5  # how far outside [0, 1] a float may stray


@dataclass(frozen=True, eq=False)
class Images:
    """This holds labelled images. A slice, a mask or an array of indices selects some of them."""

    images: NDArray[np.uint8] = field(repr=False)
    """N × C × H × W."""
    labels: NDArray[np.int64] = field(repr=False)
    """Indices into ``classes``."""
    classes: tuple[str, ...]
    source: str
    """Which copy of the data this is."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        if np.ndim(self.labels[rows]) != 1:
            raise ValueError("index with a slice or an array; one image is .images[i]")
        return replace(self, images=self.images[rows], labels=self.labels[rows])


def as_images(name: str, images: ArrayLike) -> np.ndarray:
    """Check an N × C × H × W batch. uint8 stays as it is; floats are clipped of rounding error."""
    batch = np.asarray(untensored(images))
    if batch.ndim != 4 or batch.size == 0:
        raise ValueError(f"{name} must be a non-empty N × C × H × W array, not {batch.shape}")
    _, channels, _, width = batch.shape
    if channels > MOST_CHANNELS and width in (1, 3, 4):
        raise ValueError(f"{name} has its channels last, {batch.shape}: use transpose(0, 3, 1, 2)")
    if batch.dtype == np.uint8:
        return batch
    if batch.dtype.kind != "f":
        raise ValueError(f"{name} must be uint8 or floats in [0, 1], not {batch.dtype}")
    low, high = batch.min(), batch.max()
    if np.isnan(low):
        raise ValueError(f"{name} contains NaN")
    if low < -ROUNDING or high > 1 + ROUNDING:
        raise ValueError(
            f"{name} runs from {low:g} to {high:g}, but floats must lie in [0, 1]: "
            "is it normalised, or on the 0-255 scale?"
        )
    return batch.clip(0, 1) if low < 0 or high > 1 else batch


def pixel_hashes(images: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Return the first 64 bits of each image's SHA-256. Saved detectors hold these hashes."""
    digests = (hashlib.sha256(pixels.tobytes()).digest() for pixels in images)
    return np.array([int.from_bytes(digest[:8]) for digest in digests], np.uint64)


def distinct_rows(images: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Return the row of each image's first appearance, in rising order."""
    _, firsts = np.unique(pixel_hashes(images), return_index=True)
    return np.sort(firsts)


def fitted(image: Image.Image, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Convert an image to C × H × W bytes, scaled and centre-cropped if its size differs."""
    channels, height, width = shape
    image = image.convert("L" if channels == 1 else "RGB")
    image = ImageOps.fit(image, (width, height))
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def as_pillow(pixels: NDArray[np.uint8]) -> Image.Image:
    """Convert C × H × W bytes to a grey or RGB image. A second or fourth channel is dropped."""
    if len(pixels) < 3:
        return Image.fromarray(pixels[0])
    return Image.fromarray(pixels[:3].transpose(1, 2, 0))
