"""The parts of a detector's design: its features, its score and its training attacks.

This module has what the two designs share. ``tolerant`` is the default design, and ``fixed_source``
is the design for ``harmless=()``. Saved detectors depend on the values of the features and of the
scores, so a change to either needs a new file format.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from advgeom._checks import Floats
from advgeom._torch import evaluating
from advgeom.tools.detect import conformal
from advgeom.vision.attacks.base import Loss
from advgeom.vision.attacks.gradient import ascend, total_loss
from advgeom.vision.inference import as_tensor, batches, finite

WHITENING_RIDGE = 1e-7  # added to each variance, which is 0 for a pattern that never occurs
COVARIANCE_RIDGE = 0.1  # so that a direction in which images hardly vary cannot rule the distance
LEAST_SPREAD = 1e-3  # added to a feature's standard deviation, which is 0 if it is constant
# Each offset is added before a logarithm is taken, since the quantity can be exactly 0.
LOGIT_OFFSET = 0.01
ENERGY_OFFSET = 1e-3
DISTANCE_OFFSET = 1e-9

MOST_SOURCES = 500  # the images that each training attack is tried on
NEWTON_STEPS = 8
GRADIENT_OFFSET = 1e-12  # keeps a zero gradient from giving NaN
PATCH_SIDES = (1 / 6, 1 / 2)  # as shares of the image's side
ATTACK_DESCRIPTIONS = {
    "one step": "one gradient step",
    "many steps": "many gradient steps",
    "boundary": "a step just past the boundary",
    "patch": "a patch",
    "turn": "a rotation or a shift",
    "noise": "strong noise",
    "blur": "a blur",
    "pixels": "inverted pixels",
}
"""Users see these names for the training attacks. A saved detector numbers them in this order."""

FeatureGroups = dict[str, Floats]
"""Each named group of features has a row for each image."""
Perturb = Callable[[nn.Module, Generator, Tensor, Tensor], Tensor]
"""A training attack maps a model, a random generator, images and their classes to new images."""


class Features:
    """A feature extractor maps images to named groups of features, each with a gradient.

    Args:
        filters: Columns that whiten the 3 × 3 patches of clean images, the faintest pattern first.
    """

    def __init__(self, model: nn.Module, filters: Floats) -> None:
        self.model = model
        self.filters = filters

    @classmethod
    def fit(cls, model: nn.Module, images: np.ndarray) -> Self:
        """Learn the filters from 8-bit images. The first axis, a flat patch, is left out."""
        products = torch.zeros((), dtype=torch.float64)
        count = 0
        for rows in batches(images):
            patches = patches_of(torch.tensor(images[rows] / 255)).flatten(0, 1)
            products = products + patches.T @ patches
            count += len(patches)
        variances, axes = np.linalg.eigh((products / count).numpy())
        whitening = axes / np.sqrt(variances.clip(min=0) + WHITENING_RIDGE)
        return cls(model, whitening[:, 1:])

    def __call__(self, x: Tensor) -> dict[str, Tensor]:
        """Compute the features of a batch of floats, with their gradient."""
        return self._groups(x, self.model(x))

    def rows(self, images: np.ndarray) -> FeatureGroups:
        """Compute the features of images that have already been checked."""
        _, groups = self.predictions_and_rows(images)
        return groups

    @torch.no_grad()
    def predictions_and_rows(self, images: np.ndarray) -> tuple[NDArray[np.int64], FeatureGroups]:
        """Compute the model's classes, which come at no further cost, and the features."""
        predictions = []
        parts = []
        with evaluating(self.model):
            for rows in batches(images, self.model):
                x = as_tensor(images[rows], self.model)
                logits = self.model(x)
                predictions.append(logits.argmax(dim=1))
                parts.append(self._groups(x, logits))
        groups = {}
        for name in parts[0]:
            groups[name] = finite(torch.cat([part[name] for part in parts]).numpy())
        return torch.cat(predictions).cpu().numpy(), groups

    def _groups(self, x: Tensor, logits: Tensor) -> dict[str, Tensor]:
        groups = self._behaviour(x, logits.float()) | self._appearance(x.float())
        stacked = {name: torch.column_stack(columns) for name, columns in groups.items()}
        # Not every device has float64.
        return {name: group.cpu().double() for name, group in stacked.items()}

    def _behaviour(self, x: Tensor, logits: Tensor) -> dict[str, list[Tensor]]:
        """Compute the features that consult the model, as lists of columns."""
        raise NotImplementedError

    def _appearance(self, x: Tensor) -> dict[str, list[Tensor]]:
        """Compute the features that depend only on the pixels, as lists of columns."""
        raise NotImplementedError


