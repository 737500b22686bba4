import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from advgeom import Pencil
from advgeom.theory.population import (
    feature_lift,
    lifted_readout,
    log_growth,
    samples_needed,
    vc_by_lifting,
    vc_deviation,
)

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
