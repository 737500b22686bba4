"""A user's arrays of images and of labels, in whichever layout they were saved."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from advgeom.data.formats import check_size, read_idx, read_npz, read_npz_arrays, reading
from advgeom.data.images import MOST_CHANNELS, as_images

NUMPY = (".npz", ".npy")
LABEL_NAMES = ("labels", "label", "y")


class ImageArray(NamedTuple):
    """An array of images, its labels if there are any, and what was read, in words."""

    images: np.ndarray
    labels: np.ndarray | None
    description: str


def read_images_and_labels(path: Path, labelled: bool) -> ImageArray:
    """The arrays of a NumPy file, told apart by their shapes, whatever their names.

    Labels are looked for only if ``labelled``, and there may be none.
    """
    is_single = path.suffix.lower() == ".npy"
    arrays = {path.stem: _read_npy(path)} if is_single else read_npz_arrays(path)
    names = [name for name, array in arrays.items() if array.ndim > 2]
    if len(names) != 1:
        held = ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "nothing"
        raise ValueError(f"{path} must hold one array of N × H × W images, but holds {held}")
    images = arrays.pop(names[0])
    description = f"array {names[0]!r} of {images.dtype}, {images.shape}"
    if images.ndim == 3 and images.shape[-1] <= MOST_CHANNELS:  # one image, H × W × C
        images = images[None]
    labels = None
    label_name = _label_name(path, arrays, len(images)) if labelled else None
    if label_name is not None:
        labels = arrays.pop(label_name)
        description += f", with labels from {label_name!r}"
    if arrays:
        description += f", ignoring {', '.join(map(repr, arrays))}"
    return ImageArray(images, labels, description)


def read_labels(path: Path) -> np.ndarray:
    """The one array of a NumPy or an IDX file."""
    read = {".npy": _read_npy, ".npz": read_npz}.get(path.suffix.lower(), read_idx)
    return read(path)


def channels_first(name: str, images: np.ndarray) -> np.ndarray:
    """Checked N × C × H × W images, from grey ones or ones with their channels on either side."""
    if images.ndim == 3:
        images = images[:, None]
    elif images.ndim == 4 and images.shape[-1] <= MOST_CHANNELS < images.shape[1]:
        images = images.transpose(0, 3, 1, 2)
    is_integer = np.issubdtype(images.dtype, np.integer)
    if is_integer and images.size and images.min() >= 0 and images.max() <= 255:
        images = images.astype(np.uint8, copy=False)
    images = as_images(name, images)
    if images.shape[1] > MOST_CHANNELS:
        raise ValueError(f"{name} has shape {images.shape}, and an image has up to four channels")
    return images


def _read_npy(path: Path) -> np.ndarray:
    with reading(path):
        array = np.lib.format.open_memmap(path, "r")
        check_size(array.nbytes)
        if array.offset + array.nbytes < path.stat().st_size:
            raise ValueError(
                f"it holds more than its header's shape, {array.shape}: "
                "it is damaged, or several arrays were saved to it"
            )
        return array


def _label_name(path: Path, arrays: dict[str, np.ndarray], count: int) -> str | None:
    long_enough = [name for name, array in arrays.items() if array.shape[:1] == (count,)]
    well_named = [name for name in long_enough if name.lower() in LABEL_NAMES]
    names = well_named or long_enough
    if len(names) > 1:
        raise ValueError(f"{path} has {' and '.join(names)}: call the labels 'labels'")
    return names[0] if names else None
