"""Smoothing leaves a linear classifier as it is, so there its true radius is known exactly."""

import numpy as np
import pytest
from scipy.stats import binom, binomtest, norm

from advgeom.experiments.smoothing import certified_distance, radius_bound

N, SIGMA, DELTA = 2000, 0.5, 0.01
VOTES = np.arange(N + 1)
BOUNDS = radius_bound(VOTES, N, SIGMA, DELTA)


def chance(event, distance):
    """Of a set of vote counts, for a class whose half-space holds the image this deep."""
    return binom.pmf(VOTES, N, norm.cdf(distance / SIGMA))[event].sum()


@pytest.mark.parametrize("votes", [1, 700, 1999, 2000])
def test_the_bound_is_that_of_the_exact_binomial_test(votes):
    interval = binomtest(votes, N, alternative="greater").proportion_ci(1 - DELTA)
    assert norm.cdf(BOUNDS[votes] / SIGMA) == pytest.approx(interval.low)


@pytest.mark.parametrize("distance", [-0.2, 0, 0.3, 0.8])
def test_the_bound_exceeds_the_true_radius_with_a_chance_just_under_delta(distance):
    assert DELTA / 2 < chance(distance <= BOUNDS, distance) <= DELTA


@pytest.mark.parametrize(("radius", "threshold"), [(0.3, 0), (0.3, 0.3), (0.9, 0.1)])
def test_an_attack_wins_just_beyond_the_certified_distance_and_not_within_it(radius, threshold):
    (distance,) = certified_distance([radius], threshold)
    unflagged = threshold <= BOUNDS
    assert chance(unflagged, distance - radius) <= DELTA
    assert chance(unflagged, distance + 0.1 - radius) > 0.99


def test_a_flagged_or_wrong_image_has_no_certificate():
    assert list(certified_distance([-np.inf, -0.05, 0.05, 0.1], 0.1)) == [0, 0, 0, 0.2]
