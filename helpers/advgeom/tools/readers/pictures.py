"""A user's images, one at a time: from a folder, an archive, a NumPy file or an IDX file."""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from advgeom import _checks as check
from advgeom.data.formats import check_size, decode, pillow_formats, read_idx, reading
from advgeom.data.images import as_pillow
from advgeom.tools.readers import arrays, folders

if TYPE_CHECKING:
    from advgeom.tools.readers.labels import LabelTable

IMAGE_SUFFIXES = {
    *(suffix for suffix, name in Image.registered_extensions().items() if name in pillow_formats()),
    *(".arw", ".avif", ".cr2", ".cr3", ".dcm", ".dng", ".eps", ".exr", ".heic", ".heif", ".jxl"),
    *(".mpo", ".nef", ".svg"),
}
"""A file with one of these is an image even if Pillow cannot read it, so it is never skipped."""
LARGEST_UNNAMED = 10**8  # bytes. A larger file is an image only if its suffix says so
SURELY_TABLES = (".csv", ".jsonl", ".tsv", ".xlsx")
TABLES = (*SURELY_TABLES, ".json", ".txt")


class Picture(NamedTuple):
    """One image. Its label is the name of its folder, or its entry in a file of labels."""

    name: str
    label: str
    image: Image.Image


class Unreadable(NamedTuple):
    """An image file, and why it gives no pixels."""

    name: str
    cause: str


class LabelError(ValueError):
    """The labels are at fault, and the images might be read without them."""


class Pictures:
    """The images at ``path``, which can be read more than once.

    Args:
        labels: For image files, a table of their names and labels. A flat folder that holds one
            table needs none. For an array of images, a NumPy or IDX file of their labels.
        labelled: Whether to look for labels beside the images, in a table or an array.
        column: The table's column of file names, by its name or its position from 1.
        label_column: Its column of labels, likewise.
        encoding: The table's.
    """

    def __init__(
        self,
        path: Path,
        labels: Path | None = None,
        labelled: bool = True,
        *,
        column: str | None = None,
        label_column: str | None = None,
        encoding: str | None = None,
    ) -> None:
        with reading(path):
            path.stat()
        if labelled and labels is None and path.is_dir():
            labels = _table_of_flat_folder(path)
        self.path = path
        self.labels = labels
        self._labelled = labelled
        self._table_options = (column, label_column, encoding)
        if any(self._table_options) and not (labels and self._has_files):
            raise ValueError(
                "--column, --label-column and --encoding are for a table of image files' labels, "
                "and there is none: give it with --labels"
            )
        self.skipped: list[str] = []
        """The files that the last reading passed over, as they are not images."""
        self.description: list[str] = []
        """What the last complete reading found, as lines for the user."""
        self.has_labels = False
        """Whether that reading found labels. The name of the only folder is not one."""

    def __iter__(self) -> Iterator[Picture]:
        for entry in self.entries():
            if isinstance(entry, Unreadable):
                raise ValueError(f"cannot read {entry.name} in {self.path}: {entry.cause}")
            yield entry

    def entries(self) -> Iterator[Picture | Unreadable]:
        """Go on past a file that is unreadable. Damage to a whole archive or array still raises."""
        self.skipped = []
        return self._from_files() if self._has_files else self._from_array()

    @cached_property
    def _has_files(self) -> bool:
        return self.path.is_dir() or folders.is_archive(self.path) or _is_image(self.path)

    def _from_files(self) -> Iterator[Picture | Unreadable]:
        with _labelling():
            table = self._table()
        tally = _Tally()
        hidden = 0
        for member in folders.members(self.path):
            path = PurePosixPath(member.name.replace("\\", "/"))
            if folders.is_hidden(path):
                hidden += 1
            elif entry := _decoded(member, path, table):
                yield tally.counted(entry)
            elif self.path / path != self.labels:
                self.skipped.append(str(path))
        if not tally.sizes and not tally.unreadable:
            raise ValueError(f"{self.path} holds no image file, such as a PNG or a JPEG")

        self.has_labels = self._labelled and (table is not None or len(tally.labels) > 1)
        found = tally.describe(self._labelled, self.has_labels)
        if self.has_labels:
            found += f" from {self.labels or 'the names of their folders'}"
        self.description = [f"read {self.path}: {found}"]
        if table:
            self.description += table.describe()
        if hidden:
            self.description.append(f"hidden files skipped: {hidden:,}")

    def _table(self) -> "LabelTable | None":
        if self.labels is None:
            return None
        if self.labels.suffix.lower() not in TABLES:
            raise ValueError(
                f"{self.path} takes its labels from its folders, or from a table of file names and "
                f"labels, but {self.labels} ends in none of {', '.join(TABLES)}"
            )
        from advgeom.tools.readers.labels import LabelTable  # slow to import

        return LabelTable(self.labels, *self._table_options)

    def _from_array(self) -> Iterator[Picture | Unreadable]:
        images, labels, form = self._array()
        images = arrays.channels_first(str(self.path), images)
        if labels is not None:
            with _labelling():
                labels = check.labels(f"the array of labels for {self.path}", labels, len(images))
        tally = _Tally()
        for row, pixels in enumerate(images):
            if pixels.dtype != np.uint8:
                pixels = np.rint(255 * pixels).astype(np.uint8)
            label = "" if labels is None else _text(labels[row].item())
            yield tally.counted(Picture(str(row), label, as_pillow(pixels)))
        self.has_labels = labels is not None
        found = tally.describe(self._labelled, self.has_labels)
        self.description = [f"read {self.path} ({form}): {found}"]

    def _array(self) -> arrays.ImageArray:
        if self.path.suffix.lower() in arrays.NUMPY:
            labelled = self._labelled and self.labels is None
            found = arrays.read_images_and_labels(self.path, labelled)
        else:
            try:
                images = read_idx(self.path)
            except ValueError as error:
                others = ", ".join(["an image", "a folder", *folders.ARCHIVES, *arrays.NUMPY])
                raise ValueError(f"{error}. The other forms are {others}") from error
            found = arrays.ImageArray(images, None, f"IDX, {images.shape}")
        if self.labels is None:
            return found
        if self.labels.suffix.lower() in TABLES:
            raise ValueError(
                f"{self.labels} is a table, which labels image files: "
                f"for the array in {self.path}, save the labels as .npy, .npz or IDX"
            )
        description = f"{found.description}, with labels from {self.labels}"
        return arrays.ImageArray(found.images, arrays.read_labels(self.labels), description)


