from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from advgeom.theory.conformal import least_calibration, p_values


@given(st.lists(st.integers(0, 6), min_size=2, max_size=30))
def test_no_level_is_exceeded_whichever_score_is_the_new_one(scores):
    p = np.array([p_values(np.delete(scores, i), [s])[0] for i, s in enumerate(scores)])
    assert all(np.mean(p <= level) <= level for level in p)


def test_without_ties_every_level_is_attained():
    scores = np.random.default_rng(0).normal(size=20)
    p = [p_values(np.delete(scores, i), [s])[0] for i, s in enumerate(scores)]
    assert sorted(p) == [k / 20 for k in range(1, 21)]


@pytest.mark.parametrize("level", ["0.9", "0.5", "0.3", "0.05", "0.03", "0.01", "0.001", "0.0007"])
def test_the_least_calibration_set_by_exact_arithmetic(level):
    n = next(n for n in range(1, 10**4) if Fraction(1, n + 1) <= Fraction(level))
    assert least_calibration(float(level)) == n
    assert p_values(np.zeros(n), [1])[0] <= float(level)
