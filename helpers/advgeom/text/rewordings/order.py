"""Edits that give a sentence a new start: a date or a clause moved, or an opener added."""

import re
from collections.abc import Iterator

from lemminflect import getAllLemmas
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from advgeom.text.lexicon import Swap
from advgeom.text.rewordings.edits import Edit
from advgeom.text.rewordings.orthography import IN_A_STATEMENT

OPENERS = ("In short", "In brief", "In other words", "Put simply", "To be clear", "For the record")
CONNECTIVES = frozenset(
    """and but or so yet however also still then thus therefore meanwhile moreover furthermore
    nevertheless overall instead besides additionally according well oh yes anyway""".split()
)
ORDINARY = frozenset("net total gross revenue profit turnover demand production".split())
PRONOUNS = frozenset("he she it they its his her their this that there".split())

MONTH = "January|February|March|April|May|June|July|August|September|October|November|December"
PERIOD = r"the (?:first|second|third|fourth|last) (?:quarter|half)"
DATE = (
    rf"(?:[Ii]n|[Dd]uring) (?:(?:{MONTH})(?: ?- ?(?:{MONTH}))?(?: \d{{4}})?|(?:19|20)\d\d"
    rf"|{PERIOD}(?: of \d{{4}})?)"
    r"|[Oo]n (?:Mon|Tues|Wednes|Thurs|Fri)day|[Ll]ast (?:year|month|week)"
)
SUBORDINATE = r"(?i:although|though|because|if|unless|despite|according to) [^,.;:]+?"
CLAUSE = r"\w(?:[^,.;:!?()\"`]|[.,]\d)*?"  # with no mark, but for those inside a number
END = r"(?P<end> ?\.)$"
# A date that moves past one of these might come to belong to another part of the sentence.
SECOND_PART = re.compile(
    rf"\b(?:and|but|or|that|which|who|while|when|as|after|before|since|until|from|than|compared"
    rf"|against|versus|said|says|expects?|plans?|not|no|{MONTH}|(?:19|20)\d\d|year|quarter|period)\b"
    r"|\bto [a-z]"
)
# A dateline or a headline's label must stay at the start.
LABEL = re.compile(
    r"""
      [^!?\n]{0,60}\)\ ?[-–—:]                    # LONDON, Jan. 5 (Reuters) -
    | (?:[^\sa-z]\S*\ )+[-–—|]                    # HELSINKI Thomson Financial -
    | (?:\S+\ ){0,2}\S+(?:\ [-–—|]|\ ?:\s|[–—])   # Film review:
    | [A-Z]{4}[^a-z]*(?:\(|-[A-Z])                # BRIEF-Nokia
    | \w+\ \d+-[A-Za-z]                           # Update 2-Nokia
    """,
    re.VERBOSE,
)


def order_edits(text: str) -> Iterator[Edit]:
    """A date or a clause moved between the two ends of a text that is one plain sentence."""
    if LABEL.match(text):
        return
    date = _to_the_end(DATE, " ", text) or _to_the_start(DATE, " ", text)
    if date and not SECOND_PART.search(date[0]):
        yield Edit("order", "move the date", date[1])
    comma = _comma(text)
    clause = _to_the_end(SUBORDINATE, comma, text) or _to_the_start(SUBORDINATE, " ?, ", text)
    if clause and clause[0].split()[0].lower() not in PRONOUNS:  # which would lose its noun
        yield Edit("order", "move the clause", clause[1])


def opener_edits(text: str) -> Iterator[Edit]:
    """A few neutral words before a statement that has no opener or connective of its own."""
    first = re.match(r"[A-Za-z]+", text)
    has_opener = re.match(r"(?:[\w']+ ){0,2}[\w']+ ?[,:]", text) or LABEL.match(text)
    is_question = not re.match(IN_A_STATEMENT, text)
    if not first or first[0].lower() in CONNECTIVES or has_opener or is_question:
        return
    initial = _initial_inside(text)
    for opener in OPENERS:
        # After a colon a capital is right, whether or not the word is a name.
        joint = f": {text[0]}" if initial is None else _comma(text) + initial
        start = _as_a_start(opener, text)
        yield Edit("opener", f'open with "{opener.lower()}"', (Swap(0, 1, start + joint),))


def _to_the_end(phrase: str, joint: str, text: str) -> tuple[str, tuple[Swap, ...]] | None:
    """The main clause, and the swaps that put an opening ``phrase`` after it."""
    match = re.match(rf"(?P<phrase>{phrase}) ?, (?P<main>{CLAUSE}){END}", text)
    if not match:
        return None
    main = match["main"]
    moved = match["phrase"][0].lower() + match["phrase"][1:]
    return main, (
        Swap(0, match.start("main") + 1, _as_a_start(main[0], text)),
        Swap(*match.span("end"), joint + moved + match["end"]),
    )


def _to_the_start(phrase: str, joint: str, text: str) -> tuple[str, tuple[Swap, ...]] | None:
    """The main clause, and the swaps that put a closing ``phrase`` before it."""
    match = re.match(rf"(?P<main>{CLAUSE}){joint}(?P<phrase>{phrase}){END}", text)
    if not match or (initial := _initial_inside(text)) is None:
        return None
    return match["main"], (
        Swap(0, 1, _as_a_start(match["phrase"], text) + _comma(text) + initial),
        Swap(match.end("main"), match.end("phrase"), ""),
    )


def _initial_inside(text: str) -> str | None:
    """The text's first letter once other words precede it, or None if it may start a name."""
    first, *rest = re.findall(r"[A-Za-z]+|\S", text)
    word = first.lower()
    if not first.istitle() or first == "I":
        return text[0]
    if word in ENGLISH_STOP_WORDS - {"may", "bill"}:
        return word[0]
    if not getAllLemmas(word):  # no dictionary word, and so a name
        return text[0]
    is_ordinary = word in ORDINARY or word.endswith(("s", "ing", "ed", "ly"))
    return word[0] if is_ordinary and rest and rest[0].islower() else None


def _as_a_start(words: str, text: str) -> str:
    """With a capital, unless the text starts without one."""
    initial = words[0].lower() if text[0].islower() else words[0].upper()
    return initial + words[1:]


def _comma(text: str) -> str:
    """A comma in the text's own style."""
    return " , " if re.search(r"\S [,.](?:\s|$)", text) else ", "
