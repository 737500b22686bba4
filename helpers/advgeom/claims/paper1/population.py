"""Section 4: population attackability."""

import numpy as np
import scipy.linalg
import scipy.stats

from advgeom.claims.claim import Rng, agree, at_most, claim, require
from advgeom.claims.paper1.toys import PAPER_D, PAPER_N, Linear
from advgeom.theory.pencil import Pencil
from advgeom.theory.population import attackability, dkw_band, dkw_halfwidth, quantile_overlay

BUDGETS = np.geomspace(0.01, 30, 200)


@claim("def-4.1", "holds")
def curve(rng: Rng) -> str:
    """The attackability at budget η is the share of texts with Z < η."""
    toys = [Linear.random(rng) for _ in range(20)]
    flips = BUDGETS[:, None] * [toy.reach(rng) for toy in toys] > [abs(toy.s0) for toy in toys]
    agree(attackability([toy.Z for toy in toys], BUDGETS), flips.mean(axis=1), "the two curves")
    still = Pencil([[0]], [[1]])
    budgets = [still.flip_budget([score], [1], 0) for score in (1, 0)]
    require(budgets == [np.inf, 0], "an immovable score gives ∞, or 0 on the boundary")
    require(attackability([1], [1, 1.001]) == [0, 1], "an atom at η is not yet counted")
    return f"Equal to the share that an optimiser flips, at {len(BUDGETS)} budgets."


@claim("thm-4.2", "holds")
def margin_tail(rng: Rng) -> str:
    """The attackability is at most P(γ < η√Λ) + P(λ* > Λ), for any Λ.

    It is loose by the ratio of λ* to Σ_w.
    """
    toys = [Linear.random(rng) for _ in range(20)]
    margins, indices = np.array([(abs(toy.s0), toy.pencil.lambda_star) for toy in toys]).T
    truth = np.mean(BUDGETS[:, None] * [toy.reach(rng) for toy in toys] > margins, axis=1)
    for beta in (0, 0.1, 0.25):
        require(truth <= quantile_overlay(margins, indices, BUDGETS, beta), "the bound holds")
    # Tight: Σ_w = λ* = 4 for all but a tenth of the texts, and those flip at once.
    margins, indices = np.r_[np.arange(1, 10), 99], np.r_[np.full(9, 4), 1e12]
    truth = np.mean(BUDGETS[:, None] * np.sqrt(indices) > margins, axis=1)
    agree(quantile_overlay(margins, indices, BUDGETS, 0.1), truth, "the tight case and its bound")
    return "It bounds an optimiser's flips at every budget, and a two-group population attains it."


@claim("rem-4.3", "holds")
def readout_specific(rng: Rng) -> str:
    """The same bound with Σ_w in the place of λ* is valid, and never looser.

    Both quantiles must be taken by one rule, and without interpolation.
    """
    toys = [Linear.random(rng) for _ in range(PAPER_N)]
    margins, sigmas, indices = np.array(
        [(abs(toy.s0), toy.pencil.sigma(toy.w), toy.pencil.lambda_star) for toy in toys]
    ).T
    specific, general = (quantile_overlay(margins, x, BUDGETS, 0.25) for x in (sigmas, indices))
    truth = np.mean(BUDGETS[:, None] * np.sqrt(sigmas) > margins, axis=1)
    require((truth <= specific) & (specific <= general), "the three curves are in order")
    # With equal margins the bound is β until its quantile flips, so the quantile's rule shows.
    fine, ranks = np.geomspace(0.05, 1, 5000), np.arange(1.0, PAPER_N + 1)
    truth = np.mean(fine[:, None] * np.sqrt(ranks) > 1, axis=1)
    require(truth <= quantile_overlay(np.ones(PAPER_N), ranks, fine, 0.25), "the tail is at most β")
    above = np.mean(ranks > np.quantile(ranks, 0.75))
    return (
        f"The curves are in order. An interpolated quantile leaves {above:.2%} above it, not 25%."
    )


@claim("thm-4.4", "holds")
def dkw(rng: Rng) -> str:
    """With probability 1 − δ, the sample's curve is within √(ln(2/δ)/2n) of the true one."""
    halfwidth, uniforms = dkw_halfwidth(PAPER_N), np.sort(rng.random((20_000, PAPER_N)))
    errors = abs(uniforms - (np.arange(PAPER_N) + 0.5) / PAPER_N).max(axis=1) + 0.5 / PAPER_N
    missed = at_most(errors > halfwidth, 0.05, "the band misses")
    for Z, error in zip(uniforms[:500], errors[:500], strict=True):
        eta = np.r_[Z, np.nextafter(Z, 1)]  # both sides of each jump; the true curve is η itself
        low, high = dkw_band(Z, eta)
        inside = np.all((low <= eta) & (eta <= high))
        require(inside == (error <= halfwidth), "the drawn band misses in those same runs")
    require(
        0.04 < scipy.stats.kstwo.sf(halfwidth, PAPER_N) <= 0.05, "the exact miss rate is near δ"
    )
    return (
        f"At n = {PAPER_N} the half-width is {halfwidth:.4f}, and it misses {missed:.1%} of runs."
    )


@claim("rem-4.5", "holds")
def fitted_readout(rng: Rng) -> str:
    """That band does not cover a readout chosen on the same sample."""
    sample, eta = rng.normal(size=(PAPER_N, PAPER_D)), 0.01
    w = scipy.linalg.null_space(sample)[:, 0]  # with S = I, Z is the size of the score
    seen, true = attackability(abs(sample @ w), eta), 2 * scipy.stats.norm.cdf(eta) - 1
    require(seen - true > 9 * dkw_halfwidth(PAPER_N), "the band is far from the truth")
    return (
        f"A readout through all {PAPER_N} points shows {seen:.0%}, where the truth is {true:.1%}."
    )
