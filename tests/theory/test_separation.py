from itertools import combinations, permutations

import numpy as np
import scipy.linalg
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.spatial.distance import cdist, pdist, squareform

from advgeom.theory.separation import (
    Envelope,
    exact_gw,
    gw_envelope,
    gw_gap,
    is_attacked,
    separation_gap,
)

generators = st.integers(0, 10**6).map(np.random.default_rng)
envelopes = st.tuples(st.integers(0, 20), st.integers(0, 5)).map(lambda t: Envelope(t[0], sum(t)))


@given(st.lists(st.integers(0, 9), min_size=2, max_size=6), st.data())
def test_the_gap_is_the_best_of_all_splits(radii, data):
    outer = data.draw(st.integers(1, len(radii) - 1))
    splits = map(list, combinations(range(len(radii)), outer))
    best = max(np.take(radii, far).min() - np.delete(radii, far).max() for far in splits)
    assert separation_gap(radii, outer) == best


@given(generators, st.integers(2, 6), st.sampled_from(["cityblock", "chebyshev"]))
def test_the_envelope_holds_in_other_metrics_and_any_order(rng, K, metric):
    Z, P = (rng.normal(size=(K, 3)) * rng.lognormal(mean, 2, (K, 1)) for mean in (1, -2))
    radii = [cdist(np.zeros((1, 3)), x, metric)[0] for x in (Z, P)]
    envelope, truth = gw_envelope(*radii), exact_gw(cdist(Z, Z, metric), cdist(P, P, metric))
    assert envelope.lower <= truth.lower <= truth.upper <= envelope.upper
    assert gw_envelope(*map(rng.permutation, radii)) == envelope
    assert_allclose(gw_envelope(*radii[::-1]).upper, envelope.upper)


@given(envelopes, envelopes)
def test_tau_is_the_least_distance_between_the_intervals(one, other):
    points = [np.arange(e.lower, e.upper + 1) for e in (one, other)]
    assert gw_gap(one, other) == abs(np.subtract.outer(*points)).min()


@given(envelopes, envelopes, st.integers(-10, 60).map(lambda n: n / 2))
def test_the_midpoint_rule_picks_the_nearer_interval_and_clean_at_a_tie(clean, attacked, value):
    assume(gw_gap(clean, attacked) > 0)
    near, far = (abs(np.clip(value, e.lower, e.upper) - value) for e in (attacked, clean))
    assert is_attacked(value, clean, attacked) == (near < far)


def best_plan(A, B, rng):
    """The least energy that a local optimiser finds over all plans, split ones included."""
    K = len(A)
    loss = ((A[:, None, :, None] - B[:, None]) ** 2).reshape(K * K, -1)
    marginals = np.r_[np.kron(np.eye(K), np.ones(K)), np.kron(np.ones(K), np.eye(K))][1:]
    moves = scipy.linalg.null_space(marginals)

    def plan(x):
        return 1 / K**2 + moves @ x

    runs = [
        minimize(
            lambda x: (plan(x) @ loss @ plan(x), 2 * plan(x) @ loss @ moves),
            start / K**2,
            jac=True,
            constraints={"type": "ineq", "fun": plan, "jac": lambda x: moves},
            tol=1e-12,
        )
        for start in rng.normal(size=(5, moves.shape[1]))
    ]
    return min(run.fun for run in runs if plan(run.x).min() > -1e-9)


@settings(max_examples=20)
@given(generators, st.integers(2, 5))
def test_the_bounds_hold_for_any_dissimilarities(rng, K):
    A, B = (squareform(rng.random(K * (K - 1) // 2) ** 4) for _ in range(2))
    found = exact_gw(A, B)
    matchings = [np.mean((A - B[np.ix_(order, order)]) ** 2) for order in permutations(range(K))]
    assert_allclose(found.upper, min(matchings))
    assert found.lower <= best_plan(A, B, rng) + 1e-8


def test_a_split_plan_can_beat_every_permutation():
    A, B = squareform([1, 0, 0, 0, 0, 1]), squareform([0, 1, 1, 0, 0, 1])  # two edges; a triangle
    plan = (np.eye(4) + np.eye(4)[[1, 2, 0, 3]]) / 8
    energy = np.einsum("ijkl,ij,kl", (A[:, None, :, None] - B[:, None]) ** 2, plan, plan)
    found = exact_gw(A, B)
    assert found.lower <= energy < found.upper


def test_a_metric_that_is_not_of_negative_type_gets_an_interval():
    sides = np.array([0, 0, 1, 1, 1])  # path lengths in the complete bipartite graph K₂,₃
    graph = 1 + (sides[:, None] == sides) - 2 * np.eye(5)
    found = exact_gw(graph, 3 * graph)
    assert 0 < found.lower < found.upper
    assert_allclose(found.upper, best_plan(graph, 3 * graph, np.random.default_rng(0)))


@settings(max_examples=20)
@given(
    generators,
    st.integers(2, 8),
    st.sampled_from(["euclidean", "cityblock", "hamming"]),
    st.sampled_from([1e-30, 1, 1e30]),
)
def test_a_stretched_copy_is_exact_in_any_order_and_unit(rng, K, metric, unit):
    A, order = unit * squareform(pdist(rng.integers(4, size=(K, 3)), metric)), rng.permutation(K)
    found = exact_gw(A, 3 * A[np.ix_(order, order)])
    assert found.lower == found.upper
    assert_allclose(found.upper, np.mean((2 * A) ** 2))
