"""Split conformal p-values (Vovk, Gammerman and Shafer 2005; Bates et al. 2023)."""

import math
import sys

import numpy as np
import scipy.special
from numpy.typing import ArrayLike

from advgeom import _checks as check
from advgeom._checks import Floats


def p_values(calibration: ArrayLike, scores: ArrayLike) -> Floats:
    """For each score, return the share of the calibration scores and itself that are at least as
    high.

    If a score is exchangeable with the calibration scores, P(p ≤ α) ≤ α for every α.

    >>> p_values([1, 2, 3], [0, 2, 9])
    array([1.  , 0.75, 0.25])
    """
    ordered = np.sort(check.array("calibration", calibration, None))
    below = np.searchsorted(ordered, check.array("scores", scores, None))
    return (len(ordered) - below + 1) / (len(ordered) + 1)


def least_calibration(false_alarm: float) -> int:
    """Return the fewest calibration scores with which a p-value can be as low as ``false_alarm``.

    >>> least_calibration(0.05)
    19
    """
    false_alarm = check.probability("false_alarm", false_alarm)
    check.number("false_alarm", false_alarm, low=sys.float_info.min)  # its reciprocal is finite
    n = math.floor(1 / false_alarm) - 1
    return n if 1 / (n + 1) <= false_alarm else n + 1


def upper_envelope(calibrations: ArrayLike) -> Floats:
    """Return one set of scores whose p-values are the largest that any row of ``calibrations``
    gives.

    So the guarantee holds for a score that is exchangeable with any one of the rows.

    >>> upper_envelope([[1, 2, 6], [4, 0, 3]])
    array([1., 3., 6.])
    """
    return np.sort(check.array("calibrations", calibrations, None, None), axis=1).max(axis=0)


def false_alarm_interval(n: int, false_alarm: float) -> tuple[float, float]:
    """Return where the true rate of a detector with n calibration scores lies, with a chance of
    95%.

    Its threshold is the kth highest score, so the rate has the distribution Beta(k, n + 1 - k).

    >>> np.round(false_alarm_interval(99, 0.05), 3)
    array([0.017, 0.1  ])
    """
    n = check.integer("n", n)
    k = _flagged_ranks(n, check.probability("false_alarm", false_alarm))
    if k == 0:
        return 0.0, 0.0
    low, high = scipy.special.betaincinv(k, n + 1 - k, [0.025, 0.975])
    return float(low), float(high)


def drift(low: int, total: int, n: int, level: float) -> float:
    """Return the chance that ``low`` or more of ``total`` p-values are at most ``level``.

    They are of a batch that is exchangeable with the n calibration scores. All share one
    threshold, so their count is beta-binomial, and scatters more than a binomial one.

    >>> round(drift(1, 1, 99, 0.05), 3)
    0.05
    """
    from scipy.stats import betabinom  # slow to import

    total = check.integer("total", total)
    low = check.integer("low", low, 0, total)
    n = check.integer("n", n)
    k = _flagged_ranks(n, check.probability("level", level))
    if k == 0:
        return float(low == 0)
    return float(betabinom.pmf(np.arange(low, total + 1), total, k, n + 1 - k).sum())


def _flagged_ranks(n: int, level: float) -> int:
    """Return how many of the n + 1 possible p-values are at most ``level``."""
    return int(np.sum(np.arange(1, n + 2) / (n + 1) <= level))
