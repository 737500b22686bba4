"""A finite set of paraphrases against the continuous attacker (paper 1, section 7).

Candidates are rows of chart coordinates, and the length of a step u is ‖J_P u‖.
"""

import math
from collections.abc import Sized

import numpy as np
import scipy.stats
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.special import gammaln

from advgeom import _checks as check
from advgeom._checks import Floats
from advgeom.theory.pencil import Pencil

MAX_GRID_DIMENSION = 3  # beyond it, a grid of GRID_POINTS is too coarse to bound anything
GRID_POINTS = 40_000
RANDOM_PROBES = 2000
LOG_TINY = -690  # below this, a count over exp(·) may overflow
ROUNDING = 1e-9  # so that a density that integrates to exactly 1 is accepted


def finite_displacement(score: float, scores: ArrayLike, distances: ArrayLike, eta: float) -> float:
    """Return D^fin, the largest move toward the boundary by a candidate within budget, or 0.

    The search reaches the boundary if this is at least abs(score) (Definition 7.1).

    Args:
        score: The original text's signed score, wᵀz + b.
        scores, distances: The K candidates' true scores, and their proxy distances from the text.
        eta: The budget η.
    """
    score = check.number("score", score)
    eta = check.number("eta", eta, 0)
    check.dense("scores", scores)
    check.dense("distances", distances)
    if all(isinstance(x, Sized) and len(x) == 0 for x in (scores, distances)):
        return 0.0  # a search may find no candidate
    scores = check.array("scores", scores, None)
    valid = check.lengths("distances", distances, len(scores)) <= eta
    toward = score - scores if score >= 0 else scores - score
    return float(toward[valid].max(initial=0))


def linear_displacement(
    score: float, gradient: ArrayLike, candidates: ArrayLike, J_P: ArrayLike, eta: float
) -> float:
    """Return D^lin, the :func:`finite_displacement` with linearised scores and distances.

    Args:
        score: The original text's signed score, wᵀz + b.
        gradient: The score's gradient in the chart, J_Mᵀw, of length q.
        candidates: The candidates' coordinates in the chart, K × q.
        J_P: The proxy's Jacobian, d_P × q. The length of a step u is ‖J_P u‖.
        eta: The budget η.
    """
    candidates, J_P = _candidates(candidates, J_P)
    changes = candidates @ check.array("gradient", gradient, J_P.shape[1])
    distances = np.linalg.norm(candidates @ J_P.T, axis=1)
    return finite_displacement(score, check.number("score", score) + changes, distances, eta)


def covering_radius(candidates: ArrayLike, J_P: ArrayLike, radius: float) -> tuple[float, float]:
    """Return lower and upper bounds on how far a point of a ball is from every candidate.

    The ball has this ``radius`` about the text. ``candidates`` is K × q, and a step u has length
    ‖J_P u‖. The bounds are close for up to three dimensions, where a grid is searched. Beyond that
    the lower one comes from random probes, and the upper one from the triangle inequality.
    """
    candidates, J_P = _candidates(candidates, J_P)
    radius = check.number("radius", radius, 0)
    q = np.linalg.matrix_rank(J_P)
    if q == 0:  # every distance is zero
        return 0.0, 0.0
    points = candidates @ J_P.T @ np.linalg.svd(J_P, full_matrices=False).U[:, :q]
    if q <= MAX_GRID_DIMENSION:
        axis, step = np.linspace(-1, 1, round(GRID_POINTS ** (1 / q)), retstep=True)
        probes = np.stack(np.meshgrid(*[axis] * q), axis=-1).reshape(-1, q)
        slack = radius * float(step) * math.sqrt(q) / 2
    else:
        probes = np.random.default_rng(0).standard_normal((RANDOM_PROBES, q))
        slack = math.inf
    # Pulling a grid point into the ball brings it no further from any point of the ball.
    probes *= radius / np.maximum(np.linalg.norm(probes, axis=1, keepdims=True), 1)
    distances, _ = KDTree(points).query(probes)
    lower = float(distances.max())
    upper = float(min(lower + slack, radius + np.linalg.norm(points, axis=1).min()))
    return min(lower, upper), upper  # in order despite rounding


def certified_budget(eta: float, cover: float) -> float:
    """Return η − 2δ, the budget that a failed search at budget η proves safe (Corollary 7.4).

    The candidates must come within δ = ``cover`` of every point of the ball of radius η − δ, and
    that ball must lie inside the chart. The result is never below 0.
    """
    return max(check.number("eta", eta, 0) - 2 * check.number("cover", cover, 0), 0.0)


