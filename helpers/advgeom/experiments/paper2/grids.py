"""The grid searches of Tables 7 and 8, on the validation images."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.svm import SVC
from torch import nn

from advgeom._checks import Floats
from advgeom.data import Images
from advgeom.experiments.paper2 import tables
from advgeom.experiments.paper2.protocol import supervised
from advgeom.experiments.paper2.readings import Readings, unlabelled
from advgeom.experiments.paper2.tables import Sets
from advgeom.vision.cross_space.options import Reading

VALIDATED = ("PGD8", "FG4", "GB")
GW_GRID: list[dict[str, Any]] = [
    {"n_local": n_local, "n_global": n_global, "epsilon": epsilon}
    for n_local in (8, 10, 12, 15)
    for n_global in (3, 5, 7)
    for epsilon in (0.2, 0.5, 0.8)
]
SVM_GRID = [
    {"kernel": kernel, "C": C, "gamma": gamma}
    for kernel in ("linear", "rbf", "poly")
    for C in (0.1, 1, 10, 100)
    for gamma in ("scale", "auto", 0.01, 0.001)
]
DEFAULT_SVM = {"kernel": "rbf", "C": 1, "gamma": "scale"}


def grids(
    model: nn.Module, references: Images, reference_embeddings: Floats, sets: Sets, stride: int
) -> pd.DataFrame:
    """Table 7's grid, then Table 8's at its best point, by mean accuracy over the attacks.

    Args:
        stride: 1 tries every point, and n every nth.
    """
    readings = Readings(model, references, reference_embeddings, unlabelled(tables.stacked(sets)))
    gw_grid = GW_GRID[::stride]
    features = [tables.unstacked(readings.features(Reading(**gw)), sets) for gw in gw_grid]
    accuracies = [_accuracy(found, DEFAULT_SVM) for found in features]
    rows = [
        {"table": 7, **gw, **DEFAULT_SVM, "accuracy": accuracy}
        for gw, accuracy in zip(gw_grid, accuracies, strict=True)
    ]
    best = np.argmax(accuracies)
    for svm in SVM_GRID[::stride]:
        accuracy = _accuracy(features[best], svm)
        rows.append({"table": 8, **gw_grid[best], **svm, "accuracy": accuracy})
    return pd.DataFrame(rows)


def _accuracy(features: dict[str, Floats], svm: dict[str, Any]) -> float:
    return tables.accuracy(features, supervised(SVC(**svm)))
