"""The extensions that paper 1 sketches in section 9, made precise."""

import math

import numpy as np
import scipy.stats
from numpy.typing import ArrayLike

from advgeom import _checks as check
from advgeom.theory.pencil import Pencil


def multiclass_margin(
    pencil: Pencil, z: ArrayLike, label: int, W: ArrayLike, b: ArrayLike, eta: float
) -> float:
    """Return the least logit gap of class ``label`` after the worst attack toward each rival."""
    root = pencil.root
    z = check.array("z", z, pencil.d)
    W = check.array("W", W, None, pencil.d)
    if len(W) < 2:
        raise ValueError("W must have one row for each of at least two classes")
    label = check.integer("label", label, 0, len(W) - 1)
    logits = W @ z + check.array("b", b, len(W))
    displacement = check.number("eta", eta, 0) * np.linalg.norm((W[label] - W) @ root, axis=1)
    return float(np.delete(logits[label] - logits - displacement, label).min())


def nonlinear_budget(pencil: Pencil, score: float, gradient: ArrayLike) -> float:
    """Return the first-order flip budget of a smooth head g, from g(z) and ∇g(z)."""
    gradient = check.array("gradient", gradient, pencil.d)
    score = check.number("score", score)
    if not gradient.any():
        return math.inf if score else 0.0
    return pencil.flip_budget(np.zeros_like(gradient), gradient, score)


def union_budget(pencil: Pencil, z: ArrayLike, W: ArrayLike, b: ArrayLike) -> float:
    """Return the least budget that flips any of several binary readouts, the rows of ``W``."""
    z = check.array("z", z, pencil.d)
    W = check.array("W", W, None, pencil.d)
    scores = W @ z + check.array("b", b, len(W))
    return min(nonlinear_budget(pencil, score, w) for score, w in zip(scores, W, strict=True))


def vc_of_union(v: int, k: int) -> int:
    """Return a bound on the VC dimension of unions of k sets from a class of dimension v."""
    return math.floor(2 * check.integer("v", v) * check.integer("k", k) * math.log2(3 * k))


def fragility_threshold(Z: ArrayLike, miss: float, delta: float = 0.05) -> float:
    """Return a threshold t such that the rule "fragile if Z ≤ t" misses at most a share ``miss``.

    ``Z`` holds the flip budgets of independent texts known to be fragile. The guarantee holds with
    probability 1 − δ over them. If they are too few to give one, the threshold is infinite.
    """
    Z = np.sort(check.budgets("Z", Z))
    miss = check.probability("miss", miss)
    delta = check.probability("delta", delta)
    # With k values above it, a threshold misses too much with probability Binomial(n, miss) ≤ k.
    safe = np.sum(scipy.stats.binom.cdf(np.arange(len(Z)), len(Z), miss) <= delta)
    return float(Z[-safe]) if safe else math.inf
