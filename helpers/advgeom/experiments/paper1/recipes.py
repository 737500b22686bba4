"""The measurements behind section 8. Each recipe returns the tables of one record.

The recipes on the paper's sentences come first, and then those on our corpus, whose paraphrases are
written to keep the meaning.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg

from advgeom._checks import Floats
from advgeom.experiments.paper1.study import Case, Study, Tables
from advgeom.text import (
    Chart,
    Meaning,
    Proxy,
    SoftTokens,
    Target,
    cloud_chart,
)
from advgeom.text.charts import RIDGE, moves
from advgeom.text.paraphrases import gate

RIDGES = (1e-6, 1e-4, 1e-3, 1e-2)  # the paper's range, and one far below it
SIZES = (32, 64, 128)  # the values of q, a soft-token chart's number of directions
STEPS = np.logspace(-4, 0, 13)  # the budgets η at which the linear model is tested
LINEARISATION_TAU = 10  # the paper's, for Experiment 2
SPLITS = 25  # of each cloud, into a half that builds Z and a half that tests it
SMALLEST_CLOUD = 2  # with fewer paraphrases, none could be held out
QUICK_STEPS = 2  # sentences at the quick scale of Experiment 2, which forms the whole of G
NOT_CHECKED = {"meaning": "not checked", "entails": np.nan, "entailed": np.nan}
TAUS = (10, 15, 20, 25, 30)  # the last stands for the limit
TAU_STRIDE = 5  # every fifth sentence is measured at each τ


def soft_tokens(study: Study) -> Tables:
    """Run Experiments 1 and 3 with soft tokens. The smaller charts are parts of the largest."""
    measure = partial(soft_token_pencils, SoftTokens(study.target, study.proxy), SIZES)
    return study.tables(measure, study.cases(), "soft tokens")


def soft_token_pencils(charts: SoftTokens, sizes: tuple[int, ...], case: Case) -> Tables:
    """Return one sentence's pencil at each size of chart and each ridge."""
    chart = charts.chart(case.text, max(sizes), seed=case.row)
    pencils = [
        _describe(_part(chart, np.arange(q)), case, charts.target, ridge)
        for q in sizes
        for ridge in RIDGES
    ]
    return {"pencils": pd.DataFrame(pencils)}


def linearisation(study: Study) -> Tables:
    """Run Experiment 2, which steps along the flip direction through the real softmax."""
    charts = SoftTokens(study.target, study.proxy, LINEARISATION_TAU)
    cases = study.cases()[:QUICK_STEPS] if study.quick else study.cases()
    return study.tables(partial(_steps, charts, min(SIZES)), cases, "linearisation")


def _steps(charts: SoftTokens, q: int, case: Case) -> Tables:
    L = len(charts.target.token_ids(case.text))
    V = len(charts.target.tokenizer)
    draws = np.random.default_rng(case.row).standard_normal((q, L * V))
    G = (scipy.linalg.inv(np.linalg.cholesky(draws @ draws.T)) @ draws).T  # orthonormal columns
    chart = charts.chart_along(case.text, G)
    pencil = chart.pencil()
    u = pencil.flip_direction(chart.z, case.w, case.b)
    in_target, in_proxy = charts.embed_along(case.text, G @ u, [0, *STEPS])
    steps = {
        "eta": STEPS,
        "score": case.w @ chart.z + case.b,
        "linear": [eta * case.w @ chart.J_M @ u for eta in STEPS],
        "nonlinear": [case.w @ move for move in moves(in_target).T],
        "distance": [np.linalg.norm(move) for move in moves(in_proxy).T],
        "beta": np.linalg.svdvals(chart.J_P).min() ** 2 + pencil.nu,
    }
    return {"steps": pd.DataFrame(steps)}


def clouds(study: Study) -> Tables:
    """Run Experiments 1, 3, 4 and 5 in the cloud chart, and Experiment 5 on held-out halves.

    Meaning is checked for every flip, and for each cloud's first paraphrase as a control.
    """
    cases = [case for case in study.paraphrased_cases() if len(case.paraphrases) >= SMALLEST_CLOUD]
    if not cases:
        raise ValueError("no sentence has two paraphrases that pass the gate")
    return study.tables(partial(cloud, study.target, study.proxy, study.meaning), cases, "clouds")


def cloud(target: Target, proxy: Proxy, meaning: Meaning, case: Case) -> Tables:
    """Measure one sentence's pencils, each of its paraphrases, and each split of its cloud."""
    chart = cloud_chart(case.text, case.paraphrases, target, proxy)
    embeddings = chart.z + chart.J_M.T
    logits = embeddings @ target.W.T + target.b
    own = target.labels.index(case.label)
    logit_margins = logits[:, own] - np.delete(logits, own, axis=1).max(axis=1)
    flips = logits.argmax(axis=1) != own
    judgements = pd.DataFrame(
        _judge(meaning, case.text, text) if flips[k] or k == 0 else NOT_CHECKED
        for k, text in enumerate(case.paraphrases)
    )
    paraphrases = pd.DataFrame(
        {
            "distance": np.linalg.norm(chart.J_P, axis=0),
            "score": embeddings @ case.w + case.b,
            "prediction": [target.labels[i] for i in logits.argmax(axis=1)],
            "flip": flips,
        }
    ).join(judgements)
    return {
        "pencils": pd.DataFrame(_describe(chart, case, target, ridge) for ridge in RIDGES),
        "paraphrases": paraphrases,
        "splits": _splits(chart, case, target, paraphrases, logit_margins),
    }


