"""Which sentences a run of paper 1 takes, and where their paraphrases come from."""

import sys
from collections import defaultdict
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from advgeom.data import Sentence, corpus, sentences
from advgeom.defaults import PARAPHRASER
from advgeom.experiments.paper1 import phrasebank
from advgeom.tools.readers.texts import collapse, read_paraphrases

Scale = Literal["quick", "development", "paper"]
QUICK_STRIDE = 8  # the quick scale takes every eighth built-in sentence,
QUICK_CORPUS = 6  # or this many of the corpus's, of which the SST-2 model gets half right


class Sample(NamedTuple):
    """Labelled sentences, and their paraphrases unless those are to be generated."""

    rows: pd.DataFrame
    """The columns text and label, indexed by each sentence's place in its data set."""
    description: str
    paraphrases: dict[int, tuple[str, ...]] | None = None
    """By row, as they were written, and so before the gate."""
    paraphrase_source: str = PARAPHRASER

    def texts(self) -> list[str]:
        """Every sentence and every given paraphrase."""
        clouds = (self.paraphrases or {}).values()
        return [*self.rows.text, *(text for cloud in clouds for text in cloud)]


def of_the_paper(scale: Scale, paraphrases: str | Path | None = None) -> Sample:
    """PhraseBank's sentences, or at the quick scale a few built-in ones.

    At the paper's scale, a file of ``paraphrases`` chooses the sentences too.
    """
    if scale == "paper" and paraphrases is not None:
        return _of_file(Path(paraphrases))
    if scale == "quick":
        sample = _built_in(dict(list(enumerate(sentences()))[::QUICK_STRIDE]), "built-in sentences")
    else:
        rows = phrasebank.split()["test" if scale == "paper" else scale]
        sample = Sample(rows, "Financial PhraseBank, all-agreement")
    if paraphrases is None:
        return sample
    given = read_paraphrases(paraphrases)
    return sample._replace(
        paraphrases={
            row: tuple(given.get(collapse(text), ())) for row, text in sample.rows.text.items()
        },
        paraphrase_source=f"the file {Path(paraphrases).name}",
    )


def of_the_corpus(scale: Scale) -> Sample:
    """The corpus's test sentences at the paper's scale, and otherwise its development ones."""
    split: Literal["development", "test"] = "test" if scale == "paper" else "development"
    rows = dict(enumerate(corpus(split)))
    if scale == "quick":  # whose target has no neutral class
        polar = [row for row, sentence in rows.items() if sentence.label != "neutral"]
        rows = {row: rows[row] for row in polar[:QUICK_CORPUS]}
    return _built_in(rows, f"the corpus's {split} sentences")


def _built_in(rows: dict[int, Sentence], name: str) -> Sample:
    table = pd.DataFrame(map(vars, rows.values()), index=list(rows))
    return Sample(
        rows=table[["text", "label"]],
        description=f"{name}, model-written and model-labelled",
        paraphrases=table.paraphrases.to_dict(),
        paraphrase_source="built-in, model-written",
    )


def _of_file(path: Path) -> Sample:
    """A file's sentences, labelled from PhraseBank. Any that it does not label are left out."""
    labelled = phrasebank.labelled()
    rows: dict[int, dict[str, str]] = {}
    clouds: dict[int, tuple[str, ...]] = defaultdict(tuple)
    unlabelled = []
    for text, paraphrases in read_paraphrases(path).items():
        if (key := phrasebank.key(text)) not in labelled.index:
            unlabelled.append(text)
            continue
        row = int(labelled.row[key])
        rows.setdefault(row, {"text": text, "label": labelled.label[key]})
        clouds[row] += tuple(paraphrases)
    if not rows:
        raise ValueError(f"no sentence of {path} is in PhraseBank, so none has a label")

    description = f"the sentences of the file {path.name}, labelled from Financial PhraseBank"
    if unlabelled:
        description += f", less {len(unlabelled)} that it does not label"
    for text in unlabelled:
        print(f"left out, as PhraseBank has no label for it: {text!r}", file=sys.stderr)
    table = pd.DataFrame.from_dict(rows, orient="index")
    return Sample(table, description, dict(clouds), f"the file {path.name}")