def joined(groups: FeatureGroups) -> Floats:
    """Put the groups of features side by side, in the order of their names."""
    return np.column_stack([groups[name] for name in sorted(groups)])


def patches_of(x: Tensor) -> Tensor:
    """Return every 3 × 3 patch of each image, minus the patch's mean."""
    patches = functional.unfold(x, 3).mT
    return patches - patches.mean(dim=2, keepdim=True)


class Score:
    """A score maps each row of features to a number, which is high for an attacked image.

    Each subclass is a dataclass, whose fields have the names of the arrays in a saved detector.
    """

    @classmethod
    def fit(cls, negatives: Floats, attacks: Sequence[Floats]) -> Self:
        """Learn from the features of images that were not attacked, and of each attack."""
        raise NotImplementedError

    def __call__(self, rows: Tensor) -> Tensor:
        """Score the rows of a tensor, with a gradient."""
        raise NotImplementedError

    def log_odds(self, rows: Tensor) -> Tensor:
        """Return the log-odds of each training attack against no attack, a column for each."""
        raise NotImplementedError

    def scores(self, rows: Floats) -> Floats:
        """Score the rows of an array."""
        return self(torch.tensor(rows)).numpy()


def moments(rows: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the standard deviation of each feature."""
    return rows.mean(axis=0), rows.std(axis=0) + LEAST_SPREAD


def standardised(rows: Tensor, centre: Floats, spread: Floats) -> Tensor:
    """Express the features in standard deviations, and compress their tails with arsinh."""
    return ((rows - rows.new_tensor(centre)) / rows.new_tensor(spread)).asinh()


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A Gaussian describes the usual values of the features of some clean images."""

    centre: Floats
    """The mean of each feature."""
    spread: Floats
    """The standard deviation of each feature."""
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
        """Return the logarithm of each row's squared Mahalanobis distance."""
        offset = standardised(rows, self.centre, self.spread) - rows.new_tensor(self.origin)
        whitened = offset @ rows.new_tensor(self.whitening)
        return (whitened.square().sum(dim=1) + DISTANCE_OFFSET).log()


@dataclass(frozen=True, eq=False)
class Novelty:
    """The test of novelty has a Gaussian for unchanged images, and one for each harmless change.

    An image is unlike them if it is far from every one. A single Gaussian for all the versions
    would be too wide to exclude anything.
    """

    gaussians: list[Gaussian]
    calibration: Floats
    """For each version, the distances of the calibration images from its Gaussian."""

    @classmethod
    def fit(cls, versions: Sequence[Floats]) -> Self:
        """Fit a Gaussian to the features of each version of the images, with no calibration."""
        return cls([Gaussian.of(rows) for rows in versions], np.empty((len(versions), 0)))

    def calibrated(self, versions: Sequence[Floats]) -> Self:
        """Return a copy that is calibrated on the same versions of other images."""
        pairs = zip(self.gaussians, versions, strict=True)
        return replace(self, calibration=np.stack([_distances(*pair) for pair in pairs]))

    def p_values(self, rows: Floats) -> Floats:
        """Return the largest of the versions' p-values, or NaN if there is no calibration."""
        if self.calibration.size == 0:
            return np.full(len(rows), np.nan)
        each = [
            conformal.p_values(calibration, _distances(gaussian, rows))
            for gaussian, calibration in zip(self.gaussians, self.calibration, strict=True)
        ]
        return np.max(each, axis=0)


def _distances(gaussian: Gaussian, rows: Floats) -> Floats:
    return gaussian.distance(torch.tensor(rows)).numpy()


def patch_attack(
    model: nn.Module, rng: Generator, x: Tensor, y: Tensor, loss: Loss, steps: int
) -> Tensor:
    """Put a square of noise at a random place in each image, and improve it by signed steps."""
    height, width = x.shape[2:]
    inside = torch.zeros_like(x)
    for mask in inside:
        side = max(1, round(rng.uniform(*PATCH_SIDES) * min(height, width)))
        top, left = rng.integers(0, (height - side + 1, width - side + 1))
        mask[:, top : top + side, left : left + side] = 1
    noise = torch.tensor(rng.random(x.shape)).to(x)
    return ascend(total_loss(model, loss), x.lerp(noise, inside), y, radius=inside, steps=steps)


class Design(NamedTuple):
    """A design says what a detector reads, how it scores that, and which attacks it learns from."""

    features: type[Features]
    score: type[Score]
    attacks: Collection[str]
    successes: Callable[[Features, str, np.ndarray, np.ndarray, int], FeatureGroups]
    """This runs the named attack on images of given classes, with a seed, and reads its successes.

    It returns no groups if the attack never succeeds.
    """
