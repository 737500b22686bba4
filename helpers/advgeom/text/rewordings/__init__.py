"""Edits that are meant to keep an English text's meaning, each of a named kind."""

from advgeom.text.rewordings.edits import Edit, edited
from advgeom.text.rewordings.figures import currency_edits, number_edits
from advgeom.text.rewordings.order import opener_edits, order_edits
from advgeom.text.rewordings.orthography import (
    contraction_edits,
    punctuation_edits,
    spelling_edits,
)
from advgeom.text.rewordings.reading import Reading
from advgeom.text.rewordings.synonyms import Synonyms

__all__ = ["Edit", "Synonyms", "edited", "rule_edits"]

WORD_RULES = (spelling_edits, contraction_edits, punctuation_edits, number_edits, currency_edits)
SENTENCE_RULES = (order_edits, opener_edits)


def rule_edits(text: str) -> list[Edit]:
    """The edits that keep the meaning by their construction, and so need no model.

    >>> text = "Sales fell by 5 mn."
    >>> [edited(text, [edit]) for edit in rule_edits(text) if edit.kind != "opener"]
    ['Sales fell by 5 mn', 'Sales fell by 5 million.']
    """
    edits: list[Edit] = []
    # A sentence's new start takes the case of the sentence, and not that of one shouted word.
    for rules, reading in (WORD_RULES, Reading(text)), (SENTENCE_RULES, Reading(text, words=False)):
        for rule in rules:
            edits += reading.written(rule(reading.plain))
    return edits
