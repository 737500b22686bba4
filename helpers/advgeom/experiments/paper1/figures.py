"""The figures that more than one chapter draws from the records."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from advgeom._checks import Floats
from advgeom.experiments.statistics import estimate
from advgeom.plots import BLUE, GREY, ORANGE, RED
from advgeom.theory.population import attackability, dkw_band, quantile_overlay


def figure_1(pencils: pd.DataFrame, published: float) -> Figure:
    """Σ_w against λ*, and the histogram of their ratio beside the paper's median."""
    figure, (left, right) = plt.subplots(1, 2)
    left.loglog(pencils.lambda_star, pencils.sigma, "o", ms=3, alpha=0.6)
    ends = [pencils.lambda_star.min(), pencils.lambda_star.max()]
    left.plot(ends, ends, color=GREY, lw=1)
    left.set(xlabel=r"$\lambda^*$", ylabel=r"$\Sigma_w$")
    right.hist(pencils.slack, bins=20, alpha=0.6)
    right.axvline(pencils.slack.median(), color="k", lw=1.2, label="our median")
    right.axvline(published, color=RED, ls="--", lw=1.2, label="the paper's")
    right.set(xlabel=r"$\log_{10}(\lambda^*/\Sigma_w)$", ylabel="sentences", xlim=(0, None))
    right.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, columnspacing=1)
    return figure


def figure_3(pencils: pd.DataFrame, etas: Floats) -> Figure:
    """The attackability curve with its DKW band and four overlays."""
    figure, ax = plt.subplots()
    ax.fill_between(etas, *dkw_band(pencils.Z, etas), color=GREY, alpha=0.2, lw=0, label="95% band")
    ax.semilogx(etas, attackability(pencils.Z, etas), color="k", label="curve")
    for index, name, style, color in (
        (pencils.sigma, r"$\Sigma_w$", "--", BLUE),
        (pencils.lambda_star, r"$\lambda^*$", ":", RED),
    ):
        for beta, width in ((0.1, 1.1), (0.25, 2.2)):
            overlay = quantile_overlay(pencils.margin, index, etas, beta)
            ax.plot(etas, overlay, style, color=color, lw=width, label=f"{name}, β = {beta}")
    ax.set(xlabel="budget η", ylabel="attackability")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def compare_aucs(aucs: dict[str, Floats], baseline: str) -> Figure:
    """Each predictor's AUC, and its paired difference from the baseline's, with 95% intervals."""
    figure, (left, right) = plt.subplots(1, 2, sharey=True, figsize=(6.4, 0.9 + 0.32 * len(aucs)))
    for row, (name, values) in enumerate(aucs.items()):
        color, marker = (BLUE, "o") if name.startswith("Z") else (ORANGE, "s")
        for ax, draws in ((left, values), (right, values - aucs[baseline])):
            value, low, high = estimate(draws)
            ax.plot([low, high], [row, row], color=color)
            ax.plot(value, row, marker, color=color)
    left.set_yticks(np.arange(len(aucs)), list(aucs))
    left.set(xlabel="AUC", xlim=(None, 1), ylim=(len(aucs) - 0.5, -0.5))
    right.set(xlabel=f"gain over {baseline}")
    for ax, chance in ((left, 0.5), (right, 0)):
        ax.axvline(chance, color=GREY, lw=1, ls=":")
    return figure
