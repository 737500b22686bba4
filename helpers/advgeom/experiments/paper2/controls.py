"""Where Algorithm 1's signal comes from, and whether any reading or protocol gives it more."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.svm import SVC
from torch import nn

from advgeom._checks import Floats
from advgeom.data import Images
from advgeom.experiments.paper2 import tables
from advgeom.experiments.paper2.detectors import STANDARDISED_SVM, SVM
from advgeom.experiments.paper2.protocol import Detector, supervised
from advgeom.experiments.paper2.readings import Readings
from advgeom.experiments.paper2.tables import Sets
from advgeom.vision.cross_space.options import Pixels, Reading
from advgeom.vision.networks import DEVIATION, MEAN

CONTROLLED = ("AA4", "CW", "PT1/2", "PGD8", "FG4", "FA", "GB", "noise")
READINGS = {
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
    "semantic: centroid distances": Reading(semantic="centroid distances"),
    "semantic: total variation": Reading(semantic="total variation"),
    "semantic: overlap": Reading(semantic="overlap"),
    "semantic: fused": Reading(semantic="fused"),
    "entropy: sum": Reading(entropy="sum"),
    "entropy: difference": Reading(entropy="difference"),
    "entropy: mixture": Reading(entropy="mixture"),
    "entropy: cross": Reading(entropy="cross"),
    "entropy: plan": Reading(entropy="plan"),
    "uniform levels": Reading(Pixels("uniform")),
    "logarithmic levels": Reading(Pixels("logarithmic")),
    "Fibonacci levels": Reading(Pixels("Fibonacci")),
    **{f"k = {k}": Reading(Pixels(k=k)) for k in (1, 2, 3, 5, 6, 7, 8)},
    "another key": Reading(Pixels(key=1)),
    "P through the network": Reading(Pixels(embedded=True)),
}


def controls(
    model: nn.Module,
    references: Images,
    reference_embeddings: Floats,
    sources: Images,
    sets: Sets,
    grid: pd.DataFrame,
    stride: int,
) -> pd.DataFrame:
    """The scores of each variant of Algorithm 1, and of three protocols that leak.

    Args:
        grid: The validation accuracies from which the tuned variant is chosen.
        stride: 1 tries all the ``READINGS``, and n every nth.
    """
    readings_of = partial(_readings, model, references, reference_embeddings, sources)
    trials = tables.own_trials(sets)
    readings = readings_of(sets)
    table = tables.scores(_variants(readings, grid, stride), sets, trials)
    for name, slipped in _slips(sets, references).items():
        detector = Detector(readings_of(slipped).features(Reading()), SVM)
        table[f"leak: {name}"] = tables.trial_scores(detector, sets, trials)
    table["leak: scored on the training data"] = _training_scores(readings, sets)
    return table


def _readings(
    model: nn.Module, references: Images, embeddings: Floats, sources: Images, sets: Sets
) -> Readings:
    labels = tables.stacked_labels(sets, sources)  # for the oracle
    queries = replace(sources, images=tables.stacked(sets), labels=labels)
    return Readings(model, references, embeddings, queries)


def _variants(
    readings: Readings, grid: pd.DataFrame, stride: int
) -> Iterator[tuple[str, Detector]]:
    table = readings.table(Reading())
    yield "GW alone", Detector(table.filter(like="GW").to_numpy(), SVM)
    yield "entropy alone", Detector(table.filter(like="entropy").to_numpy(), SVM)
    features = table.to_numpy()
    yield "standardised", Detector(features, STANDARDISED_SVM)
    yield "boosted trees", Detector(features, supervised(HistGradientBoostingClassifier()))

    best = grid.loc[grid.accuracy.idxmax()]
    tuned = Reading(n_local=int(best.n_local), n_global=int(best.n_global), epsilon=best.epsilon)
    svm = SVC(kernel=best.kernel, C=best.C, gamma=best.gamma)
    yield "best of the grids", Detector(readings.features(tuned), supervised(svm))

    for name in list(READINGS)[::stride]:
        yield name, Detector(readings.features(READINGS[name]), SVM)


def _slips(sets: Sets, references: Images) -> dict[str, Sets]:
    """Two slips in handling the images, in case one of them gives the published numbers."""
    clean = sets["clean"]
    standardised = {
        name: np.rint(255 * ((images / 255 - MEAN) / DEVIATION).clip(0, 1)).astype(np.uint8)
        for name, images in sets.items()
    }
    return {
        "clean images are references": sets | {"clean": references.images[: len(clean)]},
        "attacked images are standardised": standardised | {"clean": clean},
    }


def _training_scores(readings: Readings, sets: Sets) -> np.ndarray:
    """The scores that each attack's detector gives to the very images that it learned from."""
    features = tables.unstacked(readings.features(Reading()), sets)
    scores = []
    for trial in tables.own_trials(sets):
        attacked = features[trial.attack]
        clean = features["clean"][: len(attacked)]
        scores.append(SVM(clean, [attacked], np.concatenate([clean, attacked])))
    return tables.short(np.concatenate(scores))
