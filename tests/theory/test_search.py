import math

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from advgeom import Pencil
from advgeom.theory.search import (
    aligned_candidates,
    candidates_needed,
    cover_probability,
    covering_radius,
    finite_displacement,
    linear_displacement,
    rate_upper_bound,
)

generators = st.integers(0, 10**6).map(np.random.default_rng)
small = st.integers(-3, 3)


@given(small, st.lists(st.tuples(small, st.integers(0, 3))), st.integers(0, 3))
def test_displacements_against_a_loop_with_ties(score, candidates, eta):
    side = 1 if score >= 0 else -1
    best = max([0, *(side * (score - s) for s, distance in candidates if distance <= eta)])
    scores, distances = np.reshape(candidates, (-1, 2)).T
    assert finite_displacement(score, scores, distances, eta) == best
    if candidates:  # one coordinate moves only the target, and the other only the proxy
        steps = np.c_[scores - score, distances]
        assert linear_displacement(score, [1, 0], steps, [[0, 1]], eta) == best


@settings(max_examples=10)
@given(generators)
def test_the_covering_radius_on_a_line_inside_a_larger_chart(rng):
    row, candidates = rng.normal(size=3), rng.normal(size=(6, 3))
    points = np.sort(5 * candidates @ row)
    peaks = np.r_[-4, 4, (points[1:] + points[:-1]) / 2].clip(-4, 4)
    exact = abs(peaks[:, None] - points).min(axis=1).max()
    lower, upper = covering_radius(candidates, np.outer([3, 4], row), 4)
    assert lower - 1e-9 <= exact <= upper + 1e-9 < lower + 1e-3


@pytest.mark.parametrize(("q", "width"), [(2, 0.01), (3, 0.06), (4, np.inf), (8, np.inf)])
def test_the_covering_radius_of_a_cross(q, width):
    J_P = np.random.default_rng(q).normal(size=(q, q))
    cross = np.r_[np.eye(q), -np.eye(q)] @ np.linalg.inv(J_P).T
    exact = max(1, math.sqrt(2 - 2 / math.sqrt(q)))  # at the centre, or along a diagonal
    lower, upper = covering_radius(cross, J_P, 1)
    assert 0.9 * exact < lower <= exact <= upper <= min(lower + width, 2 + 1e-9)


@pytest.mark.parametrize("q", [1, 2, 3, 5])
def test_the_origin_alone_covers_within_the_radius(q):
    lower, upper = covering_radius(np.zeros((1, q)), np.eye(q), 0.7)
    assert 0.7 - 1e-12 < lower <= upper == 0.7


def test_a_proxy_that_never_moves_is_covered_by_any_candidate():
    assert covering_radius([[1, 2]], np.zeros((3, 2)), 1) == (0, 0)


@given(st.integers(1, 40), st.floats(0.01, 0.9), st.floats(0.001, 0.5), st.floats(0.1, 1))
def test_the_candidates_needed_are_enough(q, share, delta, mass):
    kappa = mass * math.gamma(q / 2 + 1) / (math.pi * 2**2) ** (q / 2)  # over the ball's volume
    K = int(candidates_needed(q, 2, 2 * share, delta, kappa))
    assert cover_probability(K // 2, q, 2, 2 * share, kappa) < 1 - delta
    assert cover_probability(K, q, 2, 2 * share, kappa) >= 1 - delta - 1e-9
    assert_allclose(K * mass, candidates_needed(q, 2, 2 * share, delta), rtol=1e-9, atol=1)


def test_a_count_too_large_for_a_float_is_infinite():
    assert candidates_needed(768, 1, 0.25) == math.inf


@given(generators, st.integers(1, 9))
def test_aligned_candidates_are_evenly_spaced_in_the_proxy(rng, K):
    J_M, J_P, (z, w) = rng.normal(size=(4, 3)), rng.normal(size=(5, 3)), rng.normal(size=(2, 4))
    steps = aligned_candidates(Pencil(J_M, J_P), z, w, 0, 2, K)
    assert_allclose(np.linalg.norm(steps @ J_P.T, axis=1), np.arange(1, 2 * K, 2) / K)
    assert np.all((steps @ J_M.T @ w) * (z @ w) < 0)


@given(st.integers(0, 50), st.integers(0, 50), st.floats(0.001, 0.5))
def test_the_rate_bound_is_scipys_exact_one(successes, failures, delta):
    n = max(successes + failures, 1)
    exact = scipy.stats.binomtest(successes, n, alternative="less").proportion_ci(1 - delta)
    assert_allclose(rate_upper_bound(successes, n, delta), exact.high, rtol=1e-8)
