"""The entropic Gromov-Wasserstein discrepancy (paper 2, Definition 6 and appendix F).

The outer iteration comes first, and then its inner step, which is entropic optimal transport. Every
decision is taken for each problem alone, so no result depends on the rest of the batch.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr

from advgeom import _checks as check
from advgeom._checks import Floats

TOLERANCE = 1e-9  # on the change of the plan in one step, as in POT
LARGEST_COST = 1e250  # of a product of two distances over ε, so that sums of them stay finite
MARGINAL_TOLERANCE = 1e-12  # on the marginals of each inner transport problem

# Sinkhorn's iteration is tried on costs with a range below MILD_COST, for which exp(−cost) is far
# from underflow. Testing for convergence costs as much as a step, so it is done once a round.
MILD_COST = 50
SINKHORN_ROUNDS = 8
STEPS_PER_ROUND = 5

FLAT_COST = 4  # the range of a cost that Newton's method solves from a cold start
NEWTON_STEPS = 200
# The Hessian is singular, since a constant can move from the rows' potentials to the columns'.
DAMPING = 1e-3  # added to its diagonal, for each unit of error in the marginals
LEAST_DAMPING = 1e-15


@dataclass(frozen=True)
class GWResult:
    """The solution of one problem, or arrays with one entry for each problem of a batch."""

    energy: Any
    """Σ (C1[i, k] − C2[j, l])² T[i, j] T[k, l] for the plan T. This is the number POT returns."""
    value: Any
    """The paper's objective, which is the energy plus ε · KL(T ‖ p ⊗ q)."""
    plan: Floats
    """The coupling T."""
    converged: Any
    """Whether the plan has the right marginals and is a fixed point of the iteration."""


def entropic_gw(
    C1: ArrayLike,
    C2: ArrayLike,
    p: ArrayLike | None = None,
    q: ArrayLike | None = None,
    epsilon: float = 0.5,
    *,
    init: ArrayLike | None = None,
    max_iter: int = 1000,
) -> GWResult:
    """Compare two weighted metric spaces, or a batch of pairs, by entropic GW.

    This is the iteration of Peyré, Cuturi and Solomon (2016), as in POT: linearise the energy,
    solve an entropic transport problem, repeat. The objective is not convex, so the result is a
    stationary point and an upper bound on the minimum. If all points of one space look alike, the
    default start is itself stationary; ``init`` breaks that symmetry.

    Args:
        C1, C2: Dense, symmetric distance matrices, n × n and m × m.
        p, q: Weights that sum to 1, uniform by default. Zeros are allowed.
        epsilon: The weight of the KL term, the paper's λ.
        init: The n × m plan to start from, p ⊗ q by default.
        max_iter: The most linearisations to try.

    Any of the arrays may have a leading batch axis; the others are then shared by all problems.

    >>> line = np.array([[0, 1, 3], [1, 0, 2], [3, 2, 0]])
    >>> round(entropic_gw(line, 50 * line).energy, 2)
    7469.78
    """
    epsilon = check.positive("epsilon", epsilon)
    max_iter = check.integer("max_iter", max_iter)
    C1 = check.distance_matrix("C1", C1)
    C2 = check.distance_matrix("C2", C2)
    if abs(C1).max() * abs(C2).max() > LARGEST_COST * epsilon:
        raise ValueError("epsilon is too small for these distances: their ratio would overflow")
    n, m = C1.shape[-1], C2.shape[-1]
    p = _weights("p", p, n)
    q = _weights("q", q, m)
    start = np.zeros((n, m)) if init is None else check.array("init", init)
    if start.shape[-2:] != (n, m) or start.ndim > 3 or start.min() < 0:
        raise ValueError(f"init must be a non-negative {n} × {m} plan, or a batch of them")

    batches = {C1.shape[:-2], C2.shape[:-2], p.shape[:-1], q.shape[:-1], start.shape[:-2]} - {()}
    if len(batches) > 1:
        raise ValueError(f"C1, C2, p, q and init have different batch sizes: {sorted(batches)}")
    batch = next(iter(batches), (1,))
    C1 = np.broadcast_to(C1, (*batch, n, n))
    C2 = np.broadcast_to(C2, (*batch, m, m))
    p = np.broadcast_to(p, (*batch, n))
    q = np.broadcast_to(q, (*batch, m))
    if init is None:
        start = p[:, :, None] * q[:, None, :]

    plan, converged = _solve(C1, C2, p, q, epsilon, start, max_iter)
    energy = _energy(C1, C2, plan)
    value = energy + epsilon * _kl(plan)
    if batches:
        return GWResult(energy, value, plan, converged)
    return GWResult(energy.item(), value.item(), plan[0], converged.item())