class _Tally:
    """The sizes, modes and labels of the pictures of one reading."""

    def __init__(self) -> None:
        self.sizes: Counter[tuple[int, int]] = Counter()
        self.grey = 0
        self.labels: set[str] = set()
        self.unreadable = 0

    def counted(self, entry: Picture | Unreadable) -> Picture | Unreadable:
        if isinstance(entry, Unreadable):
            self.unreadable += 1
        else:
            self.sizes[entry.image.size] += 1
            self.grey += entry.image.mode == "L"
            self.labels.add(entry.label)
        return entry

    def describe(self, labels_were_sought: bool, has_labels: bool) -> str:
        parts = [self._images()]
        if self.unreadable:
            parts.append(f"{self.unreadable:,} unreadable")
        if has_labels:
            parts.append(f"{len(self.labels - {''}):,} different labels")
        elif labels_were_sought:
            parts.append("no labels")
        return "; ".join(parts)

    def _images(self) -> str:
        total = self.sizes.total()
        if not total:
            return "no image"
        width, height = next(iter(self.sizes))
        size = f"{width} × {height}" if len(self.sizes) == 1 else f"{len(self.sizes):,} sizes"
        images = "1 image" if total == 1 else f"{total:,} images"
        return f"{images} of {size}, {self.grey:,} grey"


def _decoded(
    member: folders.Member, path: PurePosixPath, table: "LabelTable | None"
) -> Picture | Unreadable | None:
    """A file's entry, or None if neither its suffix nor its contents are those of an image."""
    is_image = path.suffix.lower() in IMAGE_SUFFIXES
    if not is_image and member.size > LARGEST_UNNAMED:
        return None
    try:
        with reading(path):
            check_size(member.size)
            file = io.BytesIO(member.read())
            is_image = is_image or _opens(file)
            if not is_image:
                return None
            image = decode(file)
    except ValueError as error:
        cause = str(error).removeprefix(f"cannot read {path}: ")
        return Unreadable(str(path), cause) if is_image else None
    with _labelling():
        label = table.label_of(path) if table else path.parent.name
    return Picture(str(path), label, image)


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES or (path.is_file() and _opens(path))


def _opens(file: Path | IO[bytes]) -> bool:
    """Whether Pillow takes a file for an image. Its parsers raise nearly anything for others."""
    with suppress(Exception), Image.open(file, formats=pillow_formats()):
        return True
    return False


@contextmanager
def _labelling() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise LabelError(str(error)) from error


def _table_of_flat_folder(folder: Path) -> Path | None:
    """The only table of a folder, if images lie beside it and so have no class folder."""
    with reading(folder):
        files = [path for path in folder.iterdir() if not path.name.startswith(".")]
    tables = [path for path in files if path.suffix.lower() in SURELY_TABLES]
    return tables[0] if len(tables) == 1 and any(map(_is_image, files)) else None


def _text(label: object) -> str:
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)
