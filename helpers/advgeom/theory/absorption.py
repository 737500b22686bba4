"""What prime quantization absorbs, and how often it collides (paper 2, 5.1, 5.2 and appendix C)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from advgeom import _checks as check
from advgeom._checks import Floats
from advgeom.theory.primes import absorption_radius, bracket, prime_quantize, primes, scale


def absorbing_interval(x: ArrayLike, key: ArrayLike, k: int) -> tuple[Floats, Floats]:
    """The step that each pixel is on: T is unchanged exactly for low ≤ x + η < high.

    The first and last steps are unbounded, since pixels are clipped.
    """
    table = primes(k)
    index = np.searchsorted(table, np.rint(prime_quantize(x, key, k) * 10**k).astype(np.int32))
    up = np.asarray(key, dtype=int)
    low = table[np.maximum(index - up, 0)] + up
    high = table[np.minimum(index + 1 - up, len(table) - 1)] + up
    low, high = np.where(index == 0, -np.inf, low), np.where(index == len(table) - 1, np.inf, high)
    return low / 10**k, high / 10**k


def safe_radius(x: ArrayLike, k: int) -> Floats:
    """Proposition 1, repaired: a perturbation up to this size is absorbed under either bit."""
    return np.maximum(absorption_radius(x, k) - 1 / 10**k, 0)


def crossing_budget(x: ArrayLike, k: int) -> Floats:
    """Theorem 4, repaired: within this budget, some perturbation changes T under each bit.

    It is the absorption radius plus one grid step, except toward the two ends of the range, where
    clamping leaves only one way to go.
    """
    n, table = scale(x, k), primes(k)
    below, above = bracket(n, k)
    below = np.where(below == table[-1], table[-2], below)
    down = np.where(below > 2, n - below, np.inf)
    up = np.where(above < table[-1], np.maximum(above, 3) - n, np.inf)
    return (np.minimum(down, up) + 1) / 10**k


def largest_gap(k: int) -> int:
    """The largest difference of consecutive primes up to 10^k."""
    return int(np.diff(primes(k)).max())


def gap_envelope(k: int, C0: float = 42) -> float:
    """G_k of Assumption 1. The default is the least whole C0 for which it is true."""
    N = 10 ** check.integer("k", k, 2, 308)  # the range of a float
    return check.number("C0", C0, 0) + N / (25 * math.log(N) ** 2)


def collision_probability(k: int, bit: int) -> float:
    """The exact chance that two independent uniform pixels quantize to the same prime."""
    table, up = primes(k), check.integer("bit", bit, 0, 1)
    starts = table[:-1] + 1 if up else table[1:]
    return float(np.sum((np.diff(np.r_[0, starts, 10**k]) / 10**k) ** 2))


def log10_collision_bound(k: int, d: int, density: float = 1.0) -> float:
    """Lemma 2 with the true largest gap: log₁₀ of (Λ²G/10^k)^d, for pixel densities up to Λ."""
    per_pixel = check.number("density", density, 1) ** 2 * largest_gap(check.integer("k", k, 2))
    return check.integer("d", d) * math.log10(per_pixel / 10**k)
