"""Statistics with 95% intervals, from one shared set of bootstrap resamples."""

import math
from collections.abc import Callable
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from advgeom import _checks as check
from advgeom._checks import Floats

RESAMPLES = 2000


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def exactly(value: float) -> Estimate:
    """Wrap a count or a formula's value, which has no interval, as an estimate."""
    return Estimate(*[float(value)] * 3)


def share(events: ArrayLike, per: float = 1) -> Estimate:
    """Return how often something happened, with Wilson's interval."""
    n = np.size(events)
    rate = float(np.sum(events)) / n
    z = NormalDist().inv_cdf(0.975)
    shrinkage = 1 + z**2 / n
    centre = (rate + z**2 / (2 * n)) / shrinkage
    half = z * math.sqrt(rate * (1 - rate) / n + (z / (2 * n)) ** 2) / shrinkage
    low = centre - half if rate > 0 else 0.0
    high = centre + half if rate < 1 else 1.0
    return Estimate(per * rate, per * low, per * high)


@lru_cache(maxsize=4)
def resamples(n: int) -> np.ndarray:
    """Return rows of indices: the sample itself, then bootstrap draws fixed by ``n`` alone."""
    return np.vstack([np.arange(n), np.random.default_rng(0).integers(n, size=(RESAMPLES, n))])


@lru_cache(maxsize=4)
def counts(n: int, dtype: type = float) -> Floats:
    """Return how often each sample occurs in each of the :func:`resamples`."""
    return np.array([np.bincount(rows, minlength=n) for rows in resamples(n)], dtype)


def shares(events: ArrayLike) -> Floats:
    """Return the share of true ``events`` on each resample, in float32, which counts exactly."""
    events = np.asarray(events, np.float32)
    return (counts(len(events), np.float32) @ events).astype(float) / len(events)


def means(values: ArrayLike) -> Floats:
    """Return the mean of the rows of ``values`` on each of the :func:`resamples`."""
    values = np.asarray(values, float)
    return counts(len(values)) @ values / len(values)


def medians(values: ArrayLike, rows: ArrayLike | None = None) -> Floats:
    """Return the median on each of the :func:`resamples`.

    If a sample has several values, ``rows`` gives the sample of each, numbered from 0.
    """
    values = np.asarray(values, float)
    rows = np.arange(len(values)) if rows is None else np.asarray(rows)
    order = np.argsort(values)
    weights = counts(rows.max() + 1)
    # Row k says how many of the k + 1 least values each sample has.
    so_far = np.equal.outer(rows[order], np.arange(rows.max() + 1)).cumsum(axis=0, dtype=np.int32)

    def ranked(ranks: Floats) -> Floats:
        """Find the value with ``ranks`` others before it on each resample, by bisection."""
        low = np.zeros(len(weights), int)
        high = np.full(len(weights), len(values) - 1)
        while (low < high).any():
            middle = (low + high) // 2
            is_enough = np.vecdot(weights, so_far[middle]) > ranks
            low = np.where(is_enough, low, middle + 1)
            high = np.where(is_enough, middle, high)
        return values[order][low]

    sizes = weights @ so_far[-1]
    return (ranked((sizes - 1) // 2) + ranked(sizes // 2)) / 2


def spearmans(x: ArrayLike, y: ArrayLike) -> Floats:
    """Return Spearman's correlation on each of the :func:`resamples`."""
    rows = resamples(np.size(x))
    ranks = (pd.DataFrame(np.asarray(values)[rows]).rank(axis=1).to_numpy() for values in (x, y))
    a, b = (rank - rank.mean(axis=1, keepdims=True) for rank in ranks)
    return np.sum(a * b, axis=1) / np.sqrt(np.sum(a * a, axis=1) * np.sum(b * b, axis=1))


def estimate(values: Floats) -> Estimate:
    """Return a statistic with its percentile interval, over the resamples that define it."""
    defined = values[1:][~np.isnan(values[1:])]
    if not defined.size:
        return Estimate(float(values[0]), np.nan, np.nan)
    low, high = np.quantile(defined, [0.025, 0.975], method="inverted_cdf")
    return Estimate(float(values[0]), float(low), float(high))


def resampled(statistic: Callable[..., float], *columns: ArrayLike | pd.DataFrame) -> Floats:
    """Compute a statistic of arrays with a row for each sample, on each resample."""
    arrays = list(map(np.asarray, columns))
    draws = resamples(len(arrays[0]))
    return np.array([statistic(*(a[rows] for a in arrays)) for rows in draws], float)


def bootstrap(statistic: Callable[..., float], *columns: ArrayLike | pd.DataFrame) -> Estimate:
    """Return a statistic of arrays that have one row for each sample, with its interval."""
    return estimate(resampled(statistic, *columns))


def aucs(scores: ArrayLike, events: ArrayLike, groups: ArrayLike = 0) -> Floats:
    """Return the AUC of low ``scores`` for ``events`` on each of the :func:`resamples`.

    Each has a row for each sample. Where they have columns, the AUC is the mean over the columns
    that have both outcomes. The difference of two results is a paired bootstrap.

    With ``groups``, which has the shape of ``events``, only pairs of samples from the same group
    are compared. A sample whose group is NaN is left out.
    """
    shape = np.shape(events)
    events = check.array("events", events).astype(bool).reshape(shape[0], -1)
    n = len(events)
    scores = check.array("scores", scores, infinite=True)
    scores = np.broadcast_to(scores.reshape(n, -1), events.shape)
    groups = np.broadcast_to(groups, shape).reshape(n, -1)
    weights = counts(n)
    total, count = np.zeros((2, len(weights)))
    for score, event, group in zip(scores.T, events.T, groups.T, strict=True):
        hit, miss = weights[:, event], weights[:, ~event]
        wins = (score[event, None] < score[~event]) + 0.5 * (score[event, None] == score[~event])
        together = group[event, None] == group[~event]
        if together.all():
            pairs = hit.sum(axis=1) * miss.sum(axis=1)
        else:
            pairs = np.sum(hit @ together * miss, axis=1)
        total += np.sum(hit @ (wins * together) * miss, axis=1) / np.maximum(pairs, 1)
        count += pairs > 0
    return np.divide(total, count, out=np.full_like(total, np.nan), where=count > 0)
