"""The matrix pencil of two embedders' Jacobians (paper 1, sections 2 and 3)."""

from functools import cached_property
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from advgeom import _checks as check
from advgeom._checks import Floats

Rival = Literal["easiest", "closest"]
SAFETY_FACTOR = 10  # on the estimate of rounding error, which leaves out small constants
LARGEST_ENTRY = 1e250  # of a Jacobian, so that its SVD and its reciprocals stay within float64
LARGEST_ROOT = 1e150  # of a number that will be squared


class Pencil:
    """The pencil (A, B) with A = J_MᵀJ_M and B = J_PᵀJ_P + νI.

    Everything comes from an SVD of ``J_P`` in float64. B is never formed, since that would square
    its condition number. Where B is singular, a direction that moves the target at no proxy cost
    makes the affected quantities ``inf``, and a direction that moves neither model is ignored.

    Args:
        J_M: The target's Jacobian, d_M × q.
        J_P: The proxy's Jacobian, d_P × q.
        nu: The absolute ridge ν. See :meth:`with_relative_ridge` for the paper's choice.

    >>> pencil = Pencil([[2, 0], [0, 3]], [[1, 0], [0, 2]])
    >>> pencil.lambda_star, pencil.sigma([0, 1]), pencil.flip_budget([1, 1], [0, 1], 0.5)
    (4.0, 2.25, 1.0)
    """

    def __init__(self, J_M: ArrayLike, J_P: ArrayLike, nu: float = 0.0) -> None:
        J_M = _jacobian("J_M", J_M)
        self.d = len(J_M)  # the size of the target's embedding
        q = J_M.shape[1]
        J_P = _jacobian("J_P", J_P, q)
        self.nu = check.number("nu", nu, low=0)

        _, singular, Vt = np.linalg.svd(J_P, full_matrices=False)
        if len(Vt) < q:  # of the directions that are left, add only those that the target sees
            Q, _ = np.linalg.qr(np.vstack([Vt, J_M]).T)
            Vt = np.vstack([Vt, Q.T[len(Vt) :]])
        rounding = np.finfo(float).eps * max(self.d, *J_P.shape)
        cutoff = rounding * singular[0]
        # The proxy's cost of a unit step along each row of Vt.
        cost = np.pad(np.where(singular > cutoff, singular, 0), (0, len(Vt) - len(singular)))
        cost = np.hypot(cost, np.sqrt(self.nu))

        # Bases, as columns, of the range of B (B-orthonormal) and of its kernel, and J_M on each.
        self._range = Vt[cost > 0].T / cost[cost > 0]
        self._kernel = Vt[cost == 0].T
        with np.errstate(over="ignore", invalid="ignore"):
            self._whitened = J_M @ self._range
        if not _is_moderate(self._whitened, LARGEST_ROOT):
            raise ValueError("J_M and J_P differ so much in scale that λ* is beyond float64")
        self._on_kernel = J_M @ self._kernel
        # The computed kernel is off by rounding, which alone moves the target by up to this.
        self._noise = SAFETY_FACTOR * (cutoff * _norm(self._whitened) + rounding * _norm(J_M))

    @classmethod
    def with_relative_ridge(cls, J_M: ArrayLike, J_P: ArrayLike, ridge: float = 1e-3) -> Self:
        """Return the pencil with ν = ridge · tr(J_PᵀJ_P) / q, as in the paper's section 8.1."""
        J_P = check.array("J_P", J_P, None, None)
        if not _is_moderate(J_P, LARGEST_ROOT):
            raise ValueError("J_P is so large or so small that ν is beyond float64: rescale it")
        return cls(J_M, J_P, check.number("ridge", ridge, low=0) * np.sum(J_P**2) / J_P.shape[1])

    @cached_property
    def _unbounded(self) -> Floats:
        """An orthonormal basis of the target moves that cost nothing."""
        U, singular, _ = np.linalg.svd(self._on_kernel, full_matrices=False)
        return U[:, singular > self._noise]

    @property
    def spectrum(self) -> Floats:
        """All q generalised eigenvalues, largest first. A direction moving neither model has 0."""
        free = self._unbounded
        bounded = self._whitened - free @ (free.T @ self._whitened)
        infinite = np.full(free.shape[1], np.inf)
        finite = np.linalg.svdvals(bounded) ** 2
        values = np.concatenate([infinite, finite])[: self.d]
        q = len(self._range)
        return np.pad(values, (0, q))[:q]

    @property
    def lambda_star(self) -> float:
        """λ*, the largest squared target move per unit of squared proxy budget."""
        return float(self.spectrum[0])

    @property
    def u_star(self) -> Floats:
        """A direction that attains λ*, with uᵀBu = 1. In ker B it has unit length instead."""
        if self._unbounded.size or not self._range.size:
            return self._kernel @ np.linalg.svd(self._on_kernel, full_matrices=False).Vh[0]
        return self._range @ np.linalg.svd(self._whitened, full_matrices=False).Vh[0]

    @property
    def S(self) -> Floats:
        """The sensitivity matrix J_M B⁻¹ J_Mᵀ; for a singular B, its limit as ν falls to 0."""
        growth = self._on_kernel @ (self._on_kernel.T / (_norm(self._on_kernel) or 1))
        grows = np.abs(growth) > self._noise
        return np.where(grows, np.copysign(np.inf, growth), self._whitened @ self._whitened.T)

    @property
    def root(self) -> Floats:
        """A d_M × q matrix C with S = CCᵀ. It is the target's Jacobian, whitened by the proxy."""
        if self._unbounded.size:
            raise ValueError("nu must be positive for this pencil: without a ridge S is unbounded")
        q, rank = self._range.shape
        return np.pad(self._whitened, ((0, 0), (0, q - rank)))

    @property
    def trace(self) -> float:
        """tr S, the sum of the spectrum."""
        return np.inf if self._unbounded.size else float(np.sum(self._whitened**2))

    def sigma(self, w: ArrayLike) -> float:
        """Return Σ_w = wᵀSw, with ``w`` scaled to unit length."""
        w, _ = self._unit(w)
        if _norm(w @ self._on_kernel) > self._noise:
            return np.inf
        return float(np.sum((w @ self._whitened) ** 2))

    def flip_budget(self, z: ArrayLike, w: ArrayLike, b: float) -> float:
        """Return Z = γ / √Σ_w, the budget at which the linearised score wᵀz + b reaches zero."""
        margin = abs(self._score(z, w, b))
        sigma = self.sigma(w)
        if sigma == 0:
            return np.inf if margin else 0.0
        return float(margin / np.sqrt(sigma))

    def flip_direction(self, z: ArrayLike, w: ArrayLike, b: float) -> Floats:
        """Return the fastest way to the boundary, with uᵀBu = 1: equation (3.6) at η = 1.

        It is zero where Σ_w = 0, and a unit vector of ker B where Σ_w is infinite.
        """
        toward = -1 if self._score(z, w, b) >= 0 else 1
        if self.sigma(w) == np.inf:
            basis, moves = self._kernel, self._on_kernel
        else:
            basis, moves = self._range, self._whitened
        w, _ = self._unit(w)
        slope = w @ moves
        return toward * basis @ (slope / (_norm(slope) or 1))

    def multiclass_budget(
        self,
        z: ArrayLike,
        W: ArrayLike,
        b: ArrayLike,
        rival: Rival = "easiest",
    ) -> float:
        """Return the budget at which the linearised argmax of the logits Wz + b changes.

        ``rival="closest"`` is the paper's rule (section 8.1): only the runner-up class is
        considered. That can overstate the budget by any factor.
        """
        check.choice("rival", rival, *get_args(Rival))
        z = check.array("z", z, self.d)
        W = check.array("W", W, None, self.d)
        b = check.array("b", b, len(W))
        if len(W) < 2:
            raise ValueError("W must have one row for each of at least two classes")
        top, *others = np.argsort(-(W @ z + b), kind="stable")

        def against(j: int) -> float:
            if np.array_equal(W[top], W[j]):  # no move changes this gap
                return np.inf if b[top] > b[j] else 0.0
            return self.flip_budget(z, W[top] - W[j], b[top] - b[j])

        rivals = others if rival == "easiest" else others[:1]
        return min(map(against, rivals))

    def _unit(self, w: ArrayLike) -> tuple[Floats, float]:
        """Return ``w`` scaled to unit length, and the length that it had."""
        w = check.array("w", w, self.d)
        length = float(np.hypot.reduce(w, initial=0.0))
        if length == 0:
            raise ValueError("w is zero, so it defines no decision boundary")
        return w / length, length

    def _score(self, z: ArrayLike, w: ArrayLike, b: float) -> float:
        """Return the signed distance from ``z`` to the decision boundary."""
        w = check.array("w", w, self.d)
        z = check.array("z", z, self.d)
        b = check.number("b", b)
        _, length = self._unit(w)
        return float((w @ z + b) / length)


def _jacobian(name: str, value: ArrayLike, q: int | None = None) -> Floats:
    J = check.array(name, value, None, q)
    if not _is_moderate(J, LARGEST_ENTRY):
        raise ValueError(f"{name} is too near the limits of float64: rescale it")
    return J


def _is_moderate(values: Floats, limit: float) -> bool:
    """Return whether all are zero, or the largest in size is from 1 / ``limit`` to ``limit``."""
    largest = abs(values).max(initial=0)
    return largest == 0 or 1 / limit <= largest <= limit


def _norm(values: Floats) -> float:
    """Return the Euclidean norm of all the entries, whose own squares might overflow or vanish."""
    largest = abs(values).max(initial=0) or 1
    return float(largest * np.linalg.norm(values / largest))
