"""The same words, written another way: spellings, contractions and punctuation.

Some data sets put a space before each mark and inside each contraction, as in "it does n't .".
The patterns read that style too.
"""

import re
from collections.abc import Iterator

from advgeom.data.words import word_list
from advgeom.text.rewordings.edits import Edit, Rule, by_rules

WORD = r"(?<![\w-])[a-z]+(?:-[a-z]+)*(?![\w-])"

VERBS = "is|are|was|were|do|does|did|has|have|had|would|should|could"
SUBJECTS = "I|i|you|he|she|it|we|they|there|that|this|the"
NOT = rf" ?n['’]t\b(?! (?:{SUBJECTS})\b)"  # "isn't it" cannot become "is not it"
# Before any other word, "'s" may stand for "has", as in "it's left".
AFTER_IS = (
    r"(?:(?:\w+ly|not|never|just|also|all|still) )*(?:an?|the|no|so|too|very|as|like|about|in|one"
    r"|more|worth|hard|easy|good|bad|great|dull|fun|what|why|how|\w+(?:ing|ful|ous|ive|ble|less))\b"
)
CLAUSE_START = r"(?:^|(?<=[,.;:!?] )|(?<=[\n>])|(?<=\bbut )|(?<=\band ))"
A_WORD_FOLLOWS = r"(?= (?!and\b|but\b|or\b)\w)"  # "so it is" cannot become "so it's"
PRONOUN = r"(?:[Ii]|it|they|he|she|we|there)[ '’]"
IN_A_STATEMENT = r"(?!(?:[^.!?\n]|\.\S){0,400}\?(?!\w))"

CONTRACTIONS = [
    Rule("n't → not", rf"\b((?i:{VERBS})){NOT}", r"\1 not"),
    Rule("can't → cannot", rf"\b([Cc])a{NOT}", r"\1annot"),
    Rule("won't → will not", rf"\b([Ww])o{NOT}", r"\1ill not"),
    Rule("'s → is", rf"\b((?i:it|that|there|he|she)) ?['’]s(?= {AFTER_IS})", r"\1 is"),
    Rule("'re → are", r"\b((?i:you|we|they)) ?['’]re\b", r"\1 are"),
    Rule("'ve → have", r"\b((?i:i|you|we|they)) ?['’]ve\b", r"\1 have"),
    Rule("'ll → will", r"\b((?i:i|you|he|she|it|we|they)) ?['’]ll\b", r"\1 will"),
    Rule("'m → am", r"\b([Ii]) ?['’]m\b", r"\1 am"),
    Rule(
        "not → n't",
        rf"\b({VERBS}) not(?! only\b| to\b)(?= \w)",
        r"\1n't",
    ),
    Rule("'s not → isn't", rf"\b([Ii]t|[Tt]hat) ?['’]s not(?= {AFTER_IS})", r"\1 isn't"),
    Rule("cannot → can't", r"\bcan ?not(?! only\b)(?= \w)", "can't"),
    Rule("will not → won't", r"\bwill not(?! only\b)(?= \w)", "won't"),
    Rule("is → 's", rf"{CLAUSE_START}([Ii]t|[Tt]hat|[Tt]here) is{A_WORD_FOLLOWS}", r"\1's"),
    Rule("am → 'm", rf"{CLAUSE_START}([Ii]) am{A_WORD_FOLLOWS}", r"\1'm"),
    Rule("will → 'll", rf"\b([Ii]|[Yy]ou|[Ww]e|[Tt]hey) will(?! not\b){A_WORD_FOLLOWS}", r"\1'll"),
    Rule("are → 're", rf"{CLAUSE_START}([Yy]ou|[Ww]e|[Tt]hey) are{A_WORD_FOLLOWS}", r"\1're"),
]

PUNCTUATION = [
    Rule("drop the last full stop", r"(?<=[\w%)]) ?\.$", ""),
    Rule("add a full stop", r"\b(\w*[a-z])$", r"\1."),
    Rule("close up the punctuation", r"(?<=\w) ([,;:!?.](?=\s|$)|['’]s\b|n['’]t\b)", r"\1"),
    Rule("-- → —", r"(?<!-)--(?!-)", "—"),
    Rule("— → --", "—", "--"),
    Rule("-- → -", r"(?<=[a-z] )--(?= [a-z])", "-", "--"),
    Rule("; → —", rf"(?<=[a-z]) ?;(?= {PRONOUN})", " —"),
    Rule("... but → , but", r"(?<=[a-z]) ?\.\.\. ?(?=but )", ", "),
    Rule("... → …", r"(?<!\.)\.\.\.(?!\.)", "…"),
    Rule("' → ’", r"(?<=[a-zA-Z ])'(?=(?:s|t|re|ve|ll|d|m)\b)", "’"),
    Rule("’ → '", r"’(?=(?:s|t|re|ve|ll|d|m)\b)", "'"),
    Rule("`` '' → \" \"", r"`` ?([^`]*?) ?''", r'"\1"'),
    Rule('" " → “ ”', r'(?<!\S)"(\w[^"]*)"', r"“\1”"),
    Rule("& → and", r"(\b[a-z]+) & (?=[a-z])", r"\1 and "),
    Rule("drop the comma before and", rf"(?<=[a-z]) ?,(?= and {PRONOUN})", ""),
    Rule("drop the comma before but", r"(?<=\w) ?,(?= but )", ""),
    Rule(
        "add a comma before but",
        rf"(?<=\w)(?<!nothing)(?<!anything)(?<!all)(?<!help) but(?= {PRONOUN})",
        ", but",
    ),
]


def spelling_edits(text: str) -> Iterator[Edit]:
    """British for American, and the reverse. A word with a capital may be a name, and stays."""
    others = word_list("spellings")
    rules = [
        Rule(f"{word} → {other}", rf"(?<![\w-]){word}(?![\w-])", other)
        for word in dict.fromkeys(re.findall(WORD, text))
        for other in others.get(word, ())
    ]
    return by_rules("spelling", rules, text)


def contraction_edits(text: str) -> Iterator[Edit]:
    """Contractions made or spelt out. In a question that can upset the order of the words."""
    rules = [rule._replace(pattern=rule.pattern + IN_A_STATEMENT) for rule in CONTRACTIONS]
    return by_rules("contraction", rules, text)


def punctuation_edits(text: str) -> Iterator[Edit]:
    """Marks that are a matter of style."""
    return by_rules("punctuation", PUNCTUATION, text)
