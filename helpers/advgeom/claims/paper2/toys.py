"""Small neighbourhoods for paper 2's checks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from advgeom._checks import Floats
from advgeom.claims.claim import Rng


@dataclass(frozen=True)
class Near:
    """The K references nearest to a query: their distances from it, and from one another."""

    radii: Floats
    distances: Floats

    @classmethod
    def of(cls, query: ArrayLike, references: ArrayLike, K: int) -> Self:
        points = np.asarray(references, dtype=float)
        points = points.reshape(len(points), -1)
        radii = np.linalg.norm(points - np.asarray(query), axis=1)
        nearest = radii.argsort()[:K]
        return cls(radii[nearest], cdist(points[nearest], points[nearest]))

    @property
    def radius(self) -> float:
        return float(self.radii[-1])

    @property
    def diameter(self) -> float:
        return float(self.distances.max())


def line(*points: float) -> Floats:
    """The distance matrix of points on a line."""
    return abs(np.subtract.outer(points, points)).astype(float)


def random_pairs(rng: Rng, count: int = 300) -> Iterator[tuple[Near, Near]]:
    """Planar neighbourhoods of 2 to 5 points, of very uneven sizes so that the bounds have work."""
    for _ in range(count):
        K = int(rng.integers(2, 6))
        Z, P = (rng.normal(size=(K, 2)) * rng.lognormal(mean, 1.5, (K, 1)) for mean in (1, -2))
        yield Near.of(0, Z, K), Near.of(0, P, K)
