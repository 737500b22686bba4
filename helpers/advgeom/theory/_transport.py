"""Batched entropic optimal transport: the inner step of the Gromov-Wasserstein solver.

Every decision is taken for each problem alone, so no result depends on the rest of the batch.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from advgeom._checks import Floats

TOLERANCE = 1e-12  # on each marginal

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


def entropic_plan(cost: Floats, p: Floats, q: Floats) -> Floats:
    """The couplings T of ``p`` and ``q`` that minimise ⟨cost, T⟩ + KL(T ‖ p ⊗ q).

    Shapes are (batch, n, m), (batch, n) and (batch, m). Sinkhorn's iteration is quick on mild
    costs but stalls or underflows on steep ones, which go to Newton's method in the log domain.
    """
    cost = cost - cost.min(axis=(1, 2), keepdims=True)
    plan, solved = _sinkhorn(cost, p, q)
    if not solved.all():
        plan[~solved] = _anneal(cost[~solved], p[~solved], q[~solved])
    return plan


def _sinkhorn(cost: Floats, p: Floats, q: Floats) -> tuple[Floats, np.ndarray]:
    """The plans that a few of Sinkhorn's steps find, and a mask that says which those are."""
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
        done = abs(previous_v * column_sums - columns).max(axis=1) < TOLERANCE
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
        unsolved = error >= TOLERANCE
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
    """Several times quicker than SciPy's on small arrays."""
    top = x.max(axis=axis, keepdims=True)
    return top + np.log(np.exp(x - top).sum(axis=axis, keepdims=True))


def require_dense(**arrays: ArrayLike | None) -> None:
    """Refuse a sparse matrix, since only the caller knows what its missing entries stand for."""
    for name, value in arrays.items():
        if issparse(value):
            raise ValueError(
                f"{name} is sparse: pass {name}.toarray() if its missing entries are zeros, or "
                f"scipy.sparse.csgraph.shortest_path({name}, directed=False) if it is a graph"
            )
