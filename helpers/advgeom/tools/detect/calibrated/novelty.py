"""Whether an image is unlike the calibration images, whatever became of the model's answer."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch

from advgeom._checks import Arrays, Floats
from advgeom.theory import conformal
from advgeom.tools.detect.calibrated.score import Gaussian

PARTS = [field.name for field in fields(Gaussian)]


@dataclass(frozen=True, eq=False)
class Novelty:
    """A Gaussian for each version of the images: as they are, and under each harmless change.

    An image is unlike them if it is far from every one. A single Gaussian for all the versions
    would be too wide to exclude anything.
    """

    gaussians: list[Gaussian]
    calibration: Floats
    """For each version, the distances of the calibration images from its Gaussian."""

    @classmethod
    def fit(cls, versions: Sequence[Floats]) -> Self:
        """Learn from the rows of features of each version. It is not yet calibrated."""
        return cls([Gaussian.of(rows) for rows in versions], np.empty((len(versions), 0)))

    def calibrated(self, versions: Sequence[Floats]) -> Self:
        """With the same versions of other images."""
        pairs = zip(self.gaussians, versions, strict=True)
        return replace(self, calibration=np.stack([_distances(*pair) for pair in pairs]))

    def p_values(self, rows: Floats) -> Floats:
        """The largest of the versions' p-values, or NaN if it is not calibrated."""
        if self.calibration.size == 0:
            return np.full(len(rows), np.nan)
        each = [
            conformal.p_values(calibration, _distances(gaussian, rows))
            for gaussian, calibration in zip(self.gaussians, self.calibration, strict=True)
        ]
        return np.max(each, axis=0)

    def arrays(self) -> Arrays:
        """As a saved detector holds it."""
        stacked = {
            f"novelty {name}": np.stack([getattr(gaussian, name) for gaussian in self.gaussians])
            for name in PARTS
        }
        return stacked | {"novelty calibration": self.calibration}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Before format 3 there is only the Gaussian of the score itself, with no calibration."""
        if "novelty calibration" not in arrays:
            return cls([Gaussian(*(arrays[name] for name in PARTS))], np.empty((1, 0)))
        stacked = (arrays[f"novelty {name}"] for name in PARTS)
        gaussians = [Gaussian(*parts) for parts in zip(*stacked, strict=True)]
        return cls(gaussians, arrays["novelty calibration"])


def _distances(gaussian: Gaussian, rows: Floats) -> Floats:
    return gaussian.distance(torch.tensor(rows)).numpy()
