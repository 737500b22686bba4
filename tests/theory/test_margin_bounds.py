import math
from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from advgeom.theory.margins import ReadoutClass, fat_shattering_term

generators = st.integers(0, 10**6).map(np.random.default_rng)
sizes = st.floats(0.1, 10)
classes = st.builds(ReadoutClass, sizes, sizes, sizes)


@given(generators, classes)
def test_the_rademacher_bound_holds_against_the_exact_value_on_a_line(rng, readouts):
    z, roots = rng.normal(size=6) * rng.lognormal(), rng.exponential(size=6)
    signs = np.array(list(product((-1, 1), repeat=6)))
    per_unit_w = np.maximum(abs(signs @ z) - readouts.eta * signs @ roots, 0)
    exact = np.mean(readouts.W * per_unit_w + readouts.B0 * abs(signs.sum(axis=1))) / 6
    assert exact <= readouts.rademacher_bound(abs(z), roots**2)


@given(generators, classes, st.integers(1, 9))
def test_extrapolating_is_repeating_the_sample(rng, readouts, copies):
    sample = rng.exponential(size=(2, 5))
    repeated = readouts.rademacher_term(*np.tile(sample, copies), 0.5)
    assert_allclose(readouts.rademacher_term(*sample, 0.5, n=5 * copies), repeated)


@given(classes, sizes, sizes, st.sampled_from(["hoeffding", "paper"]))
def test_the_covering_term_is_free_of_units(readouts, scores, embedding, route):
    W, B0, eta = readouts.W, readouts.B0, readouts.eta
    rescaled = ReadoutClass(W * scores / embedding, B0 * scores, eta)
    assert_allclose(
        rescaled.covering_term(5, 2 * embedding, 3 * embedding**2, 100, scores, route=route),
        readouts.covering_term(5, 2, 3, 100, 1, route=route),
    )


@given(classes, st.integers(1, 3), sizes)
def test_the_cover_is_no_smaller_than_its_volume_allows(readouts, d, epsilon):
    # Readouts whose margins are within ε have w within ε/R and b within ε, of one another.
    needed = d * math.log(readouts.W * 2 / epsilon) + math.log(readouts.B0 / epsilon)
    assert max(needed, 0) <= readouts.log_cover(d, 2, 1, epsilon)


@given(st.integers(1, 10**6), st.integers(1, 10**9))
def test_the_fat_shattering_term_grows_with_the_class_and_falls_with_n(fat, n):
    term = fat_shattering_term(fat, n)
    assert 0 < term <= fat_shattering_term(2 * fat, n)
    assert term > 1 or fat_shattering_term(fat, 2 * n) < term
