"""One pass through a file: the rows that a reader finds, the two columns taken, and the notes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from advgeom.tools.readers.tables.columns import Column
from advgeom.tools.readers.tables.text_files import TextFile

COLUMNS_LISTED = 10  # the most that a description names

Listed = dict[str | int, None]
"""An ordered set of columns, each by its name or else its position."""


@dataclass
class Row:
    """A row's cells, the line on which it starts, and in a text file the row as it is written."""

    line: int
    cells: list[str]
    written: str = ""

    @cached_property
    def filled(self) -> int:
        """How many cells are not blank."""
        return sum(map(bool, self.cells))

    @cached_property
    def width(self) -> int:
        """The position of the last cell that is not blank."""
        return max((i for i, cell in enumerate(self.cells, 1) if cell), default=0)


class Record(NamedTuple):
    """A row of data, with the name of each of its values, or "" for one that has no name."""

    line: int
    names: Sequence[str]
    values: Sequence[Any]


class Source:
    """A file, the two columns that are wanted from it, and what this pass has found."""

    def __init__(self, file: TextFile, main: Column, other: Column) -> None:
        self.file = file
        self.main = main
        self.other = other
        self.form = ""
        self.notes: list[str] = []
        self._rows = 0
        self._counts: Counter[str] = Counter()
        self._first_lines: dict[str, int] = {}
        self._used: dict[Column, Listed] = {main: {}, other: {}}
        self.ignored: Listed = {}

    def count(self, kind: str, line: int) -> None:
        """Note one more row of a kind that the user should hear of."""
        self._counts[kind] += 1
        self._first_lines.setdefault(kind, line)

    def select(self, records: Iterable[Record]) -> Iterator[tuple[int, Any, Any]]:
        """Yield each record's line, and its values in the two columns."""
        names = None
        for record in records:
            # A table's rows share one list of names, but the objects of a JSON file may differ.
            if record.names is not names and record.names != names:
                names = record.names
                main, other = self._find(record)
            values: dict[int | None, Any] = dict(enumerate(record.values))
            for i, value in enumerate(record.values):
                if i not in (main, other) and value != "":
                    name = record.names[i] if i < len(record.names) else ""
                    self.ignored[name or i + 1] = None
            self._rows += 1
            yield record.line, values.get(main), values.get(other)
        if self._rows and self.other.chosen and not self._used[self.other]:
            raise ValueError(self.other.missing())

    def _find(self, record: Record) -> tuple[int, int | None]:
        self.main.refuse_pairs(record.names)
        main = self.main.find(record.names)
        if main is None and not self.main.chosen and "" in record.names[:1]:
            main = 0  # a plain line, or a column without a header
        if main is None:
            raise ValueError(f"on line {record.line}, {self.main.missing()}")
        other = self.other.find(record.names)
        if other == main:
            if self.other.chosen:
                raise ValueError(f"{self.other.option} gives the column of {self.main.holds}")
            other = None
        for column, i in ((self.main, main), (self.other, other)):
            if i is not None:
                self._used[column][record.names[i] or i + 1] = None
        return main, other

    def describe(self) -> list[str]:
        """Return what was read, skipped and ignored, as lines for the user."""
        parts = ["1 row" if self._rows == 1 else f"{self._rows:,} rows"]
        for column, found in self._used.items():
            used = f"{column.holds} from column {_listed(found)}"
            parts.append(used if found else f"no {column.holds}")
        parts.append(f"columns ignored: {_listed(self.ignored) or 'none'}")
        counts = [
            f"{kind}: {count:,}, from line {self._first_lines[kind]}"
            for kind, count in self._counts.items()
        ]
        first = f"read {self.file.path.name} ({self.form}): {'; '.join(parts)}"
        return [first, *self.notes, *counts]


def _listed(columns: Listed) -> str:
    shown = ", ".join(repr(column)[:80] for column in islice(columns, COLUMNS_LISTED))
    more = len(columns) - COLUMNS_LISTED
    return f"{shown} and {more:,} more" if more > 0 else shown
