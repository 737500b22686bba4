"""The score for a fixed source: how like an attack an image is, plus how unlike a clean one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from advgeom._checks import Floats

INVERSE_PENALTY = 0.1  # scikit-learn's C. It is small, since an attack may have few successes
COVARIANCE_RIDGE = 0.1  # so that a direction in which images hardly vary cannot rule the distance
LEAST_SPREAD = 1e-3  # added to each feature's, which is 0 if it is constant on clean images
FEW = 20  # an attack with fewer successes than this weighs less than the clean images
TINY = 1e-9  # keeps a logarithm and a quotient finite


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The usual values of the features, on some clean images.

    The names of the fields, here and in each score, are those of the arrays in a saved detector.
    """

    centre: Floats
    """The mean of each feature."""
    spread: Floats
    """Its standard deviation."""
    whitening: Floats
    """The matrix that turns the Mahalanobis distance into a Euclidean one."""
    origin: Floats
    """The point from which that distance is measured."""

    @staticmethod
    def of(clean: Floats) -> "Gaussian":
        """Learn from the rows of features of clean images."""
        centre, spread = moments(clean)
        usual = standardised(torch.tensor(clean), centre, spread).numpy()
        variances, axes = np.linalg.eigh(np.cov(usual.T))
        whitening = axes / np.sqrt(variances + COVARIANCE_RIDGE)
        return Gaussian(centre, spread, whitening, usual.mean(axis=0))

    def distance(self, rows: Tensor) -> Tensor:
        """The logarithm of the squared Mahalanobis distance."""
        offset = standardised(rows, self.centre, self.spread) - rows.new_tensor(self.origin)
        whitened = offset @ rows.new_tensor(self.whitening)
        return (whitened.square().sum(dim=1) + TINY).log()


def moments(rows: Floats) -> tuple[Floats, Floats]:
    """The centre and the spread of each feature."""
    return rows.mean(axis=0), rows.std(axis=0) + LEAST_SPREAD


def standardised(rows: Tensor, centre: Floats, spread: Floats) -> Tensor:
    """The features in standard deviations, with their tails drawn in."""
    return ((rows - rows.new_tensor(centre)) / rows.new_tensor(spread)).asinh()


@dataclass(frozen=True, eq=False)
class DetectionScore(Gaussian):
    """The highest of one logistic regression for each attack, plus a Mahalanobis distance.

    The distance covers attacks that were never met. On clean images each of the two parts has a
    median of 0 and a ninth decile of 1.
    """

    weights: Floats
    """A column for each attack: the intercept, then the coefficients."""
    deciles: Floats
    """The median and the ninth decile of each of the two parts, on clean images."""

    @classmethod
    def fit(cls, clean: Floats, attacks: Sequence[Floats]) -> Self:
        """Learn from the rows of features of clean images, and of each attack."""
        usual = Gaussian.of(clean)
        negatives, *positives = (
            standardised(torch.tensor(rows), usual.centre, usual.spread).numpy()
            for rows in (clean, *attacks)
        )
        weights = np.column_stack([_regression(negatives, rows) for rows in positives])
        unscaled = cls(**vars(usual), weights=weights, deciles=np.empty(0))
        parts = unscaled.parts(torch.tensor(clean)).numpy()
        return replace(unscaled, deciles=np.quantile(parts, [0.5, 0.9], axis=0))

    def __call__(self, rows: Tensor) -> Tensor:
        median, ninth_decile = rows.new_tensor(self.deciles)
        return ((self.parts(rows) - median) / (ninth_decile - median + TINY)).sum(dim=1)

    def log_odds(self, rows: Tensor) -> Tensor:
        """Of each attack, against a clean image."""
        weights = rows.new_tensor(self.weights)
        return standardised(rows, self.centre, self.spread) @ weights[1:] + weights[0]

    def parts(self, rows: Tensor) -> Tensor:
        """The highest log-odds and the distance, unscaled."""
        return torch.column_stack([self.log_odds(rows).amax(dim=1), self.distance(rows)])

    def scores(self, rows: Floats) -> Floats:
        """The score of each row of an array."""
        return self(torch.tensor(rows)).numpy()


def _regression(clean: Floats, attacked: Floats) -> Floats:
    """The intercept and the coefficients that tell two sets of rows apart, weighted equally."""
    rows = np.concatenate([clean, attacked])
    is_attacked = np.arange(len(rows)) >= len(clean)
    weights = np.where(is_attacked, len(clean) / max(len(attacked), FEW), 1)
    regression = LogisticRegression(C=INVERSE_PENALTY, max_iter=1000)
    regression.fit(rows, is_attacked, sample_weight=weights)
    return np.append(regression.intercept_, regression.coef_)
