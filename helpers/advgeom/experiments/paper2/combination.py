"""The best combination of fair readings, by coordinate ascent on the validation images."""

from dataclasses import replace
from typing import Any

import pandas as pd
from torch import nn

from advgeom._checks import Floats
from advgeom.data import Images
from advgeom.experiments.paper2 import tables
from advgeom.experiments.paper2.detectors import STANDARDISED_SVM
from advgeom.experiments.paper2.readings import Readings, unlabelled
from advgeom.experiments.paper2.tables import Sets
from advgeom.vision.cross_space.options import Pixels, Reading

PASSES = 2
DEFAULT = "the default"
Changes = dict[str, Any]


def _k_means(clusters: int, nearest: int, centres: str = "k-means") -> Changes:
    return {
        "centres": centres,
        "clusters": clusters,
        "n_global": nearest,
        "global_masses": "softmax",
    }


K_MEANS = {  # the later version's fixed centres, weighted by their distances from the query
    "3 k-means centres": _k_means(3, nearest=3),
    "10 k-means centres": _k_means(10, nearest=10),
    "3 of 10 k-means centres": _k_means(10, nearest=3),
    "3 of 100 k-means centres": _k_means(100, nearest=3),
    "3 of Z's 10 centres": _k_means(10, nearest=3, centres="k-means in Z"),
    "3 of Z's 100 centres": _k_means(100, nearest=3, centres="k-means in Z"),
}
PIXELS = {
    "k = 2": Pixels(k=2),
    **{f"k = {k}, through the network": Pixels(k=k, embedded=True) for k in (1, 2, 4)},
}
CHOICES: dict[str, dict[str, Changes]] = {
    "label": {"predicted label": {"label": "predicted"}},
    "global scale": {"all class centroids": {"centres": "weighted"}} | K_MEANS,
    "masses": {
        "query included": {"query": True},
        "softmax masses": {"local_masses": "softmax"},
        "masses of 1/distance": {"local_masses": "1/distance"},
    },
    "scaling": {
        "raw distances": {"scaling": "raw"},
        "one scale for each space": {"scaling": "median"},
    },
    "semantic": {
        name: {"semantic": name} for name in ("centroid distances", "total variation", "overlap")
    },
    "entropy": {name: {"entropy": name} for name in ("sum", "difference", "mixture", "cross")},
    "neighbours": {f"{K} neighbours": {"n_local": K} for K in (12, 15)},
    "entropic weight": {f"weight {weight}": {"epsilon": weight} for weight in (0.2, 0.8)},
    "P": {name: {"pixels": pixels} for name, pixels in PIXELS.items()},
    "residuals": {"statistics of T(x) − x": {"residuals": True}},
}
"""For each open choice, the alternatives to the default."""


def ascend(
    model: nn.Module, references: Images, reference_embeddings: Floats, sets: Sets, stride: int
) -> pd.DataFrame:
    """Each combination that was tried, with its mean accuracy over the attacks of the ``sets``.

    The choices are taken in turn. Each alternative is tried with the best of the other choices so
    far, and the features are standardised.

    Args:
        stride: 1 tries every choice, and n every nth.
    """
    readings = Readings(model, references, reference_embeddings, unlabelled(tables.stacked(sets)))
    tried: dict[Reading, dict[str, Any]] = {}

    def accuracy(options: dict[str, str]) -> float:
        try:
            reading = combined(options)
        except ValueError:  # the query cannot be one of the weighted points
            return 0
        if reading not in tried:
            features = tables.unstacked(readings.features(reading), sets)
            tried[reading] = options | {"accuracy": tables.accuracy(features, STANDARDISED_SVM)}
        return tried[reading]["accuracy"]

    best = dict.fromkeys(CHOICES, DEFAULT)
    for choice in PASSES * list(CHOICES)[::stride]:
        rivals = [best | {choice: option} for option in (DEFAULT, *CHOICES[choice])]
        best = max([best, *rivals], key=accuracy)
    return pd.DataFrame(tried.values())


def combined(options: dict[str, str]) -> Reading:
    """The reading that takes the named option for each of the ``CHOICES``."""
    reading = Reading()
    for choice, alternatives in CHOICES.items():
        if options[choice] != DEFAULT:
            reading = replace(reading, **alternatives[options[choice]])
    return reading


def winner(tried: pd.DataFrame) -> dict[str, str]:
    """The options of the most accurate combination."""
    return tried.loc[tried.accuracy.idxmax(), list(CHOICES)].to_dict()
