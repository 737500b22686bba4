"""The slow steps of a fit. Each makes a set of images and reads their features, by itself."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from advgeom.data import changes
from advgeom.tools.detect.calibrated import aimed_attacks, training_attacks
from advgeom.tools.detect.calibrated.features import FeatureExtractor, FeatureGroups
from advgeom.tools.detect.calibrated.score import DetectionScore
from advgeom.tools.detect.calibrated.tolerant_features import TolerantFeatures
from advgeom.tools.detect.calibrated.tolerant_score import TolerantScore

SELF_TEST = 4  # one held-out image in this many is attacked
MOST_TESTED = 100
MIXTURES = "harmless: mixtures"
Compute = Callable[[], FeatureGroups]


class Design(NamedTuple):
    """What a detector reads, how it scores that, and which attacks it learns from."""

    features: type[FeatureExtractor]
    score: type[DetectionScore] | type[TolerantScore]
    attacks: Collection[str]
    successes: Callable[[FeatureExtractor, str, np.ndarray, np.ndarray, int], FeatureGroups]


def design(harmless: Sequence[str]) -> Design:
    """That of a tolerant detector, or with no ``harmless`` change, that for a fixed source."""
    if harmless:
        return Design(
            TolerantFeatures, TolerantScore, aimed_attacks.ATTACKS, aimed_attacks.successes
        )
    return Design(
        FeatureExtractor, DetectionScore, training_attacks.ATTACKS, training_attacks.successes
    )


@dataclass(frozen=True)
class Plan:
    """Names the steps. Each has a seed of its own, so their order does not matter."""

    features: FeatureExtractor
    harmless: tuple[str, ...]
    seed: int

    def negatives(self, images: np.ndarray) -> dict[str, Compute]:
        """The training images as they are, under each change, and under mixtures of changes."""
        steps: dict[str, Compute] = {"clean": partial(self.features.rows, images)}
        for text in self.harmless:
            name = f"harmless: {text}"
            steps[name] = partial(self._changed, name, text, images[self._some(name, len(images))])
        if self.harmless:
            steps[MIXTURES] = partial(self._mixed, images[self._some(MIXTURES, len(images))])
        return steps

    def attacks(self, images: np.ndarray, y: np.ndarray) -> dict[str, Compute]:
        """The training images on which each attack succeeds."""
        steps = {}
        for name in design(self.harmless).attacks:
            rows = self._some(name, len(images))
            steps[name] = self._attack(name, images[rows], y[rows])
        return steps

    def calibration(self, images: np.ndarray) -> dict[str, Compute]:
        """The held-out images as they are, and under each change."""
        steps: dict[str, Compute] = {"calibration": partial(self.features.rows, images)}
        for text in self.harmless:
            name = f"calibration: {text}"
            steps[name] = partial(self._changed, name, text, images)
        return steps

    def self_test(self, images: np.ndarray, y: np.ndarray) -> dict[str, Compute]:
        """Each attack's successes on some of the held-out images."""
        rows = slice(min(len(images) // SELF_TEST, MOST_TESTED))
        names = design(self.harmless).attacks
        return {f"self-test: {name}": self._attack(name, images[rows], y[rows]) for name in names}

    def _some(self, name: str, count: int) -> np.ndarray | slice:
        """A tolerant detector has many steps, so each takes a random half of the images."""
        if not self.harmless:
            return slice(None)
        return self._generator(f"half for {name}").permutation(count)[: count // 2]

    def _attack(self, name: str, images: np.ndarray, y: np.ndarray) -> Compute:
        return partial(design(self.harmless).successes, self.features, name, images, y, self.seed)

    def _changed(self, name: str, text: str, images: np.ndarray) -> FeatureGroups:
        return self.features.rows(changes.parse(text)(images, self._generator(name)))

    def _mixed(self, images: np.ndarray) -> FeatureGroups:
        declared = [changes.parse(text) for text in self.harmless]
        return self.features.rows(changes.mixed(images, declared, self._generator(MIXTURES)))

    def _generator(self, name: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, *name.encode()])
