"""Unregularised GW² between tiny spaces, by enumeration: the truth that bounds are tested on."""

from functools import cache
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike

from advgeom import _checks as check
from advgeom.theory._transport import require_dense
from advgeom.theory.separation import Envelope

MAX_POINTS = 8  # 40,320 permutations
ROUNDING = 1e-12  # a curvature this small, beside the largest in the other direction, is zero


def exact_gw(C1: ArrayLike, C2: ArrayLike) -> Envelope:
    """Certified bounds on GW² between two spaces of K ≤ 8 equally weighted points.

    The upper bound is the best permutation. The two coincide when the energy is concave on the
    plans, as it is for Euclidean distances. Otherwise, with κ its largest curvature, the energy
    less κ‖T‖² is concave, and no plan beats a permutation by more than κ(K − 1)/K².

    >>> exact_gw([[0, 1], [1, 0]], [[0, 3], [3, 0]])
    Envelope(lower=2.0, upper=2.0)
    """
    require_dense(C1=C1, C2=C2)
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
    """For each permutation, the flat indices to which it sends the pairs i < j."""
    orders = np.array(list(permutations(range(K))))
    i, j = np.triu_indices(K, 1)
    return orders[:, i] * K + orders[:, j]
