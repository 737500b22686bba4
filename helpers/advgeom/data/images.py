"""Labelled images, and readers for the formats that they come in."""

import gzip
import io
import lzma
import math
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import IO, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageOps


@dataclass(frozen=True, eq=False)
class Images:
    """Labelled images. A slice, a mask or an array of indices selects some of them."""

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
    if hasattr(images, "detach"):  # a torch tensor
        images = images.detach().cpu()
    batch = np.asarray(images)
    if batch.ndim != 4 or batch.size == 0:
        raise ValueError(f"{name} must be a non-empty N × C × H × W array, not {batch.shape}")
    if batch.shape[1] > 4 and batch.shape[3] in (1, 3, 4):
        raise ValueError(f"{name} has its channels last, {batch.shape}: use transpose(0, 3, 1, 2)")
    if batch.dtype == np.uint8:
        return batch
    if batch.dtype.kind != "f":
        raise ValueError(f"{name} must be uint8 or floats in [0, 1], not {batch.dtype}")
    low, high = batch.min(), batch.max()
    if np.isnan(low):
        raise ValueError(f"{name} contains NaN")
    if low < -1e-5 or high > 1 + 1e-5:
        raise ValueError(
            f"{name} runs from {low:g} to {high:g}, but floats must lie in [0, 1]: "
            "is it normalised, or on the 0-255 scale?"
        )
    return batch.clip(0, 1) if low < 0 or high > 1 else batch


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn the many errors of a damaged file into one ValueError that names it."""
    try:
        yield
    except (
        EOFError,
        OSError,
        ValueError,
        Image.DecompressionBombError,
        lzma.LZMAError,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(f"cannot read {name}: {str(error).splitlines()[0]}") from error


def read_idx(path: Path) -> NDArray[np.uint8]:
    """An array of bytes in MNIST's IDX format: plain, ``.gz`` or ``.xz``."""
    with reading(path):
        data = path.read_bytes()
        if path.suffix in (".gz", ".xz"):
            data = gzip.decompress(data) if path.suffix == ".gz" else lzma.decompress(data)
        if len(data) < 4 or data[:3] != b"\0\0\x08":
            raise ValueError("it is not an IDX file of unsigned bytes")
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4).tolist()
        body = np.frombuffer(data, np.uint8, offset=4 + 4 * len(shape))
        if body.size != math.prod(shape):
            raise ValueError(f"its header announces shape {shape}, but {body.size} bytes follow")
        return body.reshape(shape).copy()


def read_npz(path: Path) -> np.ndarray:
    """The only array of an ``.npz`` file. Pickled arrays are refused."""
    with reading(path), zipfile.ZipFile(path) as archive:
        if len(names := archive.namelist()) != 1:
            raise ValueError(f"it holds {len(names)} arrays, not one")
        with archive.open(names[0]) as member:
            return np.lib.format.read_array(member, allow_pickle=False)


def read_class_archive(
    file: Path | IO[bytes], size: int, source: str, split: str | None = None, skip: str = ""
) -> Images:
    """A tar archive of ``CLASS/IMAGE`` files as RGB squares, in order of class and name.

    Images are scaled and centre-cropped to ``size``. With ``split``, only ``SPLIT/CLASS/IMAGE``
    files are read. The class ``skip`` is left out. Nothing is extracted to disk.
    """
    found: dict[tuple[str, str], np.ndarray] = {}
    with (
        reading(getattr(file, "name", source)),
        tarfile.open(file) if isinstance(file, Path) else tarfile.open(fileobj=file) as archive,
    ):
        for member in archive:
            path = PurePosixPath(member.name)
            if (
                path.suffix.lower() in (".jpg", ".jpeg", ".png")
                and not path.name.startswith(".")
                and path.parent.name not in ("", skip)
                and split in (None, path.parent.parent.name)
                and (data := archive.extractfile(member))
            ):
                if (path.parent.name, path.name) in found:
                    raise ValueError(f"{path.parent.name}/{path.name} appears twice")
                with reading(path):
                    found[path.parent.name, path.name] = _decode(data.read(), size)
        if not found:
            raise ValueError(f"it holds no {split + '/' if split else ''}CLASS/IMAGE files")
    names = sorted(found)
    classes, labels = np.unique([label for label, _ in names], return_inverse=True)
    return Images(np.stack([found[n] for n in names]), labels, tuple(classes.tolist()), source)


def _decode(data: bytes, size: int) -> np.ndarray:
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data), formats=("JPEG", "PNG")))
    except Image.UnidentifiedImageError:
        raise ValueError("it is not a JPEG or PNG image") from None
    if image.mode == "I;16":  # convert() would clip these at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(ImageOps.fit(image.convert("RGB"), (size, size))).transpose(2, 0, 1)
