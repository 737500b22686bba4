"""Does a rewording say what the original said? A small proxy distance does not settle that."""

import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, Literal

import torch

from advgeom import _checks as check
from advgeom._torch import loading, one_line
from advgeom.defaults import ENTAILMENT, JUDGE
from advgeom.text.pretrained import (
    Classifier,
    check_task,
    class_names,
    load_classifier,
    model_key,
    name_of,
    probe_texts,
    run,
    token_limit,
)

NEGATIONS = frozenset("no not never none nobody nothing nowhere neither nor without cannot".split())
_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen twenty""".split()
_TENS = "thirty forty fifty sixty seventy eighty ninety hundred".split()
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth".split()
_SCALES = {"thousand": 10**3, "trillion": 10**12}
_SCALES |= dict.fromkeys(("million", "millions", "mn", "mln", "m"), 10**6)
_SCALES |= dict.fromkeys(("billion", "billions", "bn", "bln"), 10**9)
NUMBER_WORDS = (
    {word: i for i, word in enumerate(_SMALL)}
    | {word: 10 * i for i, word in enumerate(_TENS, 3)}
    | {word: i for i, word in enumerate(_ORDINALS, 1)}
    | _SCALES
)

Verdict = Literal["kept", "numbers differ", "negations differ", "not entailed", "too long to judge"]


def numbers(text: str) -> set[Decimal]:
    """Return the quantities in a text, in digits or in words. "6.2mn" gives 6.2 and 1,000,000."""
    text = re.sub(r"['’]m\b", "", text.lower())  # "I'm" is no million
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)  # thousands separators
    in_digits = re.findall(r"\d+(?:\.\d+)?", text)
    in_words = [NUMBER_WORDS[word] for word in re.findall("[a-z]+", text) if word in NUMBER_WORDS]
    return {Decimal(number) for number in in_digits + in_words}


def negations(text: str) -> int:
    """Return how many negating words a text has."""
    words = re.findall("[a-z]+", re.sub(r"n ?['’]t\b", " not", text.lower()))
    return sum(word in NEGATIONS for word in words)


class Meaning:
    """The meaning check: the same numbers, as many negations, and entailment both ways.

    Args:
        model: A natural-language-inference model with a label "entailment", in any of the forms
            that :class:`Target` takes.
        device: Where to run it.
        least: The probability of entailment to ask for. At a half, the default judge accepts
            "paid" for "free". At 0.95 it still accepts nearly every faithful paraphrase.
    """

    def __init__(
        self, model: Classifier = JUDGE, device: str = "cpu", least: float = ENTAILMENT
    ) -> None:
        self.name = name_of(model)
        self.least = check.probability("least", least)
        self.tokenizer, self.model = load_classifier(model, device)
        with loading(self.name):
            check_task(self.model.config)
            labels = class_names(self.model.config)
            if "entailment" not in labels:
                raise ValueError("it cannot judge meaning: it has no label 'entailment'")
            self._entailment = labels.index("entailment")
            self._try_a_pair()

    def _try_a_pair(self) -> None:
        """Refuse a model that reads one text but fails on a pair of them."""
        word, _ = probe_texts(self.tokenizer)
        try:
            next(self.entailments(word, word))
        except (IndexError, RuntimeError) as error:
            raise ValueError(f"it cannot read a pair of texts ({one_line(error)})") from error

    def cache_key(self) -> list[Any]:
        """Return what a stored verdict depends on."""
        return [model_key(self.model, self.tokenizer), self.least]

    def verdict(
        self, text: str, rewording: str, entailments: Iterable[float] | None = None
    ) -> Verdict:
        """Return the first test that the rewording fails, or "kept".

        Pass the :meth:`entailments` if you have them, and the model is not run again.
        """
        if numbers(text) != numbers(rewording):
            return "numbers differ"
        if negations(text) != negations(rewording):
            return "negations differ"
        if entailments is None:
            entailments = self.entailments(text, rewording)
        for probability in entailments:
            if math.isnan(probability):
                return "too long to judge"
            if probability < self.least:
                return "not entailed"
        return "kept"

    def entailments(self, text: str, rewording: str) -> Iterator[float]:
        """Return the probability that the text entails the rewording, and then the reverse.

        Each is computed when it is asked for. It is NaN if the pair is too long for the model.
        """
        for premise, hypothesis in ((text, rewording), (rewording, text)):
            pair = self.tokenizer(premise, hypothesis, return_tensors="pt", verbose=False)
            if pair["input_ids"].shape[1] > token_limit(self.tokenizer, self.model):
                yield math.nan
                continue
            with torch.no_grad():
                logits = run(self.model, pair).logits[0]
            yield float(logits.softmax(dim=0)[self._entailment])
