"""Read two columns of a table as people save it, a row at a time, and say what was read."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from advgeom.tools.readers.tables.columns import Column
from advgeom.tools.readers.tables.delimited import read_delimited
from advgeom.tools.readers.tables.json_files import LINES_SUFFIXES, read_json
from advgeom.tools.readers.tables.parquet import read_parquet
from advgeom.tools.readers.tables.source import Record, Source
from advgeom.tools.readers.tables.text_files import TextFile
from advgeom.tools.readers.tables.workbooks import Formula, read_workbook

__all__ = ["Column", "Table", "string"]

ZIP_SIGNATURE = b"PK\x03\x04"  # an xlsx workbook is a zip archive
NOT_READ = (".tar", ".tgz", ".zst", ".arrow", ".feather")
START = 10**5  # how many characters are read to tell JSON from CSV
JSON_START = re.compile(r'\[?\s*\{\s*"|\[\s*"[^"]*"\s*[,\]]')
MARKUP_START = re.compile(r"```|<!doctype html|<html|<\?xml|\{\\rtf", re.IGNORECASE)


class Table:
    """A file in any of the forms that the manual lists, which can be read any number of times.

    It yields each row's line and its values in the ``main`` and the ``other`` column. The second
    is None where there is no such column, and either is None where a row is too short.
    """

    def __init__(
        self, path: str | Path, main: Column, other: Column, encoding: str | None = None
    ) -> None:
        self.path = Path(path)
        self.main = main
        self.other = other
        self._file = TextFile(self.path, encoding)
        self.has_other_columns = False
        self.description: list[str] = []
        """What the last complete pass read, skipped and ignored, as lines for the user."""

    def __iter__(self) -> Iterator[tuple[int, Any, Any]]:
        source = Source(self._file, self.main, self.other)
        try:
            yield from source.select(_read(source))
        except OSError as error:
            raise ValueError(f"{self.path}: {error.strerror or error}") from error
        except (ValueError, csv.Error, RecursionError) as error:
            raise ValueError(f"{self.path}: {error}") from error
        self.has_other_columns = bool(source.ignored)
        self.description = source.describe()


def string(value: Any, where: str) -> str:
    """Return one of a table's values as text. ``where`` names its file and line."""
    if isinstance(value, list | dict):
        raise ValueError(f"{where} has a list or an object where a text or a label should be")
    if isinstance(value, Formula):
        raise ValueError(
            f"{where} has a formula that was never computed: "
            "save the workbook from a spreadsheet, or if it is a text, save the table as CSV"
        )
    return "" if value is None else str(value).strip()


def _read(source: Source) -> Iterator[Record]:
    """Choose the reader by the file's first bytes and its name."""
    path = source.file.path
    suffix = path.suffix.lower()
    if path.exists() and not path.is_file():
        raise ValueError("this is a folder or a pipe: give a file")
    with path.open("rb") as file:
        signature = file.read(5)
    if signature.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError("this is an old or password-protected workbook: save it as xlsx")
    if signature == b"PAR1\x15" or suffix == ".parquet":
        return read_parquet(source)
    is_cut_short = suffix == ".xlsx" and ZIP_SIGNATURE.startswith(signature)
    if is_cut_short or (signature.startswith(ZIP_SIGNATURE) and suffix != ".zip"):
        return read_workbook(source)
    return _read_text(source)


def _read_text(source: Source) -> Iterator[Record]:
    file = source.file
    if file.suffix in NOT_READ:
        raise ValueError(f"the table is inside a {file.suffix} file: unpack it, or save it as CSV")
    with file.text() as text:
        start = text.read(START).removeprefix("\ufeff").lstrip()
    if markup := MARKUP_START.match(start):
        raise ValueError(f"it starts with the markup {markup[0]!r}: save the table alone, as CSV")
    if file.encoding == "cp1252" and not file.named_encoding:
        # Any one-byte encoding can pass for Windows-1252, so the user is shown what it gives.
        words = (word for line in file.lines() for word in line.split() if not word.isascii())
        shown = ", ".join(repr(word[:30]) for word in islice(words, 3))
        source.notes.append(
            f"the encoding is a guess, and gives {shown}: if that is garbled, give --encoding"
        )
    if file.suffix in (".json", *LINES_SUFFIXES) or JSON_START.match(start):
        return read_json(source)
    return read_delimited(source)
