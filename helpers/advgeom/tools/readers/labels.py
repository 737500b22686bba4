"""A table that gives each image file its label."""

import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from advgeom.tools.readers.tables import Column, Table, string

NAME = (
    "file name", "filename", "file", "image", "image name", "image path", "file path", "filepath",
    "path", "img", "image id", "imageid", "id", "name",
)  # fmt: skip
LABEL = ("label", "labels", "class", "class name", "category", "target")

Parts = tuple[str, ...]


class Row(NamedTuple):
    """One row of the table."""

    line: int
    path: Parts
    label: str


class LabelTable:
    """Finds each image's row. No row may serve two images.

    A row names its image by its path, with more or fewer of the folders above it, in any letter
    case, and with or without its suffix. A column is given by its name, or its position from 1.
    """

    def __init__(
        self, path: Path, column: str | None, label_column: str | None, encoding: str | None
    ) -> None:
        self.path = path
        names = Column("file names", NAME, "--column", column)
        labels = Column("labels", LABEL, "--label-column", label_column)
        self._table = Table(path, names, labels, encoding)
        self._by_path: dict[Parts, list[Row]] = defaultdict(list)
        self._by_ending: dict[Parts, list[Row]] = defaultdict(list)
        self._unused: set[Row] = set()
        self._claimed_by: dict[Row, PurePosixPath] = {}
        for line, name, label in self._table:
            if label is None:
                raise ValueError(f"{path}: {labels.missing()}")
            where = f"{path}: line {line}"
            parts = _parts(string(name, where))
            row = Row(line, parts, string(label, where))
            self._unused.add(row)
            self._by_path[parts].append(row)
            for ending in _endings(parts):
                self._by_ending[ending].append(row)
        if not self._unused:
            raise ValueError(f"{path} has no rows: give each image a row, with its name and label")

    def label_of(self, image: PurePosixPath) -> str:
        """The label of the image at this path."""
        rows = self._rows(image) or self._rows(image.with_suffix(""))
        if not rows:
            raise ValueError(
                f"{self.path} has no row for {image}: add one, or choose the column of file names "
                "with --column"
            )
        first, *others = rows
        for other in others:
            if other.label != first.label:
                raise ValueError(
                    f"{self.path}: lines {first.line} and {other.line} give {image} different "
                    "labels: remove one, or give their folders too"
                )
        if not first.label:
            raise ValueError(f"{self.path}: line {first.line} has no label for {image}")
        claimant = self._claimed_by.setdefault(first, image)
        if claimant != image:
            raise ValueError(
                f"{self.path}: line {first.line} may be either {claimant} or {image}: "
                "give the whole path"
            )
        self._unused.difference_update(rows)
        return first.label

    def describe(self) -> list[str]:
        """What was read, and which rows no image has claimed so far."""
        lines = list(self._table.description)
        if self._unused:
            first = min(self._unused).line
            lines.append(
                f"rows that name none of the images: {len(self._unused):,}, from line {first}"
            )
        return lines

    def _rows(self, image: PurePosixPath) -> list[Row]:
        """Those with this path, or else one that ends in it, or else its longest ending."""
        parts = _parts(str(image))
        choices = [self._by_path.get(parts), self._by_ending.get(parts)]
        choices += [self._by_path.get(ending) for ending in _endings(parts)]
        return next(filter(None, choices), [])


def _parts(name: str) -> Parts:
    """A path's folders and file. macOS stores an accent apart from its letter."""
    plain = unicodedata.normalize("NFC", name).casefold()
    return PurePosixPath(plain.replace("\\", "/")).parts


def _endings(parts: Parts) -> list[Parts]:
    """The path without its first folder, without its first two, and so on."""
    return [parts[start:] for start in range(1, len(parts))]
