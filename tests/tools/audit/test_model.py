"""Whatever the user gives, the audit reports the answers of that very object."""

import pickle
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import advgeom
from advgeom.tools.audit.model import load_model

TEXTS = ["the profit grew", "the bank fell", "the market sank", "income rose"]


MORE = [
    "The profit of the bank grew by 5 mn.",
    "The market is not weak in the year.",
    "The plant fell 5% and the firm sank.",
    "The company is not good.",
    "The factory was poor.",
    "The revenue rose.",
]


def probabilities(model, texts, classes=None):
    rows = [answer.probabilities for (answer,) in model.answers(texts)]
    return pd.DataFrame(rows)[list(classes or model.labels)].to_numpy()


def p_of(texts):
    return np.array([1 / (1 + len(text)) for text in texts])


def rows(texts):
    return np.column_stack([1 - p_of(texts), p_of(texts)])


def as_pipeline(texts):
    """In a different order for each text, as a pipeline sorts them by score."""
    listed = [[{"label": "No", "score": a}, {"label": "Yes", "score": b}] for a, b in rows(texts)]
    return [row[:: (-1) ** len(text)] for row, text in zip(listed, texts, strict=True)]


@pytest.mark.parametrize(
    ("function", "classes"),
    [
        (p_of, ("0", "1")),
        (lambda texts: p_of(texts)[:, None], ("0", "1")),
        (rows, ("0", "1")),
        (lambda texts: rows(texts).tolist(), ("0", "1")),
        (lambda texts: torch.tensor(rows(texts), requires_grad=True), ("0", "1")),
        (lambda texts: pd.DataFrame(rows(texts), columns=["No", "Yes"]), ("no", "yes")),
        (lambda texts: [{"No": a, "Yes": b} for a, b in rows(texts)], ("no", "yes")),
        (as_pipeline, ("no", "yes")),
    ],
)
def test_each_form_of_output_gives_the_same_probabilities(function, classes):
    assert probabilities(load_model(function), TEXTS * 40, classes) == pytest.approx(
        rows(TEXTS * 40)
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (7, "gives no probabilities"),
        (make_pipeline(CountVectorizer(), LinearSVC()), "gives no probabilities"),
        (lambda text: text.lower(), "failed on a list of texts: AttributeError"),
        (lambda texts: sys.exit(), "failed on a list of texts: SystemExit"),
        (lambda texts: None, "must give probabilities"),
        (lambda texts: ["positive"] * len(texts), "must give probabilities"),
        (lambda texts: rows(texts)[:1], "gave 1 rows for 8 texts"),
        (lambda texts: np.log(rows(texts)), "apply a softmax"),
        (lambda texts: rows(texts) / 2, "--multi-label"),
        (lambda texts: rows(texts) * np.nan, "a number for every class"),
        (lambda texts: [{"label": len(t) % 2 == 0, "score": 0.9} for t in texts], "top_k=None"),
        (lambda texts: np.random.default_rng().random(len(texts)), "different answers"),
        (lambda texts: [{"a": 0.5, "A": 0.5} for _ in texts], "two classes one name"),
    ],
)
def test_a_model_that_gives_no_probabilities_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        load_model(model)


def test_a_scikit_learn_pipeline_keeps_its_classes():
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(TEXTS, list("UDDU"))
    box = load_model(model)
    assert box.labels == ("d", "u") and not box.multi_label
    assert probabilities(box, TEXTS) == pytest.approx(model.predict_proba(TEXTS))


@pytest.mark.parametrize("wrapper", [OneVsRestClassifier, MultiOutputClassifier])
def test_a_scikit_learn_model_with_several_labels_answers_a_question_for_each(wrapper):
    labels = np.array([[1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1]])
    model = make_pipeline(CountVectorizer(), wrapper(LogisticRegression(C=100))).fit(TEXTS, labels)
    answers = load_model(model).answers(TEXTS)
    has = [[not answer.prediction.startswith("not") for answer in row] for row in answers]
    assert np.array_equal(has, model.predict(TEXTS))


def test_a_transformer_with_several_labels_gives_its_pipelines_probabilities(english, tmp_path):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(english[0])
    model.config.problem_type = "multi_label_classification"
    model.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(english[0]).save_pretrained(tmp_path)
    pipeline = transformers.pipeline("text-classification", str(tmp_path), top_k=None, device="cpu")
    scores = [{item["label"].lower(): item["score"] for item in row} for row in pipeline(TEXTS)]
    for box in (load_model(tmp_path), load_model(pipeline), load_model(english[0], "cpu", True)):
        for answers, expected in zip(box.answers(TEXTS), scores, strict=True):
            found = {
                name: a.probabilities[name] for name, a in zip(box.labels, answers, strict=True)
            }
            assert found == pytest.approx(expected, abs=1e-6)


@pytest.fixture
def audited(english, ruled):
    """Audit a target, and check every answer in the table against ``own``, the user's call."""

    def audited(target, own, texts=MORE):
        table = advgeom.audit(texts, target, english[1], judge=ruled(), without=["synonym"])
        assert list(table.prediction) == own(texts)
        for row in table.dropna(subset="witness").itertuples():
            assert own([row.witness]) == [row.witness_prediction] != [row.prediction]
        return table

    return audited


def top_of(pipeline):
    return lambda texts: [row["label"].lower() for row in pipeline(texts)]


@pytest.fixture
def stock(english):
    return transformers.pipeline("text-classification", str(english[0]), device="cpu")


