"""Which sentences a run takes, with a mock of PhraseBank and of the authors' file."""

import json

import pandas as pd
import pytest
import transformers

from advgeom import cli
from advgeom.data import corpus, sentences
from advgeom.experiments import Record
from advgeom.experiments.paper1 import phrasebank, study
from advgeom.experiments.paper1.study import Study
from advgeom.experiments.registry import PAPER1_RECIPES
from advgeom.text import Proxy, Target

CLASSES = ("positive", "negative", "neutral")
AGREED = {
    "the profit grew .": "positive",
    "the profit fell .": "negative",
    "the bank is a firm .": "neutral",
    "income rose .": "positive",
    "income sank .": "negative",
    "the plant is a factory .": "neutral",
}
DISPUTED = [
    ("a weak year .", "negative"),
    ("a good month .", "positive"),
    ("Income  Sank.", "negative"),  # a copy, in another case and spacing
    ("the market was strong .", "positive"),
    ("the market was strong .", "neutral"),
]
PARAPHRASES = ["revenue grew", "poor margin", "a good month."]


@pytest.fixture(autouse=True)
def bank(monkeypatch, tmp_path, english, ruled):
    """A PhraseBank with one test and one development sentence, and tiny models."""
    files = {"all": [*AGREED.items()], "50": [*DISPUTED, *AGREED.items()]}
    tables = {name: pd.DataFrame(rows, columns=["text", "label"]) for name, rows in files.items()}
    monkeypatch.setattr(phrasebank, "load_phrasebank", tables.get)
    monkeypatch.setattr(phrasebank, "TEST", 1)
    monkeypatch.setattr(phrasebank, "DEVELOPMENT", 1)
    monkeypatch.setattr(study, "Proxy", lambda device: Proxy(english[1]))
    monkeypatch.setattr(study, "Meaning", lambda device: ruled())
    monkeypatch.setattr(study, "gate", lambda text, given, proxy: list(given))
    monkeypatch.setenv("ADVGEOM_CACHE", str(tmp_path))


@pytest.fixture
def finbert(monkeypatch, tmp_path, english):
    """A tiny model with FinBERT's classes, where the recipes look for FinBERT."""
    folder = tmp_path / "finbert"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        english[0], id2label=dict(enumerate(CLASSES))
    )
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(english[0]).save_pretrained(folder)
    monkeypatch.setattr(phrasebank, "FINBERT", str(folder))
    return Target(folder)


def authors_file(folder, texts):
    path = folder / "authors.json"
    path.write_text(json.dumps(dict.fromkeys(texts, PARAPHRASES)))
    return path


def test_one_command_runs_on_all_the_sentences_of_the_authors_file(finbert, tmp_path, capsys):
    labels = AGREED | {"A weak year.": "negative"}
    unlabelled = ["the company is not a bank", "the market was strong ."]
    path = authors_file(tmp_path, [*labels, *unlabelled])
    command = ["reproduce", "paper1", "--scale", "paper", "--paraphrases", str(path)]
    assert cli.main([*command, "--out", str(tmp_path)]) == 0

    record = Record.load(tmp_path / "clouds.zip")
    found = record["sentences"]
    assert list(found.row) == list(range(7))
    assert list(found.label) == list(labels.values())
    assert list(found.prediction) == finbert.predict(labels)
    correct = found.row[found.label == found.prediction]
    assert record["paraphrases"].groupby("row").size().to_dict() == dict.fromkeys(correct, 3)
    for name in PAPER1_RECIPES:
        assert Record.load(tmp_path / f"{name}.zip")["sentences"].equals(found)

    assert record.provenance["target"] == phrasebank.FINBERT
    assert "less 2 that it does not label" in record.provenance["data"]
    printed = capsys.readouterr().err
    assert all(repr(text) in printed for text in unlabelled)


def test_two_spellings_of_a_sentence_are_one_sentence(tmp_path):
    sample = study.paper_sample("paper", authors_file(tmp_path, ["Income rose.", "income rose ."]))
    assert sample.rows.to_dict("index") == {3: {"text": "Income rose.", "label": "positive"}}
    assert sample.paraphrases == {3: tuple(PARAPHRASES * 2)}


def test_a_file_with_none_of_the_sentences_is_refused(tmp_path):
    with pytest.raises(ValueError, match="is in PhraseBank"):
        Study("paper", paraphrases=authors_file(tmp_path, ["the company is not a bank"]))


def test_the_stand_in_learns_no_copy_of_a_sentence_or_of_a_paraphrase(
    finbert, tmp_path, monkeypatch
):
    learnt = set()

    def fine_tune(base, rows, device):
        learnt.update(rows.text)
        return finbert

    monkeypatch.setattr(phrasebank, "fine_tune", fine_tune)
    Study("paper", "stand-in", authors_file(tmp_path, [*AGREED]))
    assert learnt == {"a weak year .", "the market was strong ."}


def test_below_the_papers_scale_a_file_gives_only_the_paraphrases(tmp_path):
    path = authors_file(tmp_path, [sentences()[0].text, *AGREED])
    first, *others = study.paper_sample("quick", path).paraphrases.values()
    assert first == tuple(PARAPHRASES)
    assert others and not any(others)


def test_a_target_with_no_neutral_class_is_shown_no_neutral_sentence(finbert, monkeypatch):
    monkeypatch.setattr(study, "Target", lambda name, device: finbert)
    assert list(Study("paper", corpus=True).rows.text) == [row.text for row in corpus("test")]
    finbert.labels = CLASSES[:2]
    polar = [row.text for row in corpus("development") if row.label != "neutral"]
    assert list(Study("development", corpus=True).rows.text) == polar
