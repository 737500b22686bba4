"""Lists of English words that ship in the package, from which rewordings are made."""

from functools import cache
from typing import Literal

from advgeom.data.builtin import SAMPLES

WordList = Literal[
    "adjectives",
    "adverbs",
    "nouns",
    "verbs",
    "trends",
    "function_words",
    "phrases",
    "spellings",
    "antonyms",
]


@cache
def word_list(name: WordList) -> dict[str, tuple[str, ...]]:
    """Each headword, with the words that the list gives for it.

    All but "spellings" and "antonyms" form a thesaurus. "trends" has the verbs for a quantity that
    rises or falls, with the plainest synonym first. The thesaurus and spellings are model-written.
    "antonyms" has each pair of single words that WordNet 3.0 opposes, in alphabetical order.
    """
    lines = (SAMPLES / "words" / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    entries = (line.split(": ") for line in lines)
    return {headword: tuple(words.split(", ")) for headword, words in entries}
