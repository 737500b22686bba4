"""Where Algorithm 1's signal comes from, and whether any reading or protocol gives it more."""

from collections.abc import Iterator
from itertools import chain, product

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from advgeom.experiments.paper2 import tables
from advgeom.experiments.paper2.bench import Bench
from advgeom.experiments.paper2.detectors import SVM
from advgeom.experiments.paper2.protocol import Detector, out_of_fold, supervised
from advgeom.experiments.paper2.readings import Pixels, Reading, Readings

CONTROLLED = ("AA4", "CW", "PT1/2", "PGD8", "FG4", "FA", "GB", "noise")
VALIDATED = ("PGD8", "FG4", "GB")
READINGS = (
    {
        "k-means centres": Reading(centres="k-means"),
        "all centroids, weighted": Reading(centres="weighted"),
        "query included": Reading(query=True),
        "raw distances": Reading(scaling="raw"),
        "raw distances, query included": Reading(scaling="raw", query=True),
        "one scale for each space": Reading(scaling="median"),
        "ε = 0.05": Reading(epsilon=0.05),
        "ε = 0.005": Reading(epsilon=0.005),
        "ε = 1000, the product plan": Reading(epsilon=1000),
        "predicted label": Reading(label="predicted"),
        "true label (an oracle)": Reading(label="true"),
    }
    | {
        f"semantic: {name}": Reading(semantic=name)
        for name in ("centroid distances", "total variation", "overlap", "fused")
    }
    | {
        f"entropy: {name}": Reading(entropy=name)
        for name in ("sum", "difference", "mixture", "cross", "plan")
    }
    | {f"{name} levels": Reading(Pixels(name)) for name in ("uniform", "logarithmic", "Fibonacci")}
    | {f"k = {k}": Reading(Pixels(k=k)) for k in (1, 2, 3, 5, 6, 7, 8)}
    | {
        "another key": Reading(Pixels(key=1)),
        "P through the network": Reading(Pixels(embedded=True)),
    }
)
GW_GRID = list(product((8, 10, 12, 15), (3, 5, 7), (0.2, 0.5, 0.8)))
SVM_GRID = list(
    product(("linear", "rbf", "poly"), (0.1, 1, 10, 100), ("scale", "auto", 0.01, 0.001))
)


def controls(bench: Bench, sets: tables.Sets) -> tables.Tables:
    """The grid searches, and the scores of each variant and of three protocols that leak."""
    held = bench.validation
    tried = [held.images, *(done.images for done in bench.attacked(VALIDATED, held).values())]
    grid = _grids(bench.readings(tried, held), len(held), bench.quick)

    sets = {name: images for name, images in sets.items() if name in ("clean", *CONTROLLED)}
    readings, trials = bench.readings(sets.values(), bench.sources), tables.own_trials(sets)
    variants = chain(_variants(readings, grid, bench.quick), _leaks(bench, sets))
    found = tables.scores(variants, sets, trials)

    rows = tables.apart(readings.features(Reading()), sets)
    pairs = ((rows["clean"][: len(rows[t.attack])], rows[t.attack]) for t in trials)
    own = [SVM(clean, [x], np.concatenate([clean, x])) for clean, x in pairs]
    found["leak: scored on the training data"] = tables.short(np.concatenate(own))
    return {"grids": grid, "controls": found}


def _leaks(bench: Bench, sets: tables.Sets) -> Iterator[tuple[str, Detector]]:
    """Two slips in handling the images, in case one of them gives the published numbers."""
    leaks = {
        "clean images are references": {"clean": bench.references.images[: len(bench.sources)]},
        "attacked images are standardised": {
            name: np.rint(255 * ((x / 255 - 0.45) / 0.225).clip(0, 1)).astype(np.uint8)
            for name, x in sets.items()
            if name != "clean"
        },
    }
    for name, changed in leaks.items():
        readings = bench.readings((sets | changed).values(), bench.sources)
        yield f"leak: {name}", Detector(readings.features(Reading()), SVM)


def _variants(
    readings: Readings, grid: pd.DataFrame, quick: bool
) -> Iterator[tuple[str, Detector]]:
    """Each variant. ``grid`` holds the validation accuracies from which the tuned one is chosen."""
    features, best = readings.features(Reading()), grid.loc[grid.accuracy.idxmax()]
    yield "GW alone", Detector(features[:, [0, 1, 3, 4]], SVM)
    yield "entropy alone", Detector(features[:, [2, 5]], SVM)
    yield "standardised", Detector(features, supervised(make_pipeline(StandardScaler(), SVC())))
    yield "boosted trees", Detector(features, supervised(HistGradientBoostingClassifier()))
    tuned = Reading(n_local=int(best.n_local), n_global=int(best.n_global), epsilon=best.epsilon)
    svm = SVC(kernel=best.kernel, C=best.C, gamma=best.gamma)
    yield "best of the grids", Detector(readings.features(tuned), supervised(svm))
    for name, reading in list(READINGS.items())[:: 8 if quick else 1]:
        yield name, Detector(readings.features(reading), SVM)


def _grids(readings: Readings, sources: int, quick: bool) -> pd.DataFrame:
    """Table 7's grid, then Table 8's at its best point, by mean accuracy over the attacks.

    The queries are the clean validation images, then the same under each attack.
    """

    def row(table: int, gw: tuple[int, int, float], svm: tuple[str, float, object]) -> dict:
        features = readings.features(Reading(Pixels(), *gw))
        clean, *attacks = features.reshape(-1, sources, features.shape[1])
        scorer = supervised(SVC(kernel=svm[0], C=svm[1], gamma=svm[2]))
        flags = np.array([out_of_fold(scorer, clean, [x], x) > 0 for x in attacks])
        names = "n_local", "n_global", "epsilon", "kernel", "C", "gamma"
        accuracy = np.mean(flags == np.repeat([False, True], sources))
        return {"table": table, **dict(zip(names, gw + svm, strict=True)), "accuracy": accuracy}

    step = 12 if quick else 1
    first = {gw: row(7, gw, ("rbf", 1, "scale")) for gw in GW_GRID[::step]}
    best = max(first, key=lambda gw: first[gw]["accuracy"])
    return pd.DataFrame([*first.values(), *(row(8, best, svm) for svm in SVM_GRID[::step])])
