"""The same quantities, written another way."""

import re
from collections.abc import Iterator
from functools import partial

from advgeom.text.rewordings.edits import Edit, Rule, by_rules

WORDS = "two three four five six seven eight nine ten eleven twelve".split()
SMALL = {str(number): word for number, word in enumerate(WORDS, 2)}
COUNTED = r"(?:years|months|weeks|days|hours|minutes|times|people|employees|countries|stars)\b"
ORDINALS = ("first", "second", "third", "fourth")
QUARTERS = {f"q{number}": f"the {word} quarter of" for number, word in enumerate(ORDINALS, 1)}
PER_CENT = {"%": r" ?%", "percent": r" percent\b", "per cent": r" per cent\b", "pct": r" pct\b"}
SCALES = {"mn": "million", "mln": "million", "bn": "billion", "bln": "billion"}
SIGNS = "€£$"
NUMBER = r"\d+(?:[.,]\d+)*"
AMOUNT = rf"{NUMBER}(?: (?:million|billion|mn|mln|bn|bln))?"
# An amount that ends its phrase. "A €5 million order" cannot become "a 5 million euros order".
ENDS_PHRASE = r"(?= ?[,.;)](?!\d)| (?:in|from|to|for|of|on|at|by|and|compared|during)\b|$)"
CURRENCIES = [("EUR", "€", "euros"), ("GBP", "£", "pounds sterling"), ("USD", "US$", "US dollars")]


def _number_rules() -> Iterator[Rule]:
    for old, pattern in PER_CENT.items():
        for new in ("%", "percent", "per cent"):
            if new != old:
                written = new if new == "%" else f" {new}"
                yield Rule(f"{old} → {new}", rf"(?<=\d){pattern}(?![\w-])", written, pattern)
    short = rf"(?<=\d) ?({'|'.join(SCALES)})\b"
    yield Rule("", short, lambda match: f" {SCALES[match[1]]}")
    # Without a currency before it, "5 m" may be a length.
    money = rf"((?:[{SIGNS}]|\b(?i:EUR|USD|GBP|SEK|NOK|DKK|CHF)) ?\d+(?: ?[.,]\d+)*)"
    yield Rule("m → million", rf"{money} ?m\b", r"\1 million", r"\d ?(?:m|[mb]l?n)\b")
    yield Rule("", r"(?<=\d) ([mb])illion\b", r" \1n", r"[mb]illion\b")
    thousands = r"(?<![\d.,])([3-9]|\d{2,3}),(\d{3})(?![.,]?\d)"
    yield Rule("drop the thousands' commas", thousands, r"\1\2", r"\d,\d{3}")

    inside = r"(?<=[a-z] )(?<!hundred )(?<!thousand )(?<!ty )"  # not the end of a longer number
    for twins in (SMALL, {word: digits for digits, word in SMALL.items()}):
        small = f"(?:{'|'.join(twins)})"
        alike = rf"(?<![\w.,]){small}(?= {COUNTED}|-| (?:to|or|and|from|out of) )"
        yield Rule("", rf"{inside}{small}(?= {COUNTED})", partial(_twin, twins), alike)
    for twins in (QUARTERS, {long: short.upper() for short, long in QUARTERS.items()}):
        quarter = rf"(?<=\b[Ii]n )(?i:{'|'.join(twins)})(?= \d{{4}}\b)"
        yield Rule("", quarter, partial(_twin, twins), r"(?i)\bquarter\b|\bq[1-4]\b")


def _twin(twins: dict[str, str], match: re.Match[str]) -> str:
    return twins[match[0].lower()]


def _currency_rules() -> Iterator[Rule]:
    for code, sign, word in CURRENCIES:
        before = rf"\b(?i:{code}) ?"
        alike = rf"{before}[-+]?\d"
        yield Rule(f"{code} → {sign}", rf"{before}(?=\d)", sign, alike)
        yield Rule(f"{code} → {word}", rf"{before}({AMOUNT}){ENDS_PHRASE}", rf"\1 {word}", alike)
    yield Rule("€ → EUR", r"€ ?(?=\d)", "EUR ", "€")
    yield Rule("£ → GBP", r"£ ?(?=\d)", "GBP ", "£")
    dollars = rf"(?<![\w$])(?<!(?i:US) )\$ ?({AMOUNT}){ENDS_PHRASE}"
    yield Rule("$ → dollars", dollars, r"\1 dollars", r"\$")
    euros = rf"(?<![\d.,-])(?<!\d )({AMOUNT}) euros?\b"
    yield Rule("euros → EUR", euros, r"EUR \1", r"\beuros?\b")


NUMBER_RULES = list(_number_rules())
CURRENCY_RULES = list(_currency_rules())


def number_edits(text: str) -> Iterator[Edit]:
    """Percentages, millions, small numbers and quarters."""
    return by_rules("number", NUMBER_RULES, text)


def currency_edits(text: str) -> Iterator[Edit]:
    """A currency's code, sign or name. "$" is never taken to say which dollar is meant."""
    return by_rules("currency", CURRENCY_RULES, text)
