"""Attacks on each detector itself, and on a copy of it with another key or other images."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor, nn

from advgeom._checks import Floats
from advgeom.data import Images
from advgeom.experiments.beyond.surrogate import differentiable
from advgeom.experiments.paper2 import tables
from advgeom.theory.conformal import p_values
from advgeom.tools.detect.calibrated import CalibratedDetector
from advgeom.vision import Attacked, CrossSpaceDetector
from advgeom.vision.evasion import orthogonal_pgd

# The quantile of the clean scores that an attacker aims at. One who has the detector need only
# pass it. One with a copy has a single try on the real thing, and so aims lower.
AIMS = {"the detector": 0.9, "a copy": 0.5}


class Target(NamedTuple):
    """A detector's score of an array of images, and its differentiable score of a tensor."""

    score: Callable[[np.ndarray], Floats]
    differentiable: Callable[[Tensor], Tensor]


class Attempts(NamedTuple):
    """The images that are attacked, and how."""

    sources: Images
    plain: Attacked
    """By PGD, which knows of no detector."""
    clean: np.ndarray
    """Other images, from which the attacker learns what a clean score is."""
    steps: int


def against_ours(
    real: CalibratedDetector, copy: CalibratedDetector, attempts: Attempts
) -> pd.DataFrame:
    """The attacks on our detector. Its copy was fitted on other images."""
    targets = [Target(detector.scores, detector.differentiable) for detector in (real, copy)]
    return _evade(real.model, targets, real.calibration_, attempts)


def against_algorithm_1(
    model: nn.Module,
    references: Images,
    training: tables.Sets,
    calibration: np.ndarray,
    attempts: Attempts,
) -> pd.DataFrame:
    """The attacks on Algorithm 1, trained on the ``training`` sets. Its copy has another key."""
    is_attacked = tables.listed(training, "attack").attack != "clean"
    targets = []
    for key in (0, 1):
        detector = CrossSpaceDetector(model, references.images, references.labels, random_state=key)
        detector.fit(tables.stacked(training), is_attacked)
        targets.append(Target(detector.decision_function, partial(differentiable, detector)))
    real, _ = targets
    return _evade(model, targets, real.score(calibration), attempts)


def _evade(
    model: nn.Module, targets: list[Target], calibration: Floats, attempts: Attempts
) -> pd.DataFrame:
    """The ``targets`` are the real detector, which always judges, and its copy."""
    sources = attempts.sources
    attacked = {"nothing": attempts.plain}
    for (knows, aim), target in zip(AIMS.items(), targets, strict=True):
        enough = np.quantile(target.score(attempts.clean), aim)
        attacked[knows] = orthogonal_pgd(
            model,
            sources.images,
            sources.labels,
            target.differentiable,
            enough,
            steps=attempts.steps,
        )
    real, _ = targets
    parts = []
    for knows, done in attacked.items():
        part = pd.DataFrame({"knows": knows, "image": range(len(sources)), "success": done.success})
        parts.append(part.assign(p=tables.short(p_values(calibration, real.score(done.images)))))
    return pd.concat(parts, ignore_index=True)
