"""Small problems for the checks, and optimisers that solve them without the formulas under test.

Paper 1's linear embedders come first, and then paper 2's neighbourhoods.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from advgeom._checks import Floats
from advgeom.claims.claim import Rng
from advgeom.theory.pencil import Pencil

PAPER_N = 190  # the sentences in the paper's experiments
PAPER_D = 768  # the size of its target's embedding
COMPLEX_STEP = 1e-20  # nothing is subtracted, so it can be far below rounding
Map = Callable[[np.ndarray], np.ndarray]
CIFAR_D = 3 * 32 * 32


@dataclass(frozen=True)
class Linear:
    """Two linear embedders and a unit readout."""

    J_M: Floats
    J_P: Floats
    z: Floats
    w: Floats
    b: float

    @classmethod
    def random(cls, rng: Rng, q: int = 3, d: int = 4) -> Self:
        z, w = rng.normal(size=(2, d))
        J_M = rng.normal(size=(d, q))
        J_P = rng.normal(size=(q + 3, q))  # tall, and so well conditioned
        return cls(J_M, J_P, z, w / np.linalg.norm(w), b=rng.normal())

    @property
    def pencil(self) -> Pencil:
        return Pencil(self.J_M, self.J_P)

    @property
    def s0(self) -> float:
        return float(self.w @ self.z + self.b)

    @property
    def gradient(self) -> Floats:
        return self.w @ self.J_M

    @property
    def Z(self) -> float:
        return self.pencil.flip_budget(self.z, self.w, self.b)

    def worst_displacement(self, rng: Rng) -> float:
        """Return the largest score change per unit of budget, by search."""
        return np.sqrt(best_ratio(self.gradient[None], self.J_P, rng))

    def to_chart(self, points: Floats) -> Floats:
        """Return steps whose lengths under the proxy are the Euclidean lengths of these rows."""
        return points @ np.linalg.inv(np.linalg.qr(self.J_P, "r")).T


def maximise(f: Callable[[Floats], float], size: int, rng: Rng) -> float:
    """Return the largest value of a function that depends only on its argument's direction."""
    *_, second, first = sorted(rng.normal(size=(30, size)), key=f)
    scale = abs(f(first)) or 1  # the optimiser's tolerance is absolute
    runs = [minimize(lambda u: -f(u) / scale, u, jac="3-point", tol=1e-9) for u in (second, first)]
    return scale * max(-run.fun for run in runs)


def best_ratio(J_M: Floats, J_P: Floats, rng: Rng, nu: float = 0.0) -> float:
    """Return the largest ‖J_M u‖² / (‖J_P u‖² + ν‖u‖²), by search."""

    def ratio(u: Floats) -> float:
        return float(np.sum((J_M @ u) ** 2) / (np.sum((J_P @ u) ** 2) + nu * u @ u))

    return maximise(ratio, J_M.shape[1], rng)


def smooth_map(rng: Rng, d: int, q: int, unit: bool = False) -> Map:
    """Return a random nonlinear embedder, with outputs of unit length if asked."""
    weights = rng.normal(size=(d, q))
    offset = rng.normal(size=d) / 2

    def embed(u: np.ndarray) -> np.ndarray:
        e = np.tanh(weights @ u + offset)
        return e / np.sqrt(e @ e) if unit else e

    return embed


def jacobian(f: Map, q: int) -> Floats:
    """Return the derivative at the origin, exact to rounding by the complex step."""
    return np.array([f(1j * COMPLEX_STEP * axis).imag / COMPLEX_STEP for axis in np.eye(q)]).T


def circle(count: int) -> Floats:
    """Return evenly spaced unit vectors of the plane."""
    angle = 2 * np.pi * np.arange(count) / count
    return np.c_[np.cos(angle), np.sin(angle)]


def greedy_net(rng: Rng, q: int, radius: float, spacing: float) -> int:
    """Return how many random points of a ball it takes to come within ``spacing`` of the rest."""
    in_cube = rng.uniform(-radius, radius, (4000, q))
    uncovered = in_cube[np.linalg.norm(in_cube, axis=1) <= radius]
    size = 0
    while len(uncovered):
        centre = uncovered[0]
        uncovered = uncovered[np.linalg.norm(uncovered - centre, axis=1) > spacing]
        size += 1
    return size


def chord(u: float) -> float:
    """Return the true distance under the proxy (cos u, sin u), which linearises to abs(u)."""
    return float(np.hypot(np.cos(u) - 1, np.sin(u)))


@dataclass(frozen=True)
class Neighbourhood:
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
    def K(self) -> int:
        return len(self.radii)

    @property
    def radius(self) -> float:
        return float(self.radii[-1])

    @property
    def diameter(self) -> float:
        return float(self.distances.max())


def line(*points: float) -> Floats:
    """Return the distance matrix of points on a line."""
    return abs(np.subtract.outer(points, points)).astype(float)


def random_pairs(rng: Rng, count: int = 300) -> Iterator[tuple[Neighbourhood, Neighbourhood]]:
    """Yield planar neighbourhoods of 2 to 5 points, of very uneven sizes to test the bounds."""
    for _ in range(count):
        K = int(rng.integers(2, 6))
        Z = uneven_points(rng, K, mean=1, sigma=1.5)
        P = uneven_points(rng, K, mean=-2, sigma=1.5)
        yield Neighbourhood.of(0, Z, K), Neighbourhood.of(0, P, K)


def uneven_points(rng: Rng, count: int, mean: float, sigma: float) -> Floats:
    """Draw Gaussian points of the plane, each stretched by its own log-normal factor."""
    return rng.normal(size=(count, 2)) * rng.lognormal(mean, sigma, (count, 1))


def random_attacks(rng: Rng) -> Iterator[tuple[Neighbourhood, Neighbourhood, Neighbourhood, float]]:
    """Yield a clean and an attacked neighbourhood in Z, one in P, and how far the query moved."""
    for _, P in random_pairs(rng):
        shift = rng.normal(0, 0.2, 2)
        references = uneven_points(rng, P.K + 1, mean=1, sigma=2)
        clean = Neighbourhood.of(0, references, P.K)
        attacked = Neighbourhood.of(shift, references, P.K)
        yield clean, attacked, P, float(np.linalg.norm(shift))
