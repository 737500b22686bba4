"""An audit's findings, kept in SQLite so that memory stays flat and a stopped run can resume."""

import json
import math
import sqlite3
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Self

from advgeom.data.cache import digest
from advgeom.data.texts import Entry, collapse
from advgeom.text.auditing.auditor import Auditor, Finding

SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS findings (key TEXT PRIMARY KEY, finding TEXT);
DROP TABLE IF EXISTS rows;
CREATE TABLE rows (key TEXT, line INTEGER, Z REAL, row TEXT);
CREATE INDEX by_key ON rows (key);
COMMIT;
"""


class Journal:
    """Turns entries into rows. A finding is reused wherever its text and settings are the same."""

    def __init__(
        self, auditor: Auditor, paraphrases: Mapping[str, list[str]], path: str | Path = ":memory:"
    ) -> None:
        self.auditor, self.paraphrases = auditor, paraphrases
        self.settings = auditor.settings() | {"version": version("advgeom")}
        try:
            self._db = sqlite3.connect(path, timeout=0)
            self._db.executescript(SCHEMA)
        except sqlite3.Error as error:
            busy = error.sqlite_errorname == "SQLITE_BUSY"
            advice = "another audit is writing there" if busy else "delete it to start again"
            raise ValueError(f"cannot use {path} ({error}): {advice}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._db.close()

    def add(self, entry: Entry) -> Finding:
        """The entry's row."""
        text, label = _encodable(entry.text), _encodable(entry.label)
        paraphrases = list(map(_encodable, self.paraphrases.get(collapse(entry.text), [])))
        key = digest([json.dumps([self.settings, text, paraphrases]).encode()])
        if not (kept := self._first("SELECT finding FROM findings WHERE key = ?", key)):
            kept = json.dumps(self.auditor.examine(text, paraphrases))
            with self._db:
                self._db.execute("INSERT INTO findings VALUES (?, ?)", (key, kept))
        row = {"line": entry.line, "text": text} | json.loads(kept)
        notes = [row["note"]]
        earlier = self._first("SELECT line FROM rows WHERE key = ? ORDER BY rowid", key)
        if earlier and row["status"] != "empty":
            row["status"], notes = "duplicate", [f"This repeats line {earlier}.", *notes]
        if label.strip():
            row["label"] = label
            if (truth := self.auditor.class_of(label)) is None:
                classes = ", ".join(self.settings["classes"][:10])
                notes.append(
                    f"The label is none of the target's classes ({classes}) or their numbers."
                )
            elif "prediction" in row:
                row["correct"] = truth == row["prediction"]
        row["note"] = " ".join(filter(None, notes))
        values = key, entry.line, row.get("flip_budget", math.inf), json.dumps(row)
        self._db.execute("INSERT INTO rows VALUES (?, ?, ?, ?)", values)
        return row

    def rows(self, fragile_first: bool = False) -> Iterator[Finding]:
        """The rows so far, in the order of the input or of their flip budgets."""
        order = "Z, rowid" if fragile_first else "rowid"
        return (
            json.loads(row) for (row,) in self._db.execute(f"SELECT row FROM rows ORDER BY {order}")
        )

    def _first(self, query: str, key: str) -> str | None:
        return next(self._db.execute(f"{query} LIMIT 1", (key,)), [None])[0]


def _encodable(text: str) -> str:
    """JSON can hold half of a surrogate pair, which no tokenizer or file accepts."""
    return text.encode(errors="replace").decode()
