import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import cdist
from scipy.special import rel_entr

from advgeom import entropic_gw

generators = st.integers(0, 10**6).map(np.random.default_rng)


def space(rng, n):
    points = rng.normal(size=(n, 3))
    return cdist(points, points) / cdist(points, points).max()


def line(*points):
    return abs(np.subtract.outer(points, points))


@pytest.mark.parametrize("epsilon", [0.8, 0.5, 0.1, 0.05])
@pytest.mark.parametrize("seed", range(5))
def test_equal_to_pot(seed, epsilon):
    rng = np.random.default_rng(seed)
    problem = space(rng, 8), space(rng, 6), rng.dirichlet([5] * 8), rng.dirichlet([5] * 6)
    plan, log = ot.gromov.entropic_gromov_wasserstein(*problem, epsilon=epsilon, log=True)
    result = entropic_gw(*problem, epsilon)
    assert result.converged is True
    assert_allclose(result.energy, log["gw_dist"], atol=1e-6, rtol=0)
    assert_allclose(result.plan, plan, atol=1e-6, rtol=0)


@given(generators, st.sampled_from([0.5, 1e-2, 1e-4, 1e-7]), st.sampled_from([0.1, 5]))
def test_the_plan_is_a_stationary_coupling(rng, epsilon, evenness):
    C1, C2, p, q = space(rng, 5), space(rng, 7), *(rng.dirichlet([evenness] * n) for n in (5, 7))
    result = entropic_gw(C1, C2, p, q, epsilon)
    T, loss = result.plan, (C1[:, None, :, None] - C2[None, :, None, :]) ** 2
    assert result.converged
    assert_allclose(np.r_[T.sum(1), T.sum(0)], np.r_[p, q], atol=1e-10)
    assert_allclose(result.energy, np.einsum("ijkl,ij,kl", loss, T, T), atol=1e-12)
    kl = rel_entr(T, np.outer(p, q)).sum()
    assert_allclose(result.value, result.energy + epsilon * kl, atol=1e-10)
    # Against the exact linear program: entropy can cost a plan at most ε log 5.
    gradient = 2 * np.einsum("ijkl,kl", loss, T)
    assert np.sum(gradient * T) <= ot.emd2(p, q, gradient) + epsilon * np.log(5) + 1e-9


@pytest.mark.parametrize("epsilon", [2, 0.5, 0.02])
def test_two_points_against_a_scalar_search(epsilon):
    p, q = np.array([0.3, 0.7]), np.array([0.4, 0.6])
    loss = (line(0, 1)[:, None, :, None] - line(0, 2)[None, :, None, :]) ** 2

    def objective(t):
        T = np.array([[t, 0.3 - t], [0.4 - t, 0.3 + t]])
        return np.einsum("ijkl,ij,kl", loss, T, T) + epsilon * rel_entr(T, np.outer(p, q)).sum()

    best = minimize_scalar(objective, bounds=(0.12, 0.3), options={"xatol": 1e-12})
    found = entropic_gw(line(0, 1), line(0, 2), p, q, epsilon)
    assert_allclose(found.value, min(best.fun, objective(0.3)), atol=1e-7)


@pytest.mark.parametrize("factor", [50, 10**4, 10**9])
def test_large_integer_distances(factor):
    result = entropic_gw(line(0, 1, 3), factor * line(0, 1, 3))
    assert result.converged
    assert_allclose(result.energy, (factor - 1) ** 2 * 28 / 9, rtol=1e-10)


@pytest.mark.parametrize("epsilon", [0.5, 1e-3])
def test_zero_weights_change_nothing(epsilon):
    weights = np.r_[0.625, 0.375, np.zeros(8)]
    padded = entropic_gw(1 - np.eye(10), 1 - np.eye(10), weights, weights[::-1], epsilon)
    support = entropic_gw(line(0, 1), line(0, 1), weights[:2], weights[:2], epsilon)
    assert padded.converged
    assert_allclose([padded.energy, padded.value], [support.energy, support.value], atol=1e-9)
    if epsilon == 0.5:
        assert_allclose(padded.energy, 0.04001944250189829, atol=1e-8)


def test_a_small_weight_finds_a_planted_permutation():
    rng = np.random.default_rng(0)
    C, order = space(rng, 8), rng.permutation(8)
    result = entropic_gw(C, C[order][:, order], epsilon=1e-4)
    assert_array_equal(result.plan.argmax(axis=0), order)
    assert result.energy < 1e-9


def test_a_problem_does_not_depend_on_its_batch():
    rng = np.random.default_rng(0)
    C1, C2 = (np.stack([s * space(rng, 8) for s in (0, 1, 3, 1e3, 1, 10)]) for _ in range(2))
    p = rng.dirichlet([2] * 8, 6)
    batch = entropic_gw(C1, C2, p)
    for i in range(6):
        alone = entropic_gw(C1[i], C2[i], p[i])
        assert_array_equal(batch.plan[i], alone.plan)
        assert_allclose(batch.value[i], alone.value, rtol=1e-14)
    assert batch.converged.all()


def test_running_out_of_iterations_is_flagged():
    rng = np.random.default_rng(0)
    C1, C2 = np.stack([space(rng, 8), np.zeros((8, 8))]), space(rng, 8)
    assert entropic_gw(C1, C2, epsilon=0.05, max_iter=2).converged.tolist() == [False, True]


def test_a_start_breaks_symmetry():
    assert_allclose(entropic_gw(line(0, 10), line(0, 10)).energy, 50)
    tilted = entropic_gw(line(0, 10), line(0, 10), init=np.eye(2) / 2)
    assert_allclose(tilted.value, 0.5 * np.log(2))


@pytest.mark.parametrize(
    "bad",
    [
        {"C1": np.zeros((2, 3))},
        {"C1": [[0, 1], [2, 0]]},
        {"C1": np.zeros((2, 2, 2)), "C2": np.zeros((3, 2, 2))},
        {"C2": [[0, np.nan], [np.nan, 0]]},
        {"C2": 1e200 * line(0, 1)},
        {"p": [1, 1]},
        {"p": [1.5, -0.5]},
        {"q": [1]},
        {"epsilon": 0},
        {"epsilon": 1e-320},
        {"init": np.eye(3)},
        {"max_iter": 0},
    ],
)
def test_bad_input_is_named(bad):
    with pytest.raises(ValueError, match=rf"^{next(iter(bad))}\b"):
        entropic_gw(**{"C1": line(0, 1), "C2": line(0, 1), **bad})
