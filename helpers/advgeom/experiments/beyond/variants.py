"""The variants of our detector that the experiments compare, and their verdicts."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from advgeom._checks import Floats
from advgeom.experiments.beyond.analysis import FAMILIES, OURS
from advgeom.experiments.beyond.features import Training
from advgeom.experiments.paper2 import tables
from advgeom.experiments.paper2.protocol import Detector, supervised
from advgeom.experiments.paper2.tables import Sets
from advgeom.theory import conformal
from advgeom.tools.detect.calibrated.detector import joined
from advgeom.tools.detect.calibrated.features import FeatureGroups
from advgeom.tools.detect.calibrated.score import DetectionScore

PER_ATTACK = supervised(
    make_pipeline(
        StandardScaler(), FunctionTransformer(np.arcsinh), LogisticRegression(max_iter=1000)
    )
)
Score = Callable[[Floats], Floats]
Learner = Callable[[Floats, list[Floats]], Score]
"""Makes a score from the features of the clean images and of each training attack."""


def _whole_score(clean: Floats, attacks: list[Floats]) -> Score:
    return DetectionScore.fit(clean, attacks).scores


def _regression_alone(clean: Floats, attacks: list[Floats]) -> Score:
    score = DetectionScore.fit(clean, attacks)
    return lambda features: _parts(score, features)["regression"]


def _distance_alone(clean: Floats, attacks: list[Floats]) -> Score:
    score = DetectionScore.fit(clean, attacks)
    return lambda features: _parts(score, features)["distance"]


def _parts(score: DetectionScore, features: Floats) -> dict[str, Floats]:
    regression, distance = score.parts(torch.tensor(features)).numpy().T
    return {"regression": regression, "distance": distance}


def _svm(clean: Floats, attacks: list[Floats]) -> Score:
    X = np.concatenate([clean, *attacks])
    is_attacked = np.arange(len(X)) >= len(clean)
    return SVC(class_weight="balanced").fit(X, is_attacked).decision_function


class Variant(NamedTuple):
    """Which groups of features a detector reads, and how it learns its one score from them."""

    groups: Collection[str]
    learner: Learner = _whole_score

    def select(self, features: FeatureGroups) -> Floats:
        """Its groups, side by side."""
        return joined({name: features[name] for name in self.groups})

    def fit(self, training: Training, left_out: Collection[str] = ()) -> "Calibrated":
        """Learn from all but some of the training attacks, and calibrate."""
        skipped = {"clean", "calibration", *left_out}
        attacks = [self.select(groups) for name, groups in training.items() if name not in skipped]
        score = self.learner(self.select(training["clean"]), attacks)
        return Calibrated(self, score, score(self.select(training["calibration"])))


class Calibrated(NamedTuple):
    """A variant that has learned its score, with the scores of the calibration images."""

    variant: Variant
    score: Score
    calibration: Floats

    def scores(self, features: FeatureGroups) -> Floats:
        """The score of each image."""
        return self.score(self.variant.select(features))

    def p_values(self, features: FeatureGroups) -> Floats:
        """The p-value of each image, as a record holds it."""
        return tables.short(conformal.p_values(self.calibration, self.scores(features)))


class Sample(NamedTuple):
    """Some source images under each attack, and the features of those sets, stacked."""

    sets: Sets
    features: FeatureGroups


def all_variants(own: list[str]) -> dict[str, Variant]:
    """The detector, which reads its ``own`` groups, then its ablations and its rivals."""
    found = {OURS: Variant(own)}
    for name in own:
        found[f"without {name}"] = Variant([other for other in own if other != name])
    for name in ("GW", "fused GW", "neighbours", "layers"):
        found[f"with {name}"] = Variant([*own, name])
    return found | {
        "regression alone": Variant(own, _regression_alone),
        "distance alone": Variant(own, _distance_alone),
        "margin alone": Variant(["margin"]),
        "Algorithm 1": Variant(["GW"], _svm),
    }


def per_attack(variants: Mapping[str, Variant], sample: Sample) -> pd.DataFrame:
    """The scores of the variants that differ in their features, under the paper's protocol."""
    detectors = {
        name: Detector(variant.select(sample.features), PER_ATTACK)
        for name, variant in variants.items()
        if variant.learner is _whole_score
    }
    return tables.scores(detectors.items(), sample.sets, tables.own_trials(sample.sets))


def deployed(
    variants: Mapping[str, Variant], training: Training, samples: list[Sample]
) -> list[pd.DataFrame]:
    """For each sample, every variant's p-values, with each family of attacks left out in turn."""
    parts: list[list[pd.DataFrame]] = [[] for _ in samples]
    for family, (left_out, tested) in {"nothing": ((), None), **FAMILIES}.items():
        detectors = {name: variant.fit(training, left_out) for name, variant in variants.items()}
        for sample, found in zip(samples, parts, strict=True):
            rows = tables.listed(sample.sets, "attack").assign(left_out=family)
            if tested is not None:
                rows = rows[rows.attack.isin(["clean", *tested])]
            features = {group: values[rows.index] for group, values in sample.features.items()}
            p_values = {name: detector.p_values(features) for name, detector in detectors.items()}
            found.append(rows.assign(**p_values))
    return [pd.concat(found, ignore_index=True) for found in parts]
