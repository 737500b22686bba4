"""The attackability-adjusted margin, and bounds on the robust risk (paper 1, section 6)."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import expit

from advgeom import _checks as check
from advgeom._checks import Floats

SMOOTHING = 1e-12  # under a square root, to give the loss a gradient at w = 0
LBFGS_OPTIONS = {"ftol": 1e-11, "gtol": 1e-7, "maxiter": 10_000, "maxls": 100}
Route = Literal["hoeffding", "paper"]


def adjusted_margin(
    z: ArrayLike, roots: ArrayLike, y: ArrayLike, w: ArrayLike, b: float, eta: float
) -> Floats:
    """Return each text's margin after the worst linearised attack (equation 6.1).

    It is y(wᵀz + b) − η√(wᵀSw), and is positive if the text stays correctly classified.

    Args:
        z: The embeddings, n × d.
        roots: Each text's :attr:`~advgeom.Pencil.root`, n × d × q.
        y: The n labels, each −1 or +1.
        w, b: The readout's d weights and its bias. ``w`` is not scaled to unit length.
        eta: The attacker's budget η.
    """
    z, roots, y = _sample(z, roots, y)
    w = check.array("w", w, z.shape[1])
    b = check.number("b", b)
    eta = check.number("eta", eta, 0)
    return y * (z @ w + b) - eta * np.linalg.norm(w @ roots, axis=1)


def robust_risk(margins: ArrayLike, rho: float = 0.0) -> float:
    """Return the share of the adjusted ``margins`` that are at most ``rho``.

    At ρ = 0 this is the robust risk (equation 6.2), and above 0 the ρ-margin error (equation 6.3).
    """
    return float(np.mean(check.array("margins", margins, None) <= check.number("rho", rho, 0)))


def fit_readout(
    z: ArrayLike, roots: ArrayLike, y: ArrayLike, eta: float, penalty: float = 0.01
) -> tuple[Floats, float]:
    """Return the readout (w, b) that minimises the mean logistic loss of the adjusted margin.

    The loss has the further term ``penalty`` · ‖w‖²/2, and the other arguments are those of
    :func:`adjusted_margin`. The problem is convex. With ``eta=0`` it is logistic regression.
    """
    z, roots, y = _sample(z, roots, y)
    eta = check.number("eta", eta, 0)
    penalty = check.positive("penalty", penalty)
    if len(set(y)) < 2:
        raise ValueError("y must hold both labels")
    n, d = z.shape
    centre = z.mean(axis=0)
    signed = y[:, None] * (z - centre)
    all_roots = roots.transpose(1, 0, 2).reshape(d, -1)  # side by side, d × nq

    def loss_and_gradient(theta: Floats) -> tuple[float, Floats]:
        w, b = theta[:-1], theta[-1]
        moves = (w @ all_roots).reshape(n, -1)
        norms = np.sqrt(np.sum(moves**2, axis=1) + SMOOTHING)
        margins = signed @ w + y * b - eta * norms
        loss = np.logaddexp(0, -margins).mean() + penalty * w @ w / 2

        weights = expit(-margins) / n  # minus the loss's derivative in each margin
        from_attack = eta * all_roots @ (moves * (weights / norms)[:, None]).ravel()
        gradient_w = from_attack - weights @ signed + penalty * w
        gradient_b = -weights @ y
        return loss, np.append(gradient_w, gradient_b)

    start = np.zeros(d + 1)
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=LBFGS_OPTIONS)
    if not best.success:
        raise ValueError(f"the fit did not converge ({best.message}): raise penalty, or rescale z")
    w, b = best.x[:-1], best.x[-1]
    return w, float(b - w @ centre)


def _sample(z: ArrayLike, roots: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats, Floats]:
    z = check.array("z", z, None, None)
    y = check.array("y", y, len(z))
    if not np.isin(y, (-1, 1)).all():
        raise ValueError("y must hold only -1 and +1")
    return z, check.array("roots", roots, *z.shape, None), y


def fat_shattering_term(fat: int, n: int, delta: float = 0.05) -> float:
    """Return what Theorem 6.1 adds to the ρ-margin error to bound the robust risk.

    It solves 2N · exp(−nε²/8) = δ for ε, where N = 2(128n)^(fat · log₂(32en/fat)) bounds the size
    of a ρ/2-cover of the class on 2n points.

    Args:
        fat: The class's fat-shattering dimension at scale ρ/8.
        n: The number of independent texts.
        delta: The probability δ with which the bound may fail.
    """
    n = check.integer("n", n)
    delta = check.probability("delta", delta)
    fat = min(check.integer("fat", fat), 2 * n)
    log_cover = math.log(2) + fat * math.log2(32 * math.e * n / fat) * math.log(128 * n)
    return _by_symmetrisation(log_cover, n, delta)


@dataclass(frozen=True)
class ReadoutClass:
    """The readouts with ‖w‖ ≤ ``W`` and abs(b) ≤ ``B0``, under attack with the budget ``eta``.

    Each ``*_term`` method returns what must be added to a sample's ρ-margin error to bound the
    robust risk of all these readouts at once. The class and ρ must be fixed before sampling.

    In the methods, ``d`` is the size of the embedding, ``R`` and ``Lambda`` bound ‖z‖ and λ* for
    every text, ``n`` is the number of independent texts, and a bound fails with probability at most
    ``delta``.
    """

    W: float
    B0: float
    eta: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, check.number(name, value, 0))  # it is frozen

    def lipschitz(self, R: float, Lambda: float) -> float:
        """Return R + η√Λ, the most that the adjusted margin changes for a unit change in w."""
        return check.number("R", R, 0) + self.eta * math.sqrt(check.number("Lambda", Lambda, 0))

    def largest_margin(self, R: float, Lambda: float) -> float:
        """Return W(R + η√Λ) + B0, which no adjusted margin exceeds in size (equation 6.7)."""
        return self.W * self.lipschitz(R, Lambda) + self.B0

    def log_cover(self, d: int, R: float, Lambda: float, epsilon: float) -> float:
        """Return the log of how many readouts approximate all the adjusted margins within ε.

        By Proposition 6.2 it is d ln(1 + 4W(R + η√Λ)/ε) + ln(1 + 4B0/ε).
        """
        d = check.integer("d", d)
        epsilon = check.positive("epsilon", epsilon)
        spread = self.W * self.lipschitz(R, Lambda)
        return d * math.log1p(4 * spread / epsilon) + math.log1p(4 * self.B0 / epsilon)

    def covering_term(
        self,
        d: int,
        R: float,
        Lambda: float,
        n: int,
        rho: float,
        delta: float = 0.05,
        *,
        beta: float = 0.0,
        route: Route = "hoeffding",
    ) -> float:
        """Return Corollary 6.3's term √(ln(N/δ) / 2n), where N readouts form a ρ/2-cover.

        If λ* may exceed Λ with probability ``beta``, that is added, as in Corollary 6.6.
        ``route="paper"`` follows the paper's proof. The default applies Hoeffding's inequality to
        each member of the cover, and is about four times smaller.
        """
        check.choice("route", route, *get_args(Route))
        n = check.integer("n", n)
        delta = check.probability("delta", delta)
        beta = check.number("beta", beta, 0, 1)
        log_cover = self.log_cover(d, R, Lambda, check.positive("rho", rho) / 2)
        if route == "paper":
            return beta + _by_symmetrisation(log_cover, n, delta)
        return beta + math.sqrt((log_cover + math.log(1 / delta)) / (2 * n))

    def rademacher_bound(self, norms: ArrayLike, traces: ArrayLike, n: int | None = None) -> float:
        """Return equation (6.9)'s bound on the Rademacher complexity of the adjusted margins.

        It is (√(W² + B0²) · √(mean ‖z‖² + 1) + √(π/2) · ηW · √(mean tr S)) / √n. ``norms`` and
        ``traces`` hold each text's ‖z‖ and tr S. ``n`` extrapolates to a sample of that size with
        the same averages.
        """
        norms = check.lengths("norms", norms, None)
        traces = check.lengths("traces", traces, len(norms))
        n = len(norms) if n is None else check.integer("n", n)
        linear = math.hypot(self.W, self.B0) * math.sqrt(np.mean(norms**2) + 1)
        attack = math.sqrt(math.pi / 2) * self.eta * self.W * math.sqrt(traces.mean())
        return (linear + attack) / math.sqrt(n)

    def rademacher_term(
        self,
        norms: ArrayLike,
        traces: ArrayLike,
        rho: float,
        delta: float = 0.05,
        n: int | None = None,
    ) -> float:
        """Return Theorem 6.4's term, 2 · :meth:`rademacher_bound` / ρ + 3√(ln(2/δ) / 2n).

        The constants are those of the ramp loss and of McDiarmid's inequality.
        """
        complexity = 2 * self.rademacher_bound(norms, traces, n) / check.positive("rho", rho)
        n = len(check.lengths("norms", norms)) if n is None else check.integer("n", n)
        confidence = math.log(2 / check.probability("delta", delta)) / (2 * n)
        return complexity + 3 * math.sqrt(confidence)


def _by_symmetrisation(log_cover: float, n: int, delta: float) -> float:
    """Return the ε that solves 2 · cover · exp(−nε²/8) = δ (the paper's appendix A.13)."""
    return math.sqrt(8 * (log_cover + math.log(2 / delta)) / n)
