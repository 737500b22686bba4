"""The file formats of the public data sets: IDX, ``.npz``, and tar archives of class folders."""

import gzip
import lzma
import math
import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from advgeom.data.images import Images, as_images, fitted

MOST_BYTES = 4 * 10**9  # of an array
MOST_PIXELS = 80 * 10**6  # of one image, just under the size at which Pillow warns
IDX_MAGIC = b"\0\0\x08"  # two zeros, then the code for unsigned bytes
JPEG_AND_PNG = (".jpeg", ".jpg", ".png")
NOT_DECODED = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
"""Pillow only identifies these formats, or would run another program to decode them."""
DIMMEST = 64  # a 16-bit image whose high bytes are all below this uses 14 bits at most
ZIP_FILE = b"PK\x03\x04"  # the mark before each file of a zip archive
ZIP_ENTRY = b"PK\x01\x02"  # and before each entry of its directory
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""Each EXIF orientation has a transposition that turns the image upright."""


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn the many errors of a damaged file into one ValueError that names it."""
    try:
        yield
    except Exception as error:  # a parser that meets damage can raise nearly anything
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        if not isinstance(error, ValueError | OSError | RuntimeError | MemoryError):
            cause = f"it is damaged, or is not what its name says ({cause or 'it ends early'})"
        raise ValueError(f"cannot read {name}: {cause}") from error


def check_size(size: int) -> None:
    """Refuse to hold this many bytes in memory, if they are too many."""
    if size > MOST_BYTES:
        raise ValueError(
            f"it would take {size / 1e9:.3g} GB, and the limit is {MOST_BYTES / 1e9:g}"
        )