def _solve(
    C1: Floats, C2: Floats, p: Floats, q: Floats, epsilon: float, start: Floats, max_iter: int
) -> tuple[Floats, np.ndarray]:
    """Return the plans of a batch, and whether each has converged."""
    plan = np.broadcast_to(start, (*p.shape, q.shape[1])).copy()
    todo = np.arange(len(plan))
    for _ in range(max_iter):
        previous = plan[todo]
        # The energy's gradient, less the terms that are constant along a row or a column.
        gradient = -4 * C1[todo] @ previous @ C2[todo]
        current = _entropic_plan(gradient / epsilon, p[todo], q[todo])
        plan[todo] = current
        todo = todo[np.linalg.norm(current - previous, axis=(1, 2)) > TOLERANCE]
        if not todo.size:
            break

    row_error = abs(plan.sum(axis=2) - p).max(axis=1)
    column_error = abs(plan.sum(axis=1) - q).max(axis=1)
    converged = np.maximum(row_error, column_error) < TOLERANCE
    converged[todo] = False
    return plan, converged


def _energy(C1: Floats, C2: Floats, plan: Floats) -> Floats:
    """Return each plan's GW energy, by multiplying out the square in its sum over four indices."""
    rows, columns = plan.sum(axis=2), plan.sum(axis=1)
    first = np.einsum("bi,bik,bk->b", rows, C1**2, rows)
    second = np.einsum("bj,bjl,bl->b", columns, C2**2, columns)
    cross = np.sum(C1 @ plan @ C2 * plan, axis=(1, 2))
    return np.maximum(first + second - 2 * cross, 0)


def _kl(plan: Floats) -> Floats:
    """Return the KL divergence of each plan from the product of its marginals."""
    rows, columns = plan.sum(axis=2), plan.sum(axis=1)
    kl = entr(rows).sum(axis=1) + entr(columns).sum(axis=1) - entr(plan).sum(axis=(1, 2))
    return np.maximum(kl, 0)


def _weights(name: str, value: ArrayLike | None, length: int) -> Floats:
    if value is None:
        return np.full(length, 1 / length)
    weights = check.array(name, value)
    if weights.ndim not in (1, 2) or weights.shape[-1] != length:
        raise ValueError(f"{name} must hold {length} weights a problem, not shape {weights.shape}")
    total = weights.sum(axis=-1, keepdims=True)
    if weights.min() < 0 or abs(total - 1).max() > check.INPUT_ROUNDING:
        raise ValueError(f"{name} must be non-negative and sum to 1")
    return weights / total


def _entropic_plan(cost: Floats, p: Floats, q: Floats) -> Floats:
    """Return the couplings T of ``p`` and ``q`` that minimise ⟨cost, T⟩ + KL(T ‖ p ⊗ q).

    Shapes are (batch, n, m), (batch, n) and (batch, m). Sinkhorn's iteration is quick on mild
    costs but stalls or underflows on steep ones, which go to Newton's method in the log domain.
    """
    cost = cost - cost.min(axis=(1, 2), keepdims=True)
    plan, solved = _sinkhorn(cost, p, q)
    if not solved.all():
        plan[~solved] = _anneal(cost[~solved], p[~solved], q[~solved])
    return plan


