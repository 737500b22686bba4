"""Audit a classifier: which texts a harmless rewording flips, and which others are fragile."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from advgeom.defaults import CHARTS, JUDGE, LANGUAGE_MODEL, PROXY, QUERIES, TARGET
from advgeom.tools.audit.rows import (
    COLUMNS,
    check_numbering,
    check_single_texts,
    table_rows,
    task_of,
)
from advgeom.tools.readers.texts import (
    Entry,
    collapse,
    entries_of,
    paraphrase_table,
    paraphrases_of,
    text_table,
)
from advgeom.workers import Workers

if TYPE_CHECKING:
    from advgeom.text import Meaning, Paraphraser, Proxy
    from advgeom.text.pretrained import Classifier, Embedder
    from advgeom.tools.audit.synonyms import Synonyms

Clouds = Mapping[str, Sequence[str]] | Sequence[Sequence[str]]
Paraphrases = str | Path | Clouds


def audit(
    texts: Iterable[str] | Path,
    target: Any = TARGET,
    proxy: "Embedder | Proxy" = PROXY,
    paraphrases: Paraphrases | None = None,
    screen: bool = False,
    *,
    labels: Iterable[str | int] | None = None,
    judge: "Classifier | Meaning" = JUDGE,
    budget: float | None = None,
    queries: int = QUERIES,
    device: str = "cpu",
    jobs: int = 1,
    scheduler: str | None = None,
    column: str | int | None = None,
    label_column: str | int | None = None,
    encoding: str | None = None,
    without: Collection[str] = (),
    language_model: "str | Path | Synonyms" = LANGUAGE_MODEL,
    paraphraser: "str | Path | Paraphraser | None" = None,
    multi_label: bool = False,
    chart: str = CHARTS[0],
) -> pd.DataFrame:
    """Search each text for a rewording that flips the classifier, and measure its flip budget.

    The table has one row for each text, in order, and the columns of ``advgeom audit``. For a
    multi-label target, it has one for each text and label. Its ``attrs["read"]`` says what was
    read from any file.

    Args:
        texts: English texts, or the ``Path`` of a file of them. One that is blank, repeated,
            foreign or too long gets a row too.
        target: A Hugging Face sequence classifier: a Hub name, a folder, a loaded model, a
            pipeline, or the pair (model, tokenizer). Or a scikit-learn model, or any function or
            torch module from a list of texts to probabilities, which have no margin and no flip
            budget. Every prediction comes from calling this object, which is left as it is.
        proxy: A sentence-transformers model: a Hub name, a folder or a loaded model.
        paraphrases: More candidates for witnesses: a file, a mapping from a text to its
            paraphrases, or one list for each text.
        screen: Compute flip budgets alone, and search for no witness.
        labels: Each text's true class, by name or by the target's number for it.
        judge: The entailment model of the meaning check, in any of the target's forms.
        budget: The largest proxy distance that a witness may have. By default an edit may have
            any, and a whole paraphrase 0.4.
        queries: How many combinations of a text's edits the target may be shown, after it has
            seen each edit alone. With 0, it is shown no edit.
        device: Where to run the models. A loaded target, a ``Proxy`` or a ``Meaning`` is not moved.
        jobs: The number of processes that share the texts.
        scheduler: The address of a Dask scheduler, whose workers share them instead.
        column: The file's column of texts, by name or by its position from 1.
        label_column: Its column of labels, likewise.
        encoding: The encoding of the files, if it is not to be detected.
        without: The kinds of rewording to switch off, such as ``["opener", "synonym"]``.
        language_model: The masked language model that decides whether a synonym fits its place.
        paraphraser: A local model that writes more paraphrases, such as "google/flan-t5-base".
        multi_label: Whether a text can have several labels, if the target does not say so itself.
        chart: "soft-tokens" adds the flip budget in that chart of the paper's.
    """
    read: list[str] = []
    source = None
    if isinstance(texts, Path):
        source = text_table(texts, column, label_column, encoding)
        entries = list(entries_of(source))
        read += source.description
    elif column is not None or label_column is not None:
        raise ValueError("column and label_column need texts to be the Path of a file")
    else:
        entries = [Entry(line, text, "") for line, text in enumerate(_strings("texts", texts), 1)]
    if not entries:
        raise ValueError("texts is empty")
    if labels is not None:
        entries = _labelled(entries, labels)
    if isinstance(paraphrases, str | Path):
        file = paraphrase_table(paraphrases, column, encoding)
        paraphrases = paraphrases_of(file)
        read += file.description
    clouds = _by_text(paraphrases, [entry.text for entry in entries])
    workers = Workers(jobs, scheduler)

    from advgeom.tools.audit.auditor import Auditor  # loads torch, so the checks come first

    auditor = Auditor(
        target,
        proxy,
        None if screen else judge,
        budget,
        queries,
        device,
        without=_strings("without", without),
        language_model=language_model,
        paraphraser=paraphraser,
        multi_label=multi_label,
        chart=chart,
    )
    check_single_texts(source, auditor.model)
    check_numbering(entries, auditor.model)
    for warning in auditor.warnings:
        warnings.warn(warning, stacklevel=2)
    distinct = dict.fromkeys(task_of(entry, clouds) for entry in entries)
    findings = {task: rows for task, (rows, _) in workers.map(auditor.examine, distinct)}
    classes = auditor.model.labels
    by_text = list(table_rows(entries, lambda entry: findings[task_of(entry, clouds)], classes))
    table = pd.DataFrame([row for rows in by_text for row in rows], columns=list(COLUMNS))
    table = table.astype(COLUMNS)
    table.attrs["read"] = read
    if isinstance(texts, pd.Series):
        return table.set_axis(texts.index.repeat(list(map(len, by_text))))
    return table


def _labelled(entries: list[Entry], labels: Iterable[str | int]) -> list[Entry]:
    names = _strings("labels", labels, numbers=True)
    if len(names) != len(entries):
        raise ValueError(f"labels has {len(names)} entries for {len(entries)} texts")
    return [entry._replace(label=name) for entry, name in zip(entries, names, strict=True)]


def _strings(name: str, values: Any, numbers: bool = False) -> list[str]:
    if isinstance(values, str | Mapping | pd.DataFrame) or not isinstance(values, Iterable):
        raise ValueError(f"{name} must be a list, not a {type(values).__name__}")
    strings = []
    for value in values:
        missing = pd.isna(value) is True
        if not (missing or isinstance(value, str) or (numbers and pd.api.types.is_number(value))):
            raise ValueError(f"{name} must hold strings, not a {type(value).__name__}")
        strings.append("" if missing else str(value))
    return strings


def _by_text(paraphrases: Clouds | None, texts: list[str]) -> dict[str, list[str]]:
    if paraphrases is None:
        return {}
    if isinstance(paraphrases, Mapping):
        found = _merged(paraphrases.items())
    elif len(paraphrases) == len(texts):
        found = _merged(zip(texts, paraphrases, strict=True))
    else:
        raise ValueError(f"paraphrases has {len(paraphrases)} lists for {len(texts)} texts")
    if found and found.keys().isdisjoint(map(collapse, texts)):
        raise ValueError("paraphrases belong to none of the texts")
    return found


def _merged(clouds: Iterable[tuple[str, Sequence[str]]]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for text, cloud in clouds:
        found.setdefault(collapse(text), []).extend(_strings("a text's paraphrases", cloud))
    return found
