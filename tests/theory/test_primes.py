import json
import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from advgeom import absorption_radius, make_key, prime_quantize
from advgeom.theory.primes import (
    absorbing_interval,
    bracket,
    collision_probability,
    crossing_budget,
    largest_gap,
    primes,
    safe_radius,
    scale,
)

CASES = json.loads((Path(__file__).parent / "cases/quantizer.json").read_text())
LEVELS = np.arange(256, dtype=np.uint8)


def is_prime(n):
    return n > 1 and all(n % d for d in range(2, math.isqrt(n) + 1))


def by_trial_division(n, k):
    last = next(filter(is_prime, range(10**k, 0, -1)))
    n = min(max(n, 2), last)
    return [next(filter(is_prime, range(n, stop, way))) for stop, way in ((1, -1), (last + 1, 1))]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['k']}-{case['x']}")
def test_exact_cases(case, dtype):
    x, k = np.full(2, float(Fraction(case["x"])), dtype), case["k"]
    assert_array_equal(prime_quantize(x, [0, 1], k), [case[f"prime_b{b}"] / 10**k for b in (0, 1)])


def test_the_number_of_primes():
    counts = [4, 25, 168, 1229, 9592, 78498, 664579, 5761455]
    assert [len(primes(k)) for k in range(1, 9)] == counts


@given(st.integers(1, 8), st.integers(0, 10**9))
def test_against_trial_division(k, numerator):
    n = numerator * 10**k // 10**9
    below, above = by_trial_division(n, k)
    x = numerator / 10**9
    assert_array_equal(prime_quantize([x, x], [0, 1], k), [below / 10**k, above / 10**k])
    assert absorption_radius(x, k) == max(min(n - below, above - n), 0) / 10**k


@pytest.mark.parametrize("k", range(1, 9))
def test_grid_points_keep_their_integer(k):
    n = np.arange(0, 10**k + 1, 1 if k < 6 else 10 ** (k - 6) + 1)
    assert_array_equal(scale(n / 10**k, k), n)
    assert_array_equal(scale(n[1:] / 10**k - 1e-12, k), n[1:] - 1)
    if k < 6:  # beyond that, float32 cannot tell a grid point from a nearby 8-bit level
        assert_array_equal(scale((n / 10**k).astype(np.float32), k), n)


@pytest.mark.parametrize("k", range(1, 9))
def test_bytes_and_their_floats_agree(k):
    pixels = np.stack([LEVELS, LEVELS], axis=1)
    exact = np.array([by_trial_division(v * 10**k // 255, k) for v in range(256)]) / 10**k
    single = pixels.astype(np.float32)
    for x in (pixels, pixels / 255, single / 255, single * np.float32(1 / 255)):
        assert_array_equal(prime_quantize(x, [0, 1], k), exact)


def test_the_key_spans_the_trailing_axes():
    key = make_key((3, 4), seed=0)
    found = prime_quantize(np.full((2, 3, 4), 0.38), key, 2)
    assert_array_equal(found, [np.where(key, 0.41, 0.37)] * 2)


def test_keys_are_fresh_unless_seeded():
    assert (make_key(256) != make_key(256)).any()
    assert_array_equal(make_key(256, seed=1), make_key(256, seed=1))
    assert 0.45 < make_key(10_000).mean() < 0.55


@pytest.mark.parametrize(
    ("x", "key", "k", "message"),
    [
        ([0.5], 0, 0, "^k "),
        ([0.5], 0, 9, "^k "),
        ([0.5], 0, 2.5, "^k "),
        ([np.nan], 0, 2, "NaN"),
        ([0.0, 255.0], 0, 2, "0-255"),
        ([-2.1, 2.6], 0, 2, "normalised"),
        (np.float16([0.5]), 0, 2, "float16"),
        ([0.5], 2, 2, "^key "),
        ([0.5], None, 2, "^key "),
        ([0.5], [0, 1], 2, "^key "),
    ],
)
def test_bad_input_is_named(x, key, k, message):
    with pytest.raises(ValueError, match=message):
        prime_quantize(x, key, k)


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
