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
from typing import IO, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageOps

MOST_BYTES, MOST_PIXELS = 4 * 10**9, 80 * 10**6  # of an array, and of one image
FORMATS = {
    ".bmp": "BMP",
    ".jfif": "JPEG",
    ".jpeg": "JPEG",
    ".jpg": "JPEG",
    ".png": "PNG",
    ".webp": "WEBP",
}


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
        MemoryError,
        OSError,
        RuntimeError,  # an encrypted zip
        SyntaxError,  # Pillow's word for a broken PNG
        ValueError,
        Image.DecompressionBombError,
        lzma.LZMAError,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise ValueError(f"cannot read {name}: {cause}") from error


def read_idx(path: Path) -> NDArray[np.uint8]:
    """An array of bytes in MNIST's IDX format: plain, ``.gz`` or ``.xz``."""
    opener: Any = {".gz": gzip.open, ".xz": lzma.open}.get(path.suffix.lower(), open)
    with reading(path), opener(path, "rb") as file:
        if len(start := file.read(4)) < 4 or start[:3] != b"\0\0\x08":
            raise ValueError("it is not an IDX file of unsigned bytes")
        shape = np.frombuffer(file.read(4 * start[3]), ">u4", count=start[3]).tolist()
        check_size(size := math.prod(shape))
        if len(body := file.read(size + 1)) != size:
            follow = len(body) if len(body) < size else "more"
            raise ValueError(f"its header announces shape {shape}, but {follow} bytes follow")
        return np.frombuffer(body, np.uint8).reshape(shape).copy()


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an ``.npz`` or ``.npy`` file, by name. Pickled arrays are refused."""
    if path.suffix.lower() == ".npy":
        with reading(path):
            return {path.stem: np.lib.format.open_memmap(path, "r")}
    with reading(path), zipfile.ZipFile(path) as archive:
        check_size(sum(member.file_size for member in archive.infolist()))
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(
                archive.open(name), allow_pickle=False
            )
            for name in archive.namelist()
        }


def read_npz(path: Path) -> np.ndarray:
    """The only array of an ``.npz`` file."""
    if len(arrays := list(read_arrays(path).values())) != 1:
        raise ValueError(f"cannot read {path}: it holds {len(arrays)} arrays, not one")
    return arrays[0]


def check_size(size: int) -> None:
    """Refuse to hold this many bytes in memory, if they are too many."""
    if size > MOST_BYTES:
        raise ValueError(
            f"it would take {size / 1e9:.3g} GB, and the limit is {MOST_BYTES / 1e9:g}"
        )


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
                path.suffix.lower() in FORMATS
                and not path.name.startswith(".")
                and path.parent.name not in ("", skip)
                and split in (None, path.parent.parent.name)
                and (data := archive.extractfile(member))
            ):
                if (path.parent.name, path.name) in found:
                    raise ValueError(f"{path.parent.name}/{path.name} appears twice")
                with reading(path):
                    found[path.parent.name, path.name] = fitted(decode(data), (3, size, size))
        if not found:
            raise ValueError(f"it holds no {split + '/' if split else ''}CLASS/IMAGE files")
    names = sorted(found)
    classes, labels = np.unique([label for label, _ in names], return_inverse=True)
    return Images(np.stack([found[n] for n in names]), labels, tuple(classes.tolist()), source)


def decode(file: IO[bytes]) -> Image.Image:
    """An image file, upright, in 8-bit grey or RGB. Transparency is dropped."""
    try:
        image: Image.Image = Image.open(file, formats=list(set(FORMATS.values())))
    except Image.UnidentifiedImageError:
        raise ValueError("it is not a JPEG or PNG image") from None
    if image.width * image.height > MOST_PIXELS:
        raise ValueError(f"it has more than {MOST_PIXELS:,} pixels")
    image = ImageOps.exif_transpose(image)
    if image.mode == "I;16":  # convert() would clip these at 255
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    return image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")


def fitted(image: Image.Image, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """An image as C × H × W bytes, scaled and centre-cropped where its size differs."""
    channels, height, width = shape
    image = ImageOps.fit(image.convert("L" if channels == 1 else "RGB"), (width, height))
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def jpeg(images: np.ndarray, quality: int) -> np.ndarray:
    """8-bit images, saved as JPEG files and read again."""

    def again(image: np.ndarray) -> np.ndarray:
        planes = image[0] if len(image) == 1 else image.transpose(1, 2, 0)
        Image.fromarray(planes).save(file := io.BytesIO(), "JPEG", quality=quality)
        return fitted(decode(file), image.shape)

    return np.stack(list(map(again, images)))
