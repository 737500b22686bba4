"""The measurements behind section 8. Each recipe returns the tables of one record."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg

from advgeom.defaults import QUERIES
from advgeom.experiments.paper1.study import Case, Rows, Study
from advgeom.text import Chart, SoftTokens, Substitutions, Target, Witnesses, cloud_chart
from advgeom.text.lexicon import reword

Tables = dict[str, pd.DataFrame]
RIDGES = (1e-6, 1e-4, 1e-3, 1e-2)  # the paper's range, and one far below it
SIZES = (32, 64, 128)
STEPS = np.logspace(-4, 0, 13)
SPLITS = 25


def soft_tokens(study: Study) -> Tables:
    """Experiments 1 and 3 with soft tokens. The smaller charts are parts of the largest."""
    charts = SoftTokens(study.target, study.proxy)

    def measure(case: Case) -> Rows:
        chart = charts.chart(case.text, max(SIZES), seed=case.row)
        return {
            "pencils": [
                _describe(_part(chart, np.arange(q)), case, study.target, ridge)
                for q in SIZES
                for ridge in RIDGES
            ]
        }

    return study.each("soft-tokens-1", measure)


def linearisation(study: Study) -> Tables:
    """Experiment 2: step along the flip direction through the real softmax, at τ = 10."""
    charts, V = SoftTokens(study.target, study.proxy, tau=10), len(study.target.tokenizer)

    def measure(case: Case) -> Rows:
        L = len(study.target.token_ids(case.text))
        draws = np.random.default_rng(case.row).standard_normal((SIZES[0], L * V))
        G = (scipy.linalg.inv(np.linalg.cholesky(draws @ draws.T)) @ draws).T
        chart = charts.chart_along(case.text, G)
        pencil, score = chart.pencil(), case.w @ chart.z + case.b
        u = pencil.flip_direction(chart.z, case.w, case.b)
        M, P = charts.embed_along(case.text, G @ u, np.r_[0, STEPS])
        beta = np.linalg.svdvals(chart.J_P)[-1] ** 2 + pencil.nu
        return {
            "steps": [
                {
                    "eta": eta,
                    "score": score,
                    "linear": eta * case.w @ chart.J_M @ u,
                    "nonlinear": case.w @ (z - M[0]),
                    "distance": np.linalg.norm(p - P[0]),
                    "beta": beta,
                }
                for eta, z, p in zip(STEPS, M[1:], P[1:], strict=True)
            ]
        }

    return study.each("linearisation-1", measure)


def clouds(study: Study) -> Tables:
    """Experiments 1, 3, 4 and 5 in the cloud chart, and Experiment 5 on held-out paraphrases.

    Meaning is checked for every flip, and for each cloud's first paraphrase as a control.
    """
    target = study.target

    def measure(case: Case) -> Rows:
        if len(texts := case.paraphrases or []) < 2:  # too few to hold one out
            return {}
        chart = cloud_chart(case.text, texts, target, study.proxy)
        moved = chart.z + chart.J_M.T
        logits, own = moved @ target.W.T + target.b, target.labels.index(case.label)
        leads = logits[:, own] - np.delete(logits, own, axis=1).max(axis=1)
        flips = logits.argmax(axis=1) != own
        found = pd.DataFrame(
            {
                "distance": np.linalg.norm(chart.J_P, axis=0),
                "score": moved @ case.w + case.b,
                "prediction": [target.labels[i] for i in logits.argmax(axis=1)],
                "flip": flips,
                "meaning": [
                    study.meaning.verdict(case.text, text) if flips[k] or k == 0 else "not checked"
                    for k, text in enumerate(texts)
                ],
            }
        )
        rng, splits = np.random.default_rng(case.row), []
        for split in range(SPLITS):
            build, held = np.array_split(rng.permutation(len(texts)), 2)
            flipped = found.iloc[held].query("flip")
            kept = flipped[flipped.meaning == "kept"]
            splits.append(
                {"split": split}
                | _describe(_part(chart, build), case, target)
                | {
                    "least_lead": leads[build].min(),
                    "first_flip": min(flipped.distance, default=np.inf),
                    "first_faithful_flip": min(kept.distance, default=np.inf),
                }
            )
        return {
            "pencils": [_describe(chart, case, target, ridge) for ridge in RIDGES],
            "paraphrases": found.to_dict("records"),
            "splits": splits,
        }

    tables = study.each("clouds-1", measure, paraphrased=True)
    if "pencils" not in tables:
        raise ValueError("no sentence has two paraphrases that pass the gate")
    return tables


def substitutions(study: Study) -> Tables:
    """The substitution chart, and a search for witnesses in its order and in a random one.

    ``Z_exact`` uses each swap's true effect on the target in place of its first-order one. The
    guided search is charged one query for each reverse pass.
    """
    target, charts = study.target, Substitutions(study.target, study.proxy)

    def measure(case: Case) -> Rows:
        chart = charts.chart(case.text)
        logits = target.logits([case.text, *(reword(case.text, [s]) for s in chart.swaps)])
        exact = replace(chart, J_M=(logits[1:] - logits[0]).T)
        shuffled = np.random.default_rng(case.row).permutation(len(chart.swaps))
        witnesses, searches = Witnesses(target, study.proxy, study.meaning), []
        for order, swaps, spent in (
            ("guided", chart.ranked(), len(target.labels) - 1),
            ("random", [chart.swaps[k] for k in shuffled], 0),
        ):
            search = witnesses.search(chart, swaps, QUERIES - spent)
            changes = (f"{case.text[s.start : s.end]} → {s.word}" for s in search.swaps)
            searches.append(
                {
                    "order": order,
                    "queries": spent + search.queries,
                    "distance": search.witness.distance if search.witness else np.inf,
                    "swaps": ", ".join(changes),
                }
            )
        found = {"q": len(chart.swaps), "Z": chart.flip_budget, "Z_exact": exact.flip_budget}
        return {"charts": [found], "searches": searches}

    tables = study.each("substitutions-1", measure)
    if not study.quick:  # a record holds none of PhraseBank's words
        del tables["searches"]["swaps"]
    return tables


def _part(chart: Chart, columns: np.ndarray) -> Chart:
    return Chart(chart.z, chart.J_M[:, columns], chart.J_P[:, columns])


def _describe(chart: Chart, case: Case, target: Target, ridge: float = 1e-3) -> dict[str, Any]:
    """The pencil's numbers. ``Z`` is against the paper's closest rival, as are Σ_w and γ."""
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
