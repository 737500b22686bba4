"""How large a neighbourhood can be (paper 2, 5.3, 5.4 and appendices D and E).

Distances are in pixel units. Some envelopes need a condition that the paper leaves out; they are
here to be tested, beside their repairs.
"""

import math
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from advgeom import _checks as check
from advgeom._checks import Floats
from advgeom.theory.primes import largest_gap

Form = Literal["printed", "proved", "repaired"]
Units = Literal["pixels", "paper"]
RANK_ROUNDING = 1e-9  # in floats (1 − 0.7) · 10 is just above 3, and must not be rounded up to 4


def product_distance(spatial: ArrayLike, semantic: ArrayLike, p: float = math.inf) -> Floats:
    """Return the ℓ_p combination of two distances (equations 8 and 9). The paper uses p = ∞."""
    spatial = check.lengths("spatial", spatial)
    semantic = check.lengths("semantic", semantic)
    if semantic.shape != spatial.shape:
        raise ValueError(f"semantic must have the shape of spatial, {spatial.shape}")
    larger = np.maximum(spatial, semantic)
    smaller = np.minimum(spatial, semantic)
    p = float(p) if np.array_equal(p, math.inf) else check.number("p", p, 1)
    # Only a ratio is raised to the power p, so that a large p neither overflows nor underflows.
    ratio = smaller / np.where(larger > 0, larger, 1)
    return larger * (1 + ratio**p) ** (1 / p)


def radius_envelope(median: float, d: int, K: int, delta: float = 0.05) -> float:
    """Return equation (5)'s bound on a neighbourhood's radius, as printed.

    Theorem 6's bound on the diameter is twice this. Both need distances with Gaussian-like tails.
    """
    spread = deviations(K, delta) / math.sqrt(check.integer("d", d))
    return check.number("median", median, 0) * (1 + spread)


def calibrated_radius(radii: ArrayLike, delta: float = 0.05) -> float:
    """Return a radius that a new exchangeable query exceeds with chance ≤ δ, to repair (5).

    It is an order statistic of other queries' ``radii``, and infinite if they are too few.
    """
    radii = np.sort(check.lengths("radii", radii, None))
    delta = check.probability("delta", delta)
    rank = math.ceil((1 - delta) * (len(radii) + 1) - RANK_ROUNDING)
    return float(radii[max(rank, 1) - 1]) if rank <= len(radii) else math.inf


def drift_envelope(d: int, sigma: float, epsilon: float, delta: float = 0.05) -> float:
    """Return equation (22)'s bound on how far an attack moves the embedding.

    Under Assumption 2, it is exceeded with probability at most δ.
    """
    size = check.number("sigma", sigma, 0) * check.number("epsilon", epsilon, 0)
    return size * math.sqrt(check.integer("d", d) / check.probability("delta", delta))


def attacked_diameter(radius: float, shift: float) -> float:
    """Return a bound on an attacked neighbourhood's diameter, which repairs equation (33).

    It comes from the clean neighbourhood's ``radius`` and from the query's displacement, ``shift``.
    """
    return 2 * (check.number("radius", radius, 0) + check.number("shift", shift, 0))


def key_envelope(
    farthest: float,
    d: int,
    k: int,
    K: int,
    delta: float = 0.05,
    form: Form = "repaired",
    units: Units = "pixels",
) -> float:
    """Bound a neighbourhood's diameter in P, from the ``farthest`` reference's distance.

    ``form`` is "printed" (Theorem 8), "proved" (Corollary 5, where its proof ends) or "repaired"
    (true for every key and every query). The paper's constant C_k is twice the largest prime gap.
    In the ``units`` "pixels" it is divided by 10^k, as the quantized pixels are.
    """
    check.choice("form", form, *get_args(Form))
    check.choice("units", units, *get_args(Units))
    sqrt_d = math.sqrt(check.integer("d", d))
    B = deviations(K, delta)
    factor = {"printed": 2 * B / sqrt_d, "proved": sqrt_d * B, "repaired": sqrt_d}[form]
    unit = 10**k if units == "pixels" else 1
    return 2 * check.number("farthest", farthest, 0) + factor * 2 * largest_gap(k) / unit


def deviations(K: int, delta: float = 0.05) -> float:
    """Return B = √(2 ln K) + √(2 ln(2/δ)).

    K Gaussians all stay within B standard deviations, with probability at least 1 − δ.
    """
    K = check.integer("K", K, 2)
    delta = check.probability("delta", delta)
    return math.sqrt(2 * math.log(K)) + math.sqrt(2 * math.log(2 / delta))
