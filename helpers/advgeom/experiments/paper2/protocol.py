"""How a detector is trained and scored: by five folds of source images, each scored once."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone

from advgeom._checks import Floats

FOLDS = 5
Scorer = Callable[[Floats, Sequence[Floats], Floats], Floats]
"""Scores test rows, given the training rows of the clean images and of each training attack."""


class Detector(NamedTuple):
    """One row for each image, and the way to score such rows. Above zero means attacked."""

    rows: np.ndarray
    scorer: Scorer


def folds(n: int) -> Iterator[np.ndarray]:
    """For each fold, which of n source images it holds."""
    return (np.arange(n) % FOLDS == fold for fold in range(FOLDS))


def out_of_fold(scorer: Scorer, clean: Floats, seen: Sequence[Floats], attacked: Floats) -> Floats:
    """The scores of the clean images, then of the ``attacked`` ones, after training on ``seen``.

    Row i of every array comes from source image i, and no fold trains on a source that it scores.
    """
    scores = np.empty((2, len(attacked)))
    for held in folds(len(attacked)):
        rest = [rows[: len(held)][~held] for rows in (clean, *seen)]
        test = np.concatenate([clean[: len(held)][held], attacked[held]])
        scores[:, held] = scorer(rest[0], rest[1:], test).reshape(2, -1)
    return scores.ravel()


def supervised(classifier: BaseEstimator) -> Scorer:
    """A scikit-learn classifier, trained on as many clean rows as attacked ones."""

    def scorer(clean: Floats, seen: Sequence[Floats], test: Floats) -> Floats:
        X = np.concatenate([clean] * len(seen) + list(seen))
        return clone(classifier).fit(X, np.arange(len(X)) >= len(X) / 2).decision_function(test)

    return scorer


def thresholded(calibration: Floats, false_alarms: float) -> Scorer:
    """A score that learns from no attack, less its quantile on clean calibration images."""
    threshold = np.quantile(calibration, 1 - false_alarms)
    return lambda clean, seen, test: test - threshold
