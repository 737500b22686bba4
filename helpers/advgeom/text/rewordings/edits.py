"""An edit, and the rules from which most edits are made."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from advgeom.text.lexicon import Swap, reword


class Edit(NamedTuple):
    """One change that a writer could make, such as "million" for every "mn"."""

    kind: str
    name: str
    swaps: tuple[Swap, ...]
    """Each replaces at least one character."""

    def overlaps(self, other: "Edit") -> bool:
        """Whether both replace some character, so that only one of them can be made."""
        return any(a.start < b.end and b.start < a.end for a in self.swaps for b in other.swaps)


def edited(text: str, edits: Iterable[Edit]) -> str:
    """``text`` after edits that do not overlap."""
    return reword(text, [swap for edit in edits for swap in edit.swaps])


class Rule(NamedTuple):
    """Replace every match of a pattern, as ``re.sub`` would."""

    name: str
    """If this is empty, the edit is named after what it replaces."""
    pattern: str
    replacement: str | Callable[[re.Match[str]], str]
    alike: str = ""
    """A pattern for all that must be written alike. The rule replaces each of them, or none."""


def by_rules(kind: str, rules: Iterable[Rule], text: str) -> Iterator[Edit]:
    """An edit for each rule that matches."""
    for name, pattern, replacement, alike in rules:
        swaps = []
        for match in re.finditer(pattern, text):
            new = match.expand(replacement) if isinstance(replacement, str) else replacement(match)
            swaps.append(Swap(match.start(), match.end(), new))
        if swaps and len(swaps) >= len(re.findall(alike or pattern, text)):
            changes = (f"{text[start:end].strip()} → {new.strip()}" for start, end, new in swaps)
            yield Edit(kind, name or ", ".join(dict.fromkeys(changes)), tuple(swaps))