def log_ball_cover(q: int, radius: float, spacing: float) -> float:
    """Return the log of (1 + 2 · radius / spacing)^q, a bound on a ball's covering number."""
    ratio = check.number("radius", radius, 0) / check.positive("spacing", spacing)
    return check.integer("q", q) * math.log1p(2 * ratio)


def cover_probability(
    K: int, q: int, eta: float, cover: float, kappa: float | None = None
) -> float:
    """Bound from below the chance that K random candidates are a cover (Proposition 7.5).

    It is 1 − N(1 − p)^K, where N small balls must all be hit, each with a chance of at least p.

    Args:
        K: The number of independent candidates.
        q: The dimension of the chart.
        eta: The budget η.
        cover: The distance δ within which they must cover the ball of radius η − δ.
        kappa: Their least density, divided by √det B. By default they are uniform in the ball.
    """
    log_cells, log_hit = _cells(q, eta, cover, kappa)
    log_failure = log_cells + check.integer("K", K) * math.log1p(-math.exp(log_hit))
    return -math.expm1(log_failure) if log_failure < 0 else 0.0


def candidates_needed(
    q: int, eta: float, cover: float, delta: float = 0.05, kappa: float | None = None
) -> float:
    """Return how many random candidates make :func:`cover_probability` at least 1 − ``delta``.

    The other arguments are that function's. The number grows exponentially with q (Remark 7.6).
    """
    log_cells, log_hit = _cells(q, eta, cover, kappa)
    needed = log_cells + math.log(1 / check.probability("delta", delta))
    return float(np.ceil(needed * math.exp(-log_hit))) if log_hit > LOG_TINY else math.inf


def aligned_candidates(
    pencil: Pencil, z: ArrayLike, w: ArrayLike, b: float, eta: float, K: int
) -> Floats:
    """Return K candidates, K × q, that cover the flip direction up to η within η/2K.

    They reach a share 1 − 1/2K of the best displacement (Proposition 7.7). ``pencil`` and ``z`` are
    the text's pencil and embedding, and ``w`` and ``b`` are the readout.
    """
    steps = check.number("eta", eta, 0) * (np.arange(check.integer("K", K)) + 0.5) / K
    return np.outer(steps, pencil.flip_direction(z, w, b))


def rate_upper_bound(successes: int, n: int, delta: float = 0.05) -> float:
    """Return Clopper and Pearson's upper bound on a rate, from ``successes`` in ``n`` trials.

    It fails with probability at most ``delta``. With no success it is 1 − δ^(1/n) (section 7.2).
    """
    n = check.integer("n", n)
    delta = check.probability("delta", delta)
    if check.integer("successes", successes, 0, n) == n:
        return 1.0
    return float(scipy.stats.beta.isf(delta, successes + 1, n - successes))


def rate_lower_bound(successes: int, n: int, delta: float = 0.05) -> float:
    """Return Clopper and Pearson's lower bound on a rate, from ``successes`` in ``n`` trials.

    It fails with probability at most ``delta``.
    """
    failures = check.integer("n", n) - check.integer("successes", successes, 0, n)
    return 1 - rate_upper_bound(failures, n, delta)


def _cells(q: int, eta: float, cover: float, kappa: float | None) -> tuple[float, float]:
    """Return the logs of the number of small balls, and of the chance of hitting a given one."""
    q = check.integer("q", q)
    eta = check.positive("eta", eta)
    cover = check.positive("cover", cover)
    if cover >= eta:
        raise ValueError(f"cover must be less than eta, not {cover}")
    log_mass = 0.0  # of the whole ball, at the least density
    if kappa is not None:
        log_volume = q * math.log(eta * math.sqrt(math.pi)) - gammaln(q / 2 + 1)
        log_mass = math.log(check.positive("kappa", kappa)) + log_volume
        if log_mass > ROUNDING:
            raise ValueError("kappa is too large: the density would integrate to more than 1")
    log_cells = log_ball_cover(q, eta - cover, cover / 2)
    log_hit = log_mass + q * math.log(cover / (2 * eta))
    return log_cells, log_hit


def _candidates(candidates: ArrayLike, J_P: ArrayLike) -> tuple[Floats, Floats]:
    J_P = check.array("J_P", J_P, None, None)
    return check.array("candidates", candidates, None, J_P.shape[1]), J_P