def tar_entries(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Yield every entry, and then check that the archive has truly ended.

    ``tarfile`` takes a missing or damaged header for the end. A whole archive ends in blocks of
    zeros, and to read them is also to check the sum of a compressed one.
    """
    count = 0
    for entry in archive:
        count += 1
        yield entry
    file: Any = archive.fileobj
    file.seek(archive.offset)
    zeros = 0
    while block := file.read(tarfile.RECORDSIZE):
        if any(block):
            raise ValueError(f"it is damaged or cut short after {count} entries: copy it again")
        zeros += len(block)
    if zeros < tarfile.BLOCKSIZE:
        raise ValueError(f"it is cut short after {count} entries: copy it again")


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a zip archive and check its directory, as ``zipfile`` checks only what is read."""
    with path.open("rb") as file:
        starts_with_a_file = file.read(len(ZIP_FILE)) == ZIP_FILE
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            # A wrong length makes one entry swallow the next. In an archive that is cut short,
            # the directory that is found may be that of an archive inside it.
            swallows = any(ZIP_ENTRY in entry.extra + entry.comment for entry in entries)
            lists_the_first = any(entry.header_offset == 0 for entry in entries)
            if swallows or (starts_with_a_file and not lists_the_first):
                raise ValueError("it is damaged or cut short, for its directory lacks some files")
            for entry in entries:
                archive.open(entry).close()  # compares its name with the one before the file
            yield archive


def read_idx(path: Path) -> NDArray[np.uint8]:
    """Read an array of bytes in MNIST's IDX format: plain, ``.gz`` or ``.xz``."""
    opener: Any = {".gz": gzip.open, ".xz": lzma.open}.get(path.suffix.lower(), open)
    with reading(path), opener(path, "rb") as file:
        magic = file.read(len(IDX_MAGIC))
        axes = int.from_bytes(file.read(1))
        if magic != IDX_MAGIC or axes == 0:
            raise ValueError("it is not an IDX file of unsigned bytes")
        length = np.dtype(">u4")
        shape = np.frombuffer(file.read(axes * length.itemsize), length, count=axes).tolist()
        size = math.prod(shape)
        check_size(size)
        body = file.read(size + 1)
        if len(body) != size:
            follow = len(body) if len(body) < size else "more"
            raise ValueError(f"its header announces shape {shape}, but {follow} bytes follow")
        return np.frombuffer(body, np.uint8).reshape(shape).copy()


def read_npz_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read the arrays of an ``.npz`` file, by name. Pickled arrays are refused."""
    arrays = {}
    with reading(path), open_zip(path) as archive:
        check_size(sum(member.file_size for member in archive.infolist()))
        for name in archive.namelist():
            with archive.open(name) as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
                if file.read(1):
                    raise ValueError(f"{name} holds more than its header's shape, {array.shape}")
            arrays[name.removesuffix(".npy")] = array
    return arrays


def read_npz(path: Path) -> np.ndarray:
    """Read the only array of an ``.npz`` file."""
    arrays = list(read_npz_arrays(path).values())
    if len(arrays) != 1:
        raise ValueError(f"cannot read {path}: it holds {len(arrays)} arrays, not one")
    return arrays[0]


def read_class_archive(file: Path | IO[bytes], size: int, source: str, skip: str = "") -> Images:
    """Read a tar archive of ``CLASS/IMAGE`` files as RGB squares, in order of class and name.

    Images are scaled and centre-cropped to ``size``. The class ``skip`` is left out. Nothing is
    extracted to disk.
    """

    def is_wanted(path: PurePosixPath) -> bool:
        is_image = path.suffix.lower() in JPEG_AND_PNG and not path.name.startswith(".")
        has_class = path.parent.name not in ("", skip)
        return is_image and has_class

    found: dict[tuple[str, str], np.ndarray] = {}
    with (
        reading(getattr(file, "name", source)),
        tarfile.open(file) if isinstance(file, Path) else tarfile.open(fileobj=file) as archive,
    ):
        for member in tar_entries(archive):
            path = PurePosixPath(member.name)
            contents = archive.extractfile(member) if is_wanted(path) else None
            if contents is None:
                continue
            label = path.parent.name
            if (label, path.name) in found:
                raise ValueError(f"{label}/{path.name} appears twice")
            with reading(path):
                found[label, path.name] = fitted(decode(contents), (3, size, size))
        if not found:
            raise ValueError("it holds no CLASS/IMAGE files")
    order = sorted(found)
    images = np.stack([found[key] for key in order])
    classes, labels = np.unique([label for label, _ in order], return_inverse=True)
    return Images(images, labels, tuple(classes.tolist()), source)


def pillow_formats() -> list[str]:
    """List the formats that Pillow decodes by itself."""
    Image.init()
    return [name for name in Image.ID if name not in NOT_DECODED]


def decode(file: IO[bytes]) -> Image.Image:
    """Decode an image file, upright, in 8-bit grey or RGB. Transparency is dropped."""
    try:
        image: Image.Image = Image.open(file, formats=pillow_formats())
    except Image.UnidentifiedImageError:
        raise ValueError(
            "it is damaged, or is in no format that Pillow reads: save it as PNG, or remove it"
        ) from None
    if image.width * image.height > MOST_PIXELS:
        raise ValueError(f"it has more than {MOST_PIXELS:,} pixels")
    # Pillow keeps only the high bytes of 16-bit colour, and only the tiles show that it did.
    is_deep = image.mode.startswith("I") or re.search(";16[BLN]", str(getattr(image, "tile", "")))
    image.verify()  # a PNG's checksums, which decoding skips. The file must then be opened again
    image = _in_8_bits(_upright(Image.open(file, formats=pillow_formats())))
    if is_deep and np.asarray(image).max() < DIMMEST:
        raise ValueError(
            "it has 16 bits a sample but uses 14 or fewer, as with 12-bit data, so the value of "
            "white is not known: scale white to 65,535, or save it in 8 bits"
        )
    return image


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Scale floats and 16-bit values to bytes. Pillow's ``convert`` would clip them at 255."""
    if image.mode == "F":
        floats = as_images("it", np.asarray(image)[None, None])
        return Image.fromarray(np.rint(255 * floats[0, 0]).astype(np.uint8))
    if image.mode.startswith("I"):
        high_bytes = np.asarray(image) >> 8
        if high_bytes.min() < 0 or high_bytes.max() > 255:
            raise ValueError("it has values outside 0 to 65,535: save it in 8 bits")
        return Image.fromarray(high_bytes.astype(np.uint8))
    image.info.clear()  # of its transparency, and of the orientation that no longer holds
    return image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")


def _upright(image: Image.Image) -> Image.Image:
    """Turn an image upright. Pillow's ``exif_transpose`` fails if any other tag is mistyped."""
    image.load()
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if isinstance(orientation, str | bytes | tuple):
        raise ValueError(f"its EXIF orientation, {orientation!r}, is not a number: save it again")
    return image.transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else image
