"""Batched entropic optimal transport: the inner step of the Gromov-Wasserstein solver.

Every decision is taken for each problem alone, so no result depends on the rest of the batch.
"""

import numpy as np

from advgeom._checks import Floats

TOLERANCE = 1e-12  # on each marginal


def entropic_plan(cost: Floats, p: Floats, q: Floats) -> Floats:
    """The couplings T of ``p`` and ``q`` that minimise ⟨cost, T⟩ + KL(T ‖ p ⊗ q).

    Shapes are (batch, n, m), (batch, n) and (batch, m). Sinkhorn's iteration is quick on mild
    costs but stalls or underflows on steep ones, which go to Newton's method in the log domain.
    """
    cost = cost - cost.min(axis=(1, 2), keepdims=True)
    plan = np.empty_like(cost)
    solved = np.zeros(len(cost), dtype=bool)
    todo = np.flatnonzero(cost.max(axis=(1, 2)) < 50)
    kernel, v = np.exp(-cost[todo]), q[todo]
    for _ in range(8):
        if not todo.size:
            break
        rows, columns = p[todo], q[todo]
        for _ in range(5):
            u = rows / np.einsum("bij,bj->bi", kernel, v)
            previous, v = v, columns / (reach := np.einsum("bij,bi->bj", kernel, u))
        done = abs(previous * reach - columns).max(axis=1) < TOLERANCE
        plan[todo[done]] = u[done, :, None] * kernel[done] * v[done, None, :]
        solved[todo[done]] = True
        todo, kernel, v = todo[~done], kernel[~done], v[~done]
    if not solved.all():
        plan[~solved] = _anneal(cost[~solved], p[~solved], q[~solved])
    return plan


def _anneal(cost: Floats, p: Floats, q: Floats) -> Floats:
    """Solve for a flattened cost, then double it until it is the true one.

    The state is log(T / p ⊗ q). Doubling it doubles the cost and keeps the potentials as a warm
    start, and it stays finite where a weight is zero.
    """
    with np.errstate(divide="ignore"):
        log_p, log_q = np.log(p)[:, :, None], np.log(q)[:, None, :]
    doublings = np.ceil(np.log2(np.maximum(cost.max(axis=(1, 2)) / 4, 1)))
    state = -cost / 2 ** doublings[:, None, None]
    for left in range(int(doublings.max()), -1, -1):
        state[doublings > left] *= 2
        now = doublings >= left
        state[now] = _balance(state[now], log_p[now], log_q[now])
    return np.exp(state + log_p + log_q)


def _balance(state: Floats, log_p: Floats, log_q: Floats) -> Floats:
    """Add row and column potentials to ``state`` until its plan has the right marginals."""
    todo, identity = np.arange(len(state)), np.eye(state.shape[2])
    for _ in range(200):
        now, rows, columns = state[todo], log_p[todo], log_q[todo]
        for log_weights, axis in ((columns, 2), (rows, 1), (columns, 2)):  # rows come out exact
            now -= _logsumexp(now + log_weights, axis)
        given_row = np.exp(now + columns)
        plan = np.exp(rows) * given_row
        mass = plan.sum(axis=1)
        shortfall = np.exp(columns[:, 0]) - mass
        error = abs(shortfall).max(axis=1)
        state[todo], unsolved = now, error >= TOLERANCE
        if not unsolved.any():
            break
        # A damped Newton step on the column potentials. Within a range of 1 the curvature of
        # log-sum-exp changes little, so the step needs no line search.
        diagonal = mass + 1e-3 * error[:, None] + 1e-15
        hessian = identity * diagonal[:, None, :] - plan.transpose(0, 2, 1) @ given_row
        step = np.linalg.solve(hessian[unsolved], shortfall[unsolved, :, None]).transpose(0, 2, 1)
        todo = todo[unsolved]
        state[todo] += step / np.maximum(np.ptp(step, axis=2, keepdims=True), 1)
    return state


def _logsumexp(x: Floats, axis: int) -> Floats:
    """Several times quicker than SciPy's on small arrays."""
    top = x.max(axis=axis, keepdims=True)
    return top + np.log(np.exp(x - top).sum(axis=axis, keepdims=True))
