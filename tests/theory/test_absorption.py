import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from advgeom import prime_quantize
from advgeom.theory.primes import (
    absorbing_interval,
    bracket,
    collision_probability,
    crossing_budget,
    largest_gap,
    safe_radius,
)


@given(st.integers(1, 3), st.integers(-5, 1005))
def test_bracket_against_a_list_of_primes(k, n):
    table = [p for p in range(2, 10**k) if all(p % d for d in range(2, min(p, 32)))]
    below = max((p for p in table if p <= n), default=table[0])
    above = min((p for p in table if p >= n), default=table[-1])
    assert_array_equal(bracket([n], k), [[below], [above]])
    assert largest_gap(k) == np.diff(table).max()


@pytest.mark.parametrize("k", [1, 2, 3])
def test_every_pixel_against_a_scan_of_the_whole_range(k):
    x = np.arange(10**k + 1) / 10**k
    distance, crossings = abs(x[:, None] - x), []
    for bit in (0, 1):
        outputs = prime_quantize(x, bit, k)
        same = outputs[:, None] == outputs
        low, high = absorbing_interval(x, bit, k)
        assert_array_equal((low[:, None] <= x) & (x < high[:, None]), same)
        assert_allclose(collision_probability(k, bit), same[:-1, :-1].mean())
        crossings.append(np.where(same, np.inf, distance).min(axis=1))
    assert np.all(safe_radius(x, k) < np.min(crossings, axis=0) - 1e-9)
    spare = (crossing_budget(x, k) - np.max(crossings, axis=0)) * 10**k
    assert np.all((spare > -1e-9) & (spare < 1 + 1e-9))


@given(st.integers(0, 10**6).map(np.random.default_rng), st.integers(1, 6))
def test_intervals_of_a_batch_of_bytes(rng, k):
    images, key = rng.integers(256, size=(2, 3, 4), dtype=np.uint8), rng.random((3, 4)) < 0.5
    low, high = absorbing_interval(images, key, k)
    assert np.all((low <= images / 255) & (images / 255 < high))
    for end in (low, high - 10.0**-k / 2):
        assert_array_equal(prime_quantize(end.clip(0, 1), key, k), prime_quantize(images, key, k))
