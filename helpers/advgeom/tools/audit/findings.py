"""An audit's own copy of its rows, from which every other file is made without the models.

It is JSON Lines. The first line has the format and the facts of the run, among them the
reviews, and each later line has the rows of one text.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from advgeom.tools.audit.rows import Finding

FORMAT = 2
NEW_IN_FORMAT_2: dict[str, Any] = {  # as they were in every audit of format 1
    "reviews": {},
    "baseline_reviews": {},
    "tables_read": {},
    "probe_predictions": [],
    "classes_from": None,
    "budget_limits_edits": True,
}


def write_findings(path: Path, facts: dict[str, Any], texts: Iterable[list[Finding]]) -> None:
    """Write each text's rows as they come."""
    with path.open("w", encoding="utf-8") as file:
        print(json.dumps(facts | {"format": FORMAT}), file=file)
        for rows in texts:
            print(json.dumps(rows), file=file)


def read_facts(path: Path) -> dict[str, Any]:
    """The facts of the run."""
    facts = next(_lines(path), None)
    if not isinstance(facts, dict) or not isinstance(facts.get("format"), int):
        raise ValueError(f"{path} was not written by an audit")
    if facts["format"] > FORMAT:
        raise ValueError(f"{path} has format {facts['format']}, and needs a newer advgeom")
    return NEW_IN_FORMAT_2 | facts


def read_findings(path: Path) -> Iterator[list[Finding]]:
    """Each text's rows, in order."""
    expected = read_facts(path)["rows"]
    lines = _lines(path)
    next(lines)
    count = 0
    for rows in lines:
        count += 1
        yield rows
    if count != expected:
        raise ValueError(f"{path} is damaged: it has {count} of its {expected} texts")


def _lines(path: Path) -> Iterator[Any]:
    with path.open(encoding="utf-8") as file:
        try:
            yield from map(json.loads, file)
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from error
