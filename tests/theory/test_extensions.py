import numpy as np
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from advgeom import Pencil
from advgeom.theory.extensions import (
    fragility_threshold,
    multiclass_margin,
    nonlinear_budget,
    union_budget,
)

generators = st.integers(0, 10**6).map(np.random.default_rng)


def problem(rng):
    """A chart with one coordinate, in which a unit of budget moves the embedding by ±step."""
    step, z, *W = rng.normal(size=(6, 3))
    return Pencil(5 * step[:, None], [[3], [4]]), step, z, np.array(W), rng.normal(size=4)


@given(generators, st.integers(0, 3), st.floats(0, 3))
def test_the_multiclass_margin_of_any_label_is_the_worst_of_two_attacks(rng, label, eta):
    pencil, step, z, W, b = problem(rng)
    logits = np.array([W @ (z + way * eta * step) + b for way in (-1, 1)])
    gaps = np.delete(logits[:, [label]] - logits, label, axis=1)
    assert_allclose(multiclass_margin(pencil, z, label, W, b, eta), gaps.min())


@given(generators)
def test_the_union_budget_is_where_a_sign_first_changes(rng):
    pencil, step, z, W, b = problem(rng)
    Z = union_budget(pencil, z, W, b)
    for share in (0.999, 1.001):
        scores = np.array([W @ (z + way * share * Z * step) + b for way in (-1, 1)])
        assert np.any(scores * (W @ z + b) < 0) == (share > 1)


@given(generators, st.floats(-5, 5))
def test_the_nonlinear_budget_is_one_newton_step(rng, score):
    pencil, step, gradient, *_ = problem(rng)
    assert_allclose(
        nonlinear_budget(pencil, score, gradient), abs(score / (gradient @ step)), atol=1e-12
    )


def test_a_flat_head_never_flips_unless_it_is_on_the_boundary():
    pencil = Pencil(np.eye(2), np.eye(2))
    assert [nonlinear_budget(pencil, score, [0, 0]) for score in (-1, 0)] == [np.inf, 0]
    assert union_budget(pencil, [3, 0], [[0, 0], [1, 0]], [1, 0]) == 3


@given(generators, st.integers(1, 200), st.floats(0.01, 0.9), st.floats(0.001, 0.5))
def test_the_threshold_is_the_least_safe_order_statistic(rng, n, miss, delta):
    ranks = np.arange(1, n + 1)
    safe = ranks[scipy.stats.beta.cdf(1 - miss, ranks, n + 1 - ranks) < delta * (1 - 1e-9)]
    near = ranks[scipy.stats.beta.cdf(1 - miss, ranks, n + 1 - ranks) < delta * (1 + 1e-9)]
    found = fragility_threshold(rng.permutation(ranks), miss, delta)
    assert found in (min(safe, default=np.inf), min(near, default=np.inf))
