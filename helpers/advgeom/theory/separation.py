"""Bounds on GW² between two neighbourhoods, and the GW gap τ (paper 2, 5.5, 5.6 and appendix G).

A neighbourhood enters through its ``radii``: the distances from the query to its K points. The
bounds are tested against :func:`exact_gw`, which enumerates the matchings of tiny spaces.
"""

import math
from dataclasses import dataclass
from functools import cache
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike

from advgeom import _checks as check

MAX_POINTS = 8  # 40,320 permutations
ROUNDING = 1e-12  # a curvature this small, beside the largest in the other direction, is zero


def separation_gap(radii: ArrayLike, outer: int) -> float:
    """Return γ, the jump in distance between the ``outer`` furthest neighbours and the rest."""
    radii = np.sort(check.lengths("radii", radii, None))
    K = check.integer("radii (its length)", len(radii), 2)
    outer = check.integer("outer", outer, 1, K - 1)
    return float(radii[-outer] - radii[-outer - 1])


def gw_upper_bound(radius_Z: float, radius_P: float, K: int) -> float:
    """Return 4(1 − 1/K)(R_Z + R_P)², the upper bound on GW² of equation (7) and Theorem 11."""
    total = check.number("radius_Z", radius_Z, 0) + check.number("radius_P", radius_P, 0)
    return 4 * (1 - 1 / check.integer("K", K, 2)) * total**2


def gw_lower_bound(gap: float, radius_P: float, theta: float, *, printed: bool = False) -> float:
    """Return 2θ(1 − θ)(γ − 2R_P)₊², for a share θ of outer neighbours (Theorems 2 and 10).

    This is our repair. ``printed=True`` gives the paper's 2θ², which is wrong for θ above one half.
    """
    theta = check.probability("theta", theta)
    excess = max(check.number("gap", gap, 0) - 2 * check.number("radius_P", radius_P, 0), 0)
    share_of_pairs = 2 * theta * (theta if printed else 1 - theta)
    return share_of_pairs * excess**2


@dataclass(frozen=True)
class Envelope:
    """An interval known to hold GW²."""

    lower: float
    upper: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "lower", check.number("lower", self.lower, low=0))  # it is frozen
        object.__setattr__(self, "upper", check.number("upper", self.upper, low=self.lower))


def gw_envelope(radii_Z: ArrayLike, radii_P: ArrayLike) -> Envelope:
    """Return the tightest bounds on one query's GW², over every split of its neighbours."""
    radii_Z = check.lengths("radii_Z", radii_Z, None)
    K = check.integer("radii_Z (its length)", len(radii_Z), 2)
    R_P = check.lengths("radii_P", radii_P, K).max()
    lower = max(gw_lower_bound(separation_gap(radii_Z, h), R_P, h / K) for h in range(1, K))
    return Envelope(lower, gw_upper_bound(radii_Z.max(), R_P, K))


def gw_gap(clean: Envelope, attacked: Envelope) -> float:
    """Return the GW gap τ of Theorem 3: the distance between two intervals, or 0 if they meet."""
    return max(attacked.lower - clean.upper, clean.lower - attacked.upper, 0.0)


def is_attacked(estimate: float, clean: Envelope, attacked: Envelope) -> bool:
    """Apply Lemma 4's midpoint rule, which is right if the estimate of GW² errs by under τ/2."""
    if gw_gap(clean, attacked) == 0:
        raise ValueError("clean and attacked overlap, so no threshold separates them")
    estimate = check.number("estimate", estimate)
    if attacked.lower > clean.upper:
        return estimate > (clean.upper + attacked.lower) / 2
    return estimate < (attacked.upper + clean.lower) / 2


def entropic_slack(epsilon: float, K: int) -> float:
    """Return ε ln K, the most that the KL term adds to GW². Corollary 8 allows twice this."""
    return check.positive("epsilon", epsilon) * math.log(check.integer("K", K))


def exact_gw(C1: ArrayLike, C2: ArrayLike) -> Envelope:
    """Return certified bounds on GW² between two spaces of K ≤ 8 equally weighted points.

    The upper bound is the best permutation. The two coincide when the energy is concave on the
    plans, as it is for Euclidean distances. Otherwise, with κ its largest curvature, the energy
    less κ‖T‖² is concave, and no plan beats a permutation by more than κ(K − 1)/K².

    >>> exact_gw([[0, 1], [1, 0]], [[0, 3], [3, 0]])
    Envelope(lower=2.0, upper=2.0)
    """
    C1 = check.distance_matrix("C1", check.lengths("C1", C1, None, None))
    K = check.integer("C1 (its size)", len(C1), 2, MAX_POINTS)
    C2 = check.distance_matrix("C2", check.lengths("C2", C2, K, K))
    for name, C in (("C1", C1), ("C2", C2)):
        if C.diagonal().any():
            raise ValueError(f"{name} must have a zero diagonal")
    pairs = C1[np.triu_indices(K, 1)]
    permuted = C2.ravel()[_relabelled_pairs(K)]
    closest = permuted[np.argmax(permuted @ pairs)]  # all rows have the same length
    upper = 2 * float(np.sum((pairs - closest) ** 2)) / K**2

    centre = np.eye(K) - 1 / K
    spectrum_1 = np.linalg.eigvalsh(centre @ C1 @ centre)
    spectrum_2 = np.linalg.eigvalsh(centre @ C2 @ centre)
    products = np.outer(spectrum_1, spectrum_2)
    curvature = -2 * float(products.min())
    if curvature <= ROUNDING * products.max():
        return Envelope(upper, upper)
    return Envelope(max(upper - curvature * (K - 1) / K**2, 0.0), upper)


@cache
def _relabelled_pairs(K: int) -> np.ndarray:
    """Return the flat indices to which each permutation sends the pairs i < j."""
    orders = np.array(list(permutations(range(K))))
    i, j = np.triu_indices(K, 1)
    return orders[:, i] * K + orders[:, j]