@pytest.mark.parametrize("gives", ["logits", "probabilities"])
def test_a_wrapper_is_called_and_not_the_model_inside_it(stock, audited, gives):
    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model, self.tokenizer = stock.model, stock.tokenizer

        def forward(self, texts):
            inputs = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
            logits = -self.model(**inputs).logits
            logits[:, 0] += torch.tensor([99.0 if "million" in text else -99.0 for text in texts])
            return logits if gives == "logits" else logits.softmax(dim=1)

    wrapper = Wrapper()
    table = audited(wrapper, lambda texts: [str(i) for i in wrapper(texts).argmax(dim=1).tolist()])
    assert "million" in table.witness[0] and table.flip_budget.isna().all()


def test_a_subclass_of_a_pipeline_keeps_its_own_rule(stock, audited):
    class Contrary(transformers.TextClassificationPipeline):
        def postprocess(self, model_outputs, **options):
            p = model_outputs["logits"][0].softmax(dim=0)
            return {"label": f"LABEL_{p.argmin()}", "score": p.min().item()}

    contrary = Contrary(model=stock.model, tokenizer=stock.tokenizer, device="cpu")
    table = audited(contrary, top_of(contrary))
    assert list(table.probability) == pytest.approx([row["score"] for row in contrary(MORE)])
    assert set(table.status) == {"no gradient"} and table.margin.isna().all()


@pytest.mark.parametrize(
    ("settings", "has_a_margin"),
    [
        ({}, True),
        ({"function_to_apply": "sigmoid"}, False),
        ({"truncation": True, "max_length": 4}, False),
    ],
)
def test_a_pipeline_keeps_its_settings(english, audited, settings, has_a_margin):
    own = transformers.pipeline("text-classification", str(english[0]), device="cpu", **settings)
    table = audited(own, top_of(own))
    assert list(table.probability) == pytest.approx([row["score"] for row in own(MORE)])
    assert list(table.margin.notna()) == [has_a_margin] * len(MORE)


def test_a_pipeline_that_cannot_read_a_long_text_is_told_to_cut_it(stock, audited):
    def own(texts):
        return [row["label"].lower() for row in stock(texts, truncation=True)]

    assert audited(stock, own, ["The bank was weak. " * 9]).status[0] == "too long"


@pytest.fixture
def entailing(english):
    names = dict(enumerate(["contradiction", "neutral", "entailment"]))
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        english[0], id2label=names, label2id={name: i for i, name in names.items()}
    )
    return model, transformers.AutoTokenizer.from_pretrained(english[0])


def test_a_zero_shot_pipeline_answers_with_its_candidates(entailing, audited):
    model, tokenizer = entailing
    own = transformers.pipeline(
        "zero-shot-classification",
        model=model,
        tokenizer=tokenizer,
        device="cpu",
        candidate_labels=["good", "poor"],
        hypothesis_template="{}",
    )
    audited(own, lambda texts: [row["labels"][0] for row in own(texts)])


def test_a_model_of_pairs_is_not_shown_half_of_each(entailing, english, tmp_path):
    (path := tmp_path / "a.csv").write_text("text,other\nthe bank grew,the bank fell\n")
    with pytest.raises(ValueError, match="pairs are not supported"):
        advgeom.audit(path, entailing, english[1], screen=True)


def test_a_threshold_decides_as_it_does_in_predict(audited):
    inner = make_pipeline(CountVectorizer(), LogisticRegression())
    model = FixedThresholdClassifier(inner, threshold=0.9).fit(MORE, list("uuddud"))
    assert list(model.predict(MORE)) != list(model.classes_[model.predict_proba(MORE).argmax(1)])
    audited(model, lambda texts: list(model.predict(texts)))


def test_a_model_that_gives_nan_for_a_rewording_is_refused(stock):
    model = load_model((stock.model, stock.tokenizer))
    word = stock.tokenizer.convert_tokens_to_ids("month")
    stock.model.get_input_embeddings().weight.data[word] = torch.nan
    with pytest.raises(ValueError, match="gave NaN"):
        model.answers(["the bank", "the month"])


@pytest.mark.parametrize(
    ("file", "cause"), [("adapter_config.json", "merge_and_unload"), ("model_head.pkl", "SetFit")]
)
def test_a_folder_with_its_head_elsewhere_is_refused_for_that_cause(save_tiny, file, cause):
    folder = save_tiny(head="Model")
    (folder / file).write_text("{}")
    with pytest.raises(ValueError, match=cause):
        load_model(folder)


def test_a_model_that_cannot_be_sent_to_a_worker_is_imported_there_and_checked(monkeypatch):
    class Service:
        lock = threading.Lock()
        p = 0.2

        def __call__(self, texts):
            return [self.p] * len(texts)

    with pytest.raises(ValueError, match="name it as module:name"):
        pickle.dumps(load_model(Service()))
    monkeypatch.setattr(advgeom, "service", Service(), raising=False)
    sent = pickle.dumps(load_model("advgeom:service"))
    assert pickle.loads(sent).answers(["a"])[0][0].probability == 0.8
    Service.p = 0.3
    with pytest.raises(ValueError, match="other answers in another process"):
        pickle.loads(sent)


def test_a_long_review_gets_the_models_answer_for_all_of_it(real, ruled):
    texts = list(pd.read_csv(Path(__file__).parent / "samples/long_reviews.csv").text[:2])
    target, proxy = real
    table = advgeom.audit(texts, target, proxy, judge=ruled(), queries=1, without=["synonym"])
    own = transformers.pipeline(
        "text-classification", model=target.model, tokenizer=target.tokenizer
    )
    assert not any(map(proxy.reads, texts))
    assert list(table.probability) == pytest.approx([row["score"] for row in own(texts)])
    assert list(table.prediction) == top_of(own)(texts) != top_of(own)([t[:900] for t in texts])
    assert table.kinds_tried.str.contains("punctuation").all()
