import math
from fractions import Fraction

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

from advgeom import prime_quantize
from advgeom.theory.envelopes import (
    calibrated_radius,
    key_envelope,
    product_distance,
    radius_envelope,
)

generators = st.integers(0, 10**6).map(np.random.default_rng)


@given(st.integers(0, 1000), st.integers(0, 1000), st.integers(1, 300))
@example(1000, 1, 300)
@example(0, 0, 2)
def test_the_product_distance_against_exact_integers(a, b, p):
    exact = math.exp(math.log(a**p + b**p) / p) if a or b else 0
    for unit in (1e-6, 1):
        assert_allclose(product_distance(a * unit, b * unit, p), exact * unit)
    assert product_distance(a, b) == max(a, b)


@given(generators, st.integers(2, 60), st.integers(1, 99))
@example(np.random.default_rng(0), 10, 70)  # in floats, (1 − 0.7) · 10 is just above 3
def test_leaving_each_radius_out_misses_as_many_as_delta_allows(rng, n, percent):
    radii = rng.random(n)
    limits = [calibrated_radius(np.delete(radii, i), percent / 100) for i in range(n)]
    assert np.sum(radii > limits) == math.floor(Fraction(percent, 100) * n)


@given(generators, st.integers(1, 1000), st.integers(2, 20))
def test_the_radius_envelope_holds_under_its_tail_condition(rng, d, K):
    distances = 3 * (1 + rng.normal(size=(200, K)) / math.sqrt(d))
    assert np.mean(distances.max(axis=1) > radius_envelope(3, d, K, 0.1)) <= 0.1


@given(generators, st.integers(1, 4), st.integers(1, 50))
def test_the_repaired_key_envelope_holds_from_any_other_key(rng, k, d):
    images = (rng.random(d) + rng.normal(size=(5, d)) / 10**k).clip(0, 1)
    one, other = (prime_quantize(images, key, k) for key in rng.integers(2, size=(2, d)))
    farthest = np.linalg.norm(one[1:] - one[0], axis=1).max()
    assert pdist(other).max() <= key_envelope(farthest, d, k, 4)
