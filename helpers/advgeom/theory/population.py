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
    """Return the share of texts that can be flipped at each budget (equation 4.6).

    This is the attackability curve, 𝒜(η) = P(Z < η), on a sample.

    Args:
        Z: The n flip budgets, which may be infinite. In the audit's column ``flip_budget``, rows
            without a budget are left out, as in the audit's report, and a warning counts them.
        eta: The budgets η, of any shape. The result has the same shape.

    >>> attackability([0.1, 0.2, np.inf, 0.4], [0.2, 1])
    array([0.25, 0.75])
    """
    Z = np.sort(check.budgets("Z", Z))
    return np.searchsorted(Z, check.lengths("eta", eta), side="left") / len(Z)


def dkw_halfwidth(n: int, delta: float = 0.05) -> float:
    """Return √(ln(2/δ) / 2n), the half-width of the curve's confidence band (Theorem 4.4).

    For one fixed readout and ``n`` independent texts, the sample's attackability is within this
    distance of the population's at all budgets at once, with probability 1 − ``delta``.
    """
    return math.sqrt(math.log(2 / check.probability("delta", delta)) / (2 * check.integer("n", n)))


def dkw_band(Z: ArrayLike, eta: ArrayLike, delta: float = 0.05) -> tuple[Floats, Floats]:
    """Return the lower and the upper edge of the confidence band of Theorem 4.4.

    They are :func:`attackability` of ``Z`` and ``eta``, less and plus :func:`dkw_halfwidth` at
    ``delta``, and clipped to [0, 1].
    """
    Z = check.budgets("Z", Z)
    curve = attackability(Z, eta)
    halfwidth = dkw_halfwidth(len(Z), delta)
    return np.maximum(curve - halfwidth, 0), np.minimum(curve + halfwidth, 1)


def quantile_overlay(margins: ArrayLike, indices: ArrayLike, eta: ArrayLike, beta: float) -> Floats:
    """Return the upper bound P(γ < η√Λ) + β on the attackability at each budget.

    The bound treats the share β of texts with the largest index as flipped, and gives all the
    others the index Λ, which is the 1 − β quantile. That quantile is a sample value, because an
    interpolated one can leave more than a share β of the sample above it.

    Args:
        margins: Each text's distance γ from the decision boundary.
        indices: Each text's λ*, for Theorem 4.2, or its Σ_w, for Remark 4.3.
        eta: The budgets η, of any shape.
        beta: The share β, from 0 to 1.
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
    """Return Ψ(x) of equation (A.6), which holds 1, z, and the upper triangles of zzᵀ and S."""
    z = check.array("z", z, None)
    S = check.array("S", S, len(z), len(z))
    if abs(S - S.T).max() > check.INPUT_ROUNDING * abs(S).max():
        raise ValueError("S must be symmetric: pass the sensitivity matrix, not its root")
    upper = np.triu_indices(len(z))
    return np.r_[1, z, np.outer(z, z)[upper], S[upper]]


def lifted_readout(w: ArrayLike, b: float, eta: float) -> Floats:
    """Return the vector whose product with Ψ(x) is (wᵀz + b)² − η²wᵀSw.

    That product is negative exactly where the text x can be flipped within the budget η.
    """
    w = check.array("w", w, None)
    b = check.number("b", b)
    eta = check.number("eta", eta, 0)
    multiplicity = 2 - np.eye(len(w))  # an entry above the diagonal stands for its mirror too
    pairs = (np.outer(w, w) * multiplicity)[np.triu_indices(len(w))]
    return np.r_[b**2, 2 * b * w, pairs, -(eta**2) * pairs]


def vc_by_lifting(d: int) -> int:
    """Return (d + 1)², a bound on the VC dimension of the attackable sets (Proposition 5.2).

    Whether a text is attackable is a linear threshold on that many features, where ``d`` is the
    size of the embedding.
    """
    return (check.integer("d", d) + 1) ** 2


def vc_by_degree(d: int) -> int:
    """Return 2(d + 2) log₂(32e), a bound on the VC dimension of the attackable sets.

    This is Proposition 5.3. It applies Goldberg and Jerrum's bound to one quartic in d + 2
    parameters, where ``d`` is the size of the embedding. The result is rounded down.
    """
    return math.floor(2 * (check.integer("d", d) + 2) * math.log2(32 * math.e))


def log_growth(v: int, m: int) -> float:
    """Return the log of Sauer's bound on the labellings of m points at VC dimension v."""
    v = check.integer("v", v)
    m = check.integer("m", m)
    everything = m * math.log(2)
    return everything if m <= v else min(everything, v * math.log(math.e * m / v))


def vc_deviation(v: int, n: int, delta: float = 0.05) -> float:
    """Return the largest error of the attackability over all readouts and budgets (Theorem 5.1).

    It is the ε that solves 4 · growth(2n) · exp(−nε²/8) = δ, and says nothing unless it is below 1.

    Args:
        v: The VC dimension, from :func:`vc_by_degree` or :func:`vc_by_lifting`.
        n: The number of independent texts.
        delta: The probability δ with which the bound may fail.
    """
    n = check.integer("n", n)
    delta = check.probability("delta", delta)
    return math.sqrt(8 * (log_growth(v, 2 * n) + math.log(4 / delta)) / n)


def samples_needed(bound: Callable[[int], float], level: float = 1.0) -> int:
    """Return the least sample size n for which ``bound(n) < level``.

    ``bound`` is a function of n, which must stay below ``level`` once it has fallen below it.
    """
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
