import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import scipy.linalg

from advgeom.data import sentences
from advgeom.experiments import Record, load_record, reproduce
from advgeom.experiments.paper1 import analysis, phrasebank, recipes
from advgeom.experiments.paper1.study import STAND_IN, Study
from advgeom.text import Target
from advgeom.theory.search import finite_displacement


@pytest.fixture(scope="module")
def study(ruled):
    found = Study("quick")
    found.rows, found.meaning = found.rows[:1], ruled()
    return found


def test_a_clouds_record_matches_a_direct_computation(study):
    record = Record(recipes.clouds(study), {})
    (text,), found = study.rows.text, record["paraphrases"]
    w, b = study.target.readout("positive", "negative")
    own = sentences()[0].paraphrases
    P = study.proxy.embed([text, *own])
    distances = np.linalg.norm(P[1:] - P[0], axis=1)
    texts = [own[abs(distances - d).argmin()] for d in found.distance]
    assert list(found.prediction) == study.target.predict(texts)

    M, P = (model.embed([text, *texts]) for model in (study.target, study.proxy))
    A, B = ((X[1:] - X[0]) @ (X[1:] - X[0]).T for X in (M, P))
    B += 1e-3 * np.trace(B) / len(B) * np.eye(len(B))
    a, (ours,) = (M[1:] - M[0]) @ w, analysis.pencils(record).itertuples()
    assert ours.lambda_star == pytest.approx(scipy.linalg.eigvalsh(A, B)[-1], rel=1e-4)
    assert pytest.approx((w @ M[0] + b) / np.sqrt(a @ np.linalg.solve(B, a)), rel=1e-4) == ours.Z
    assert (record["splits"].q == (len(texts) + 1) // 2).all()


def test_the_first_steps_follow_the_linear_model(study):
    first = recipes.linearisation(study)["steps"].iloc[0]
    assert first.nonlinear == pytest.approx(first.linear, rel=0.02)
    assert 0 < first.distance < first.eta  # the ridge takes a part of the budget
    assert first.linear * first.score < 0


def test_no_held_out_paraphrase_helps_to_build_its_split():
    """A flip in the half that builds Z bounds Z. With one flip, it is in exactly one half."""
    clouds = load_record("clouds")
    lone = clouds["paraphrases"].groupby("row").flip.sum().loc[lambda flips: flips == 1]
    splits = clouds["splits"][clouds["splits"].row.isin(lone.index)]
    assert len(splits) > 100
    assert ((splits.least_lead < 0) != np.isfinite(splits.first_flip)).all()


def test_paraphrases_from_the_authors_json(tmp_path):
    first = sentences()[0]
    (path := tmp_path / "p.json").write_text(json.dumps({first.text: first.paraphrases[:3]}))
    study = Study("quick", paraphrases=path)
    tables = study.each("t", lambda case: {"t": [{"text": t} for t in case.paraphrases]}, True)
    assert len(tables["t"]) > 0 and set(tables["t"].text) <= set(first.paraphrases[:3])
    assert study.provenance()["paraphrases"] == "the file p.json"


@pytest.fixture
def bank(monkeypatch):
    rows = pd.DataFrame({"text": [f"s{i % 450}" for i in range(500)], "label": "positive"})
    monkeypatch.setattr(phrasebank, "load_phrasebank", lambda agreement: rows)


def test_no_sentence_is_in_two_parts(bank):
    parts = [set(part.text) for part in phrasebank.split().values()]
    assert list(map(len, parts)) == [200, 80, 170]
    assert len(set.union(*parts)) == 450


def test_finbert_is_used_where_it_loads_and_else_the_stand_in(bank, tmp_path, monkeypatch, english):
    rows = pd.DataFrame({"text": ["profit grew", "profit fell"], "label": ["positive", "negative"]})
    base = english[1]
    phrasebank.fine_tune(base, rows, folder := tmp_path / "tuned", epochs=60, learning_rate=0.01)
    assert Target(folder).predict(rows.text) == list(rows.label)

    monkeypatch.setattr(phrasebank, "stand_in", lambda device: folder)
    for finbert, name in ((str(folder), str(folder)), ("./not/there", STAND_IN)):
        monkeypatch.setattr(phrasebank, "FINBERT", finbert)
        assert Study("paper").provenance()["target"] == name


def test_bad_arguments(english):
    with pytest.raises(ValueError, match="name must be one of"):
        reproduce("cloud")
    with pytest.raises(ValueError, match="scale must be one of"):
        reproduce("clouds", "huge")
    with pytest.raises(ValueError, match="has no class called 'positive'"):
        reproduce("clouds", target=english[0])


@pytest.fixture
def small():
    paraphrases = pd.DataFrame(
        {
            "row": 7,
            "distance": [0.1, 0.2, 0.3, 0.4, 0.9],
            "score": [1.2, 0.8, -0.2, 0.0, -1.0],
            "flip": [False, True, True, False, True],
            "meaning": ["kept", "not entailed", "kept", "not checked", "kept"],
        }
    )
    pencil = {"row": 7, "q": 5, "ridge": 1e-3, "lambda_star": 160, "sigma": 16, "margin": 1}
    return Record({"paraphrases": paraphrases, "pencils": pd.DataFrame([pencil])}, {})


@pytest.mark.parametrize("K", [1, 2, 4, 5, 9])
def test_finite_search_is_the_mean_over_all_subsets(small, K):
    found = small["paraphrases"]
    subsets = [found.iloc[list(rows)] for rows in combinations(range(5), min(K, 5))]
    for eta in (0.05, 0.3, 0.5, 1):
        wins = [finite_displacement(1, s.score, s.distance, eta) >= 1 for s in subsets]
        assert analysis.finite_search(small, eta, K).loc[7, eta] == pytest.approx(np.mean(wins))


def test_the_coverage_gap_and_the_first_flip(small):
    # The positions are −0.05, 0.05, 0.3, 0.25 and 0.5.
    gaps = analysis.coverage_gap(small, [0.15, 0.2, 0.4, 1]).loc[7]
    assert list(gaps) == pytest.approx([1, 0.15 / 0.2, 0.2 / 0.4, 0.5])
    assert analysis.first_flip(small)[7] == 0.2
    assert analysis.first_flip(small, faithful=True)[7] == 0.3


def test_where_the_curves_part():
    etas = np.geomspace(1e-3, 1, 400)
    saturating = analysis.parting(etas, etas[None], etas[None] / (1 + 10 * etas))
    assert saturating == pytest.approx(0.025, rel=1e-3)
    assert analysis.parting(etas, etas[None], etas[None]) == np.inf
