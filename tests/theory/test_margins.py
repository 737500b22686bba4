import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression

from advgeom import Pencil
from advgeom.theory.margins import (
    ReadoutClass,
    adjusted_margin,
    fat_shattering_term,
    fit_readout,
    robust_risk,
)

generators = st.integers(0, 10**6).map(np.random.default_rng)


def sample(rng, n=30):
    y = np.resize([-1, 1, 1], n)
    return rng.normal(size=(n, 3)) + y[:, None] + 5, rng.normal(size=(n, 3, 2)), y


@given(generators, st.sampled_from([0, 0.3]), st.integers(1, 5))
def test_a_root_squares_to_the_sensitivity_matrix(rng, nu, q):
    T = rng.normal(size=(3, q))  # beyond q = 3, both models share a kernel
    J_M, J_P = rng.normal(size=(4, 3)) @ T, rng.normal(size=(6, 3)) @ T
    root, B = Pencil(J_M, J_P, nu).root, J_P.T @ J_P + nu * np.eye(q)
    assert root.shape == (4, q)
    assert_allclose(root @ root.T, J_M @ np.linalg.pinv(B, rtol=1e-12) @ J_M.T, atol=1e-7)


def test_an_unbounded_pencil_has_no_root():
    with pytest.raises(ValueError, match=r"^nu "):
        _ = Pencil([[1, 1]], [[1, 0]]).root


@given(generators, st.floats(0, 3))
def test_the_margin_is_the_worst_score_on_the_ellipse(rng, eta):
    (z, roots, y), w, angle = sample(rng, 5), rng.normal(size=3), np.linspace(0, 2 * np.pi, 3000)
    attacked = z[:, :, None] + eta * roots @ [np.cos(angle), np.sin(angle)]
    worst = np.min(y[:, None] * (w @ attacked + 0.4), axis=1)
    assert_allclose(adjusted_margin(z, roots, y, w, 0.4, eta), worst, atol=1e-4)


@given(st.lists(st.integers(-3, 3), min_size=1), st.integers(0, 3))
def test_the_risk_counts_ties_as_lost(margins, rho):
    assert robust_risk(margins, rho) == sum(m <= rho for m in margins) / len(margins)


@settings(max_examples=15)
@given(generators, st.sampled_from([0.01, 0.1, 1]))
def test_without_an_attack_the_fit_is_scikit_learns(rng, penalty):
    z, roots, y = sample(rng)
    model = LogisticRegression(C=1 / (penalty * len(y)), solver="newton-cholesky", tol=1e-10)
    model.fit(z, y)
    w, b = fit_readout(z, roots, y, 0, penalty)
    assert_allclose([*w, b], [*model.coef_[0], *model.intercept_], rtol=1e-3, atol=1e-3)


@settings(max_examples=12)
@given(
    generators, st.sampled_from([0.2, 1, 10])
)  # at 10 the best w is 0, where the loss has a kink
def test_a_search_without_gradients_finds_no_better_fit(rng, eta):
    z, roots, y = sample(rng)

    def loss(theta):
        w, b = theta[:-1], theta[-1]
        margins = y * (z @ w + b) - eta * np.linalg.norm(w @ roots, axis=1)
        return np.logaddexp(0, -margins).mean() + 0.01 * w @ w / 2

    fitted = np.r_[fit_readout(z, roots, y, eta)]
    for start in (np.zeros(4), fitted):
        assert loss(fitted) <= minimize(loss, start, method="Nelder-Mead", tol=1e-6).fun + 1e-5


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
