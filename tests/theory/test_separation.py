from itertools import combinations

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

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
