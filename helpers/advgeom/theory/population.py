"""Attackability over a population (paper 1, sections 4 and 5).

Section 4 bounds the attackability curve of one fixed readout. Section 5's VC bounds hold for all
affine readouts at once.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from advgeom import _checks as check
from advgeom._checks import Floats

MAX_SAMPLES = 2**200  # where the search for a sample size gives up


def attackability(Z: ArrayLike, eta: ArrayLike) -> Floats:
    """The share of flip budgets ``Z`` strictly below each budget ``eta`` (equation 4.6).

    ``Z`` may be the audit's column ``flip_budget``. Its rows without a budget are left out, as in
    the audit's report, and a warning counts them.

    >>> attackability([0.1, 0.2, np.inf, 0.4], [0.2, 1])
    array([0.25, 0.75])
    """
    Z = np.sort(check.budgets("Z", Z))
    return np.searchsorted(Z, check.lengths("eta", eta), side="left") / len(Z)


def dkw_halfwidth(n: int, delta: float = 0.05) -> float:
    """Theorem 4.4: the curve's largest error over all budgets, with probability 1 − δ."""
    return math.sqrt(math.log(2 / check.probability("delta", delta)) / (2 * check.integer("n", n)))


def dkw_band(Z: ArrayLike, eta: ArrayLike, delta: float = 0.05) -> tuple[Floats, Floats]:
    """The lower and upper edge of the confidence band around :func:`attackability`."""
    Z = check.budgets("Z", Z)
    curve = attackability(Z, eta)
    halfwidth = dkw_halfwidth(len(Z), delta)
    return np.maximum(curve - halfwidth, 0), np.minimum(curve + halfwidth, 1)


def quantile_overlay(margins: ArrayLike, indices: ArrayLike, eta: ArrayLike, beta: float) -> Floats:
    """The bound P(γ < η√Λ) + β on the curve, with Λ the 1 − β quantile of ``indices``.

    With λ* as the index this is Theorem 4.2, and with Σ_w it is Remark 4.3. The quantile is a
    sample value: an interpolated one can leave more than a share β of the sample above it.
    """
    margins = check.lengths("margins", margins, None)
    indices = check.lengths("indices", indices, len(margins), infinite=True)
    eta = check.lengths("eta", eta)
    beta = check.number("beta", beta, 0, 1)
    Lambda = np.quantile(indices, 1 - beta, method="inverted_cdf")
    if Lambda == np.inf:
        return np.where(eta > 0, 1.0, beta)
    Lambda = max(Lambda, np.finfo(float).tiny)  # Λ > 0, so that a zero margin counts
    return np.minimum(attackability(margins, eta * np.sqrt(Lambda)) + beta, 1)


def feature_lift(z: ArrayLike, S: ArrayLike) -> Floats:
    """Ψ(x) of equation (A.6): 1, z, and the upper triangles of zzᵀ and S."""
    z = check.array("z", z, None)
    S = check.array("S", S, len(z), len(z))
    if abs(S - S.T).max() > check.INPUT_ROUNDING * abs(S).max():
        raise ValueError("S must be symmetric: pass the sensitivity matrix, not its root")
    upper = np.triu_indices(len(z))
    return np.r_[1, z, np.outer(z, z)[upper], S[upper]]


def lifted_readout(w: ArrayLike, b: float, eta: float) -> Floats:
    """The vector whose product with Ψ(x) is (wᵀz + b)² − η²wᵀSw: negative where x is attackable."""
    w = check.array("w", w, None)
    b = check.number("b", b)
    eta = check.number("eta", eta, 0)
    multiplicity = 2 - np.eye(len(w))  # an entry above the diagonal stands for its mirror too
    pairs = (np.outer(w, w) * multiplicity)[np.triu_indices(len(w))]
    return np.r_[b**2, 2 * b * w, pairs, -(eta**2) * pairs]


def vc_by_lifting(d: int) -> int:
    """Proposition 5.2: the length of Ψ for an embedding with d coordinates."""
    return (check.integer("d", d) + 1) ** 2


def vc_by_degree(d: int) -> int:
    """Proposition 5.3: Goldberg and Jerrum's bound for one quartic in d + 2 parameters."""
    return math.floor(2 * (check.integer("d", d) + 2) * math.log2(32 * math.e))


def log_growth(v: int, m: int) -> float:
    """Sauer's lemma: the log of the most labellings of m points at VC dimension v."""
    v = check.integer("v", v)
    m = check.integer("m", m)
    everything = m * math.log(2)
    return everything if m <= v else min(everything, v * math.log(math.e * m / v))


def vc_deviation(v: int, n: int, delta: float = 0.05) -> float:
    """Theorem 5.1 with its constant: the ε that solves 4 · growth(2n) · exp(−nε²/8) = δ."""
    n = check.integer("n", n)
    delta = check.probability("delta", delta)
    return math.sqrt(8 * (log_growth(v, 2 * n) + math.log(4 / delta)) / n)


def samples_needed(bound: Callable[[int], float], level: float = 1.0) -> int:
    """The least n with ``bound(n) < level``, for a bound that stays below once it is below."""
    level = check.positive("level", level)
    low, high = 0, 1
    while not bound(high) < level:
        low, high = high, 2 * high
        if high > MAX_SAMPLES:
            raise ValueError(f"bound never falls below {level:g}")
    while high - low > 1:
        middle = (low + high) // 2
        if bound(middle) < level:
            high = middle
        else:
            low = middle
    return high
