import math

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from advgeom import Pencil
from advgeom.theory.population import (
    attackability,
    dkw_band,
    dkw_halfwidth,
    feature_lift,
    lifted_readout,
    log_growth,
    quantile_overlay,
    samples_needed,
    vc_by_lifting,
    vc_deviation,
)

ETA = np.array([0, 0.5, 1, 1.5, 2, 3, 100])
budgets = st.lists(st.sampled_from([0, 0.5, 1, 2, np.inf]), min_size=1)


@given(budgets)
def test_the_curve_is_a_count_in_the_shape_of_eta(Z):
    counts = [sum(z < eta for z in Z) / len(Z) for eta in ETA]
    assert_array_equal(attackability(Z, ETA), counts)
    assert_array_equal(attackability(Z, ETA[:, None]), np.c_[counts])
    assert attackability(Z, 1) == counts[2]


@given(st.integers(1, 130), st.floats(0.001, 0.9))
def test_the_halfwidth_covers_the_exact_kolmogorov_law(n, delta):
    assert scipy.stats.kstwo.sf(dkw_halfwidth(n, delta), n) <= delta


@given(budgets, st.floats(0.001, 0.9))
def test_the_band_holds_scipys_exact_intervals(Z, delta):
    low, high = dkw_band(Z, ETA, delta)
    test = scipy.stats.binomtest(sum(z < ETA[2] for z in Z), len(Z))
    exact = test.proportion_ci(1 - delta)
    assert 0 <= low[2] <= exact.low + 1e-9 and exact.high - 1e-9 <= high[2] <= 1
    assert_allclose(high[0], min(dkw_halfwidth(len(Z), delta), 1))


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2), st.integers(0, 2)), min_size=1),
    st.sampled_from([0, 0.1, 0.3, 0.5, 1]),
)
@example([(0, 0, 1)], 0)
def test_the_overlay_bounds_the_curve_with_ties_zeros_and_infinities(texts, beta):
    margins, pencils = [t[0] for t in texts], [Pencil([[m]], [[p]]) for _, m, p in texts]
    Z = [pencil.flip_budget([z], [1], 0) for z, pencil in zip(margins, pencils, strict=True)]
    overlay = quantile_overlay(margins, [pencil.lambda_star for pencil in pencils], ETA, beta)
    assert np.all((attackability(Z, ETA) <= overlay + 1e-12) & (overlay <= 1))


@pytest.mark.parametrize("dtype", ["float64", "Float64"])
def test_a_columns_rows_without_a_budget_are_left_out_and_counted(dtype):
    column = pd.Series([0.1, None, np.inf, 0.3, None], dtype=dtype)
    with pytest.warns(UserWarning, match="2 of the 5 rows"):
        assert attackability(column, 0.2) == 1 / 3
    with pytest.warns(UserWarning, match="2 of the 5 rows"):
        assert dkw_band(column, 0.2, 0.9) == dkw_band([0.1, np.inf, 0.3], 0.2, 0.9)


generators = st.integers(0, 10**6).map(np.random.default_rng)


@given(generators, st.integers(1, 6))
def test_the_lift_changes_sign_at_the_flip_budget(rng, d):
    pencil, (z, w) = Pencil(rng.normal(size=(d, 2)), rng.normal(size=(4, 2))), rng.random((2, d))
    lifted, Z = feature_lift(z, pencil.S), pencil.flip_budget(z, w, -0.3)
    assert len(lifted) == vc_by_lifting(d)
    below, above = (lifted @ lifted_readout(w, -0.3, share * Z) for share in (0.99, 1.01))
    assert above < 0 < below


@given(st.integers(1, 30), st.integers(1, 300))
def test_growth_lies_between_sauers_exact_sum_and_all_labellings(v, m):
    exact = math.log(sum(math.comb(m, i) for i in range(v + 1)))
    assert exact - 1e-9 <= log_growth(v, m) <= min(m * math.log(2), exact + v)


@given(st.integers(1, 10**6), st.integers(1, 10**9), st.floats(0.001, 0.5))
def test_the_deviation_moves_the_right_way_with_each_argument(v, n, delta):
    bound = vc_deviation(v, n, delta)
    assert vc_deviation(v, 2 * n, delta) < bound <= vc_deviation(v + 1, n, delta)
    assert bound < vc_deviation(v, n, delta / 2)


@given(st.integers(0, 10**30))
def test_samples_needed_finds_the_first_n_strictly_below(last):
    assert samples_needed(lambda n: 0.5 if n <= last else 0.4, level=0.5) == last + 1