def _judge(meaning: Meaning, text: str, paraphrase: str) -> dict[str, Any]:
    """Return the judge's two probabilities, and its verdict at the present threshold."""
    entails, entailed = meaning.entailments(text, paraphrase)
    verdict = meaning.verdict(text, paraphrase, (entails, entailed))
    return {"meaning": verdict, "entails": entails, "entailed": entailed}


def _splits(
    chart: Chart, case: Case, target: Target, paraphrases: pd.DataFrame, logit_margins: Floats
) -> pd.DataFrame:
    """Measure the pencil of each random half of a cloud, and the nearest flip in the other half.

    ``halves`` has a letter for each paraphrase: b if it builds the pencil, h if it is held out.
    """
    to_flip = np.where(paraphrases.flip, paraphrases.distance, np.inf)
    to_faithful_flip = np.where(paraphrases.meaning == "kept", to_flip, np.inf)
    rng = np.random.default_rng(case.row)
    splits = []
    for split in range(SPLITS):
        building, held_out = np.array_split(rng.permutation(len(paraphrases)), 2)
        splits.append(
            {
                "split": split,
                **_describe(_part(chart, building), case, target),
                "least_lead": logit_margins[building].min(),
                "first_flip": to_flip[held_out].min(),
                "first_faithful_flip": to_faithful_flip[held_out].min(),
                "halves": "".join("h" if k in held_out else "b" for k in range(len(paraphrases))),
            }
        )
    return pd.DataFrame(splits)


def _part(chart: Chart, columns: np.ndarray) -> Chart:
    return Chart(chart.z, chart.J_M[:, columns], chart.J_P[:, columns])


def _describe(chart: Chart, case: Case, target: Target, ridge: float = RIDGE) -> dict[str, Any]:
    """Return the pencil's quantities. Z, Σ_w and γ are against the closest rival, as published."""
    pencil = chart.pencil(ridge)
    return {
        "q": chart.J_P.shape[1],
        "ridge": ridge,
        "lambda_star": pencil.lambda_star,
        "sigma": pencil.sigma(case.w),
        "margin": abs(case.w @ chart.z + case.b),
        "Z": pencil.flip_budget(chart.z, case.w, case.b),
        "Z_easiest": pencil.multiclass_budget(chart.z, target.W, target.b),
    }


def corpus_clouds(study: Study) -> Tables:
    """Run Experiments 1, 3, 4 and 5 on the corpus, and record what the gate refuses."""
    written = study.sample.paraphrases
    assert written is not None
    cases = [case._replace(paraphrases=written[case.row]) for case in study.cases()]
    measure = partial(_gated_cloud, study.target, study.proxy, study.meaning)
    return study.tables(measure, cases, "clouds")


def _gated_cloud(target: Target, proxy: Proxy, meaning: Meaning, case: Case) -> Tables:
    """Measure a cloud that passes the gate. ``number`` is a paraphrase's place before the gate."""
    written = case.paraphrases
    passed = gate(case.text, written, proxy)
    refused = [text for text in written if text not in passed]
    tables = {}
    if len(passed) >= SMALLEST_CLOUD:
        # The first is the judge's control, and as written it would be the smallest change.
        np.random.default_rng([case.row, 1]).shuffle(passed)
        tables = cloud(target, proxy, meaning, case._replace(paraphrases=tuple(passed)))
        tables["paraphrases"].insert(0, "number", list(map(written.index, passed)))
    if refused:
        sentence, *others = proxy.embed([case.text, *refused])
        tables["refused"] = pd.DataFrame(
            {
                "number": list(map(written.index, refused)),
                "distance": np.linalg.norm(others - sentence, axis=1),
                "flip": [label != case.label for label in target.predict(refused)],
            }
        )
    return tables


def corpus_soft_tokens(study: Study) -> Tables:
    """Run Experiments 1 and 3 with soft tokens, at the size that the paper's figures use."""
    measure = partial(soft_token_pencils, SoftTokens(study.target, study.proxy), (min(SIZES),))
    return study.tables(measure, study.cases(), "soft tokens")


def convergence(study: Study) -> Tables:
    """Measure the soft-token pencil at each τ, with the same random draws at all of them."""
    cases = study.cases()[::TAU_STRIDE]
    pencils = []
    for tau in TAUS:
        measure = partial(
            soft_token_pencils, SoftTokens(study.target, study.proxy, tau), (min(SIZES),)
        )
        pencils.append(study.tables(measure, cases, f"τ = {tau}")["pencils"].assign(tau=tau))
    return {"sentences": study.sentences, "pencils": pd.concat(pencils, ignore_index=True)}