def _sinkhorn(cost: Floats, p: Floats, q: Floats) -> tuple[Floats, np.ndarray]:
    """Return the plans that a few of Sinkhorn's steps find, and a mask of the solved problems."""
    plan = np.empty_like(cost)
    solved = np.zeros(len(cost), dtype=bool)
    todo = np.flatnonzero(cost.max(axis=(1, 2)) < MILD_COST)
    kernel = np.exp(-cost[todo])
    v = q[todo]
    for _ in range(SINKHORN_ROUNDS):
        if not todo.size:
            break
        rows, columns = p[todo], q[todo]
        for _ in range(STEPS_PER_ROUND):
            previous_v = v
            u = rows / np.einsum("bij,bj->bi", kernel, v)
            column_sums = np.einsum("bij,bi->bj", kernel, u)
            v = columns / column_sums
        done = abs(previous_v * column_sums - columns).max(axis=1) < MARGINAL_TOLERANCE
        plan[todo[done]] = u[done, :, None] * kernel[done] * v[done, None, :]
        solved[todo[done]] = True
        todo, kernel, v = todo[~done], kernel[~done], v[~done]
    return plan, solved


def _anneal(cost: Floats, p: Floats, q: Floats) -> Floats:
    """Solve for a flattened cost, then double it until it is the true one.

    The state is log(T / p ⊗ q). Doubling it doubles the cost and keeps the potentials as a warm
    start, and it stays finite where a weight is zero.
    """
    with np.errstate(divide="ignore"):
        log_p = np.log(p)[:, :, None]
        log_q = np.log(q)[:, None, :]
    doublings = np.ceil(np.log2(np.maximum(cost.max(axis=(1, 2)) / FLAT_COST, 1)))
    state = -cost / 2 ** doublings[:, None, None]
    for remaining in range(int(doublings.max()), -1, -1):
        state[doublings > remaining] *= 2
        started = doublings >= remaining
        state[started] = _balance(state[started], log_p[started], log_q[started])
    return np.exp(state + log_p + log_q)


def _balance(state: Floats, log_p: Floats, log_q: Floats) -> Floats:
    """Add row and column potentials to ``state`` until its plan has the right marginals."""
    todo = np.arange(len(state))
    identity = np.eye(state.shape[2])
    for _ in range(NEWTON_STEPS):
        current = state[todo]
        log_rows, log_columns = log_p[todo], log_q[todo]
        # Sinkhorn's steps on the rows, the columns and the rows again, which so come out exact.
        current -= _logsumexp(current + log_columns, axis=2)
        current -= _logsumexp(current + log_rows, axis=1)
        current -= _logsumexp(current + log_columns, axis=2)
        state[todo] = current

        given_row = np.exp(current + log_columns)
        plan = np.exp(log_rows) * given_row
        mass = plan.sum(axis=1)
        shortfall = np.exp(log_columns[:, 0]) - mass
        error = abs(shortfall).max(axis=1)
        unsolved = error >= MARGINAL_TOLERANCE
        if not unsolved.any():
            break

        # A damped Newton step on the column potentials. Within a range of 1 the curvature of
        # log-sum-exp changes little, so the step needs no line search.
        diagonal = mass + DAMPING * error[:, None] + LEAST_DAMPING
        hessian = identity * diagonal[:, None, :] - plan.mT @ given_row
        step = np.linalg.solve(hessian[unsolved], shortfall[unsolved, :, None]).mT
        todo = todo[unsolved]
        state[todo] += step / np.maximum(np.ptp(step, axis=2, keepdims=True), 1)
    return state


def _logsumexp(x: Floats, axis: int) -> Floats:
    """Return log Σ exp(x), several times faster than SciPy does on small arrays."""
    top = x.max(axis=axis, keepdims=True)
    return top + np.log(np.exp(x - top).sum(axis=axis, keepdims=True))
