import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from advgeom.tools.detect import conformal
from advgeom.tools.detect.conformal import least_calibration, p_values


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


def test_the_envelope_gives_the_largest_of_the_p_values():
    rng = np.random.default_rng(0)
    calibrations = rng.integers(20, size=(4, 30)) * [[1], [2], [0.5], [1]] + [[0], [-15], [8], [0]]
    scores = np.arange(-20, 30)
    each = np.array([conformal.p_values(row, scores) for row in calibrations])
    envelope = conformal.upper_envelope(calibrations)
    assert np.array_equal(conformal.p_values(envelope, scores), each.max(axis=0))
    assert len(set(each.argmax(axis=0))) > 2  # no one row would do


@pytest.mark.parametrize(("n", "level"), [(19, 0.05), (99, 0.07), (200, 0.05)])
def test_the_interval_holds_the_true_rate_of_19_detectors_in_20(n, level):
    """With uniform scores, a detector's true rate is the length that it flags."""
    scores = np.random.default_rng(0).random((20_000, n))
    flagged = np.sum(conformal.p_values(np.arange(n), np.arange(n + 1) - 0.5) <= level)
    rates = 1 - np.sort(scores, axis=1)[:, -flagged]
    low, high = conformal.false_alarm_interval(n, level)
    assert np.mean(rates < low) == pytest.approx(0.025, abs=0.005)
    assert np.mean(rates > high) == pytest.approx(0.025, abs=0.005)


def test_drift_is_the_share_of_all_divisions_with_as_many_low_p_values():
    n, total, level = 9, 4, 0.25
    counts = []
    for batch in itertools.combinations(range(n + total), total):
        calibration = np.delete(np.arange(n + total), batch)
        counts.append(np.sum(conformal.p_values(calibration, batch) <= level))
    for low in range(total + 1):
        share = np.mean(np.array(counts) >= low)
        assert conformal.drift(low, total, n, level) == pytest.approx(share)


def test_a_level_that_no_p_value_reaches():
    assert conformal.false_alarm_interval(5, 0.05) == (0, 0)
    assert conformal.drift(0, 3, 5, 0.05) == 1
