"""Plausible replacements for single English words, read off the proxy's own token embeddings."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from advgeom import _checks as check
from advgeom.text.encoders import Proxy
from advgeom.text.meaning import NEGATIONS, NUMBER_WORDS

WORD = re.compile(r"(?<![\w'’-])[A-Za-z]{3,}(?![\w'’-])")
OPENING = re.compile(r"(?:^\W*|(?:[a-z]{3}|\d) ?[.!?]\s+)$")  # what precedes a first word
AUXILIARIES = "did does aren couldn didn doesn don hadn hasn haven isn shouldn wasn weren wouldn"
FIXED = ENGLISH_STOP_WORDS | NEGATIONS | {*NUMBER_WORDS, *AUXILIARIES.split()}


class Swap(NamedTuple):
    """Replace the characters from ``start`` to ``end`` with ``word``."""

    start: int
    end: int
    word: str


def reword(text: str, swaps: Iterable[Swap]) -> str:
    """``text`` after swaps that do not overlap."""
    for swap in sorted(swaps, reverse=True):
        text = text[: swap.start] + swap.word + text[swap.end :]
    return text


class Lexicon:
    """Offers, for each content word, the nearest words with the same ending and another stem.

    Nearness in an embedding table finds antonyms as well as synonyms. So a swap is only plausible:
    whether it keeps the meaning is for :class:`Meaning` to say.
    """

    def __init__(self, proxy: Proxy, per_word: int = 4) -> None:
        tokenizer, self.per_word = proxy.tokenizer, check.integer("per_word", per_word)
        spelled = {tokenizer.decode([i]).strip() for i in tokenizer.get_vocab().values()}
        tokens = {
            word: tokenizer.encode(f" {word}", add_special_tokens=False)
            for word in sorted(spelled - FIXED)
            if re.fullmatch("[a-z]{3,}", word)
        }
        self._words = [word for word, ids in tokens.items() if len(ids) == 1]
        self._rows = {word: i for i, word in enumerate(self._words)}
        vectors = proxy.table.weight[[tokens[word][0] for word in self._words]].cpu().numpy()
        self._vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        self._found: dict[str, list[str]] = {}

    def swaps(self, text: str) -> list[Swap]:
        """Every swap on offer. Numbers, negations, function words and names are left alone.

        A name is a word with a capital, unless it opens a sentence or the text is a headline.
        """
        matches, swaps = list(WORD.finditer(text)), []
        headline = not any(m[0].islower() and m[0] not in FIXED for m in matches)
        for match in matches:
            word, start = match[0], match.start()
            opens = word.istitle() and OPENING.search(text, max(start - 20, 0), start)
            if word.lower() in self._rows and (word.islower() or headline or opens):
                case = str.upper if word.isupper() else str.title if word.istitle() else str.lower
                swaps += [Swap(*match.span(), case(w)) for w in self._neighbours(word.lower())]
        return swaps

    def _neighbours(self, word: str) -> list[str]:
        if word not in self._found:
            self._found[word] = self._nearest(word)
        return self._found[word]

    def _nearest(self, word: str) -> list[str]:
        cosines = self._vectors @ self._vectors[self._rows[word]]
        nearest = (self._words[i] for i in np.argsort(-cosines)[: 5 * self.per_word])
        fitting = [w for w in nearest if _ending(w) == _ending(word) and not _same_stem(w, word)]
        return fitting[: self.per_word]


def _ending(word: str) -> str:
    return found[0] if (found := re.search("(ed|ing|ly|(?<![sui])s)$", word)) else ""


def _same_stem(a: str, b: str) -> bool:
    """Whether two words start alike, or differ in one letter as "rose" and "rise" do."""
    stem = max(min(len(a), len(b), 6) - 1, 3)
    return a[:stem] == b[:stem] or (len(a) == len(b) and sum(map(str.__ne__, a, b)) == 1)
