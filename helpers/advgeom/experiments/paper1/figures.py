"""The figures that more than one chapter draws from the records."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from advgeom._checks import Floats
from advgeom.experiments.paper1.analysis import BASELINES
from advgeom.experiments.statistics import estimate
from advgeom.plots import BLUE, FIGURE_WIDTH, GREY, ORANGE, RED
from advgeom.theory.population import attackability, dkw_band, quantile_overlay

OVERLAY_WIDTHS = {0.1: 1.1, 0.25: 2.2}  # the paper's two values of β, each with its line's width
# In inches.
ROW_HEIGHT = 0.32
LABELS_HEIGHT = 0.9


def figure_1(pencils: pd.DataFrame, published: float) -> Figure:
    """Plot Σ_w against λ*, and the histogram of their ratio beside the paper's median."""
    figure, (scatter, histogram) = plt.subplots(1, 2)

    scatter.loglog(pencils.lambda_star, pencils.sigma, "o", markersize=3, alpha=0.6)
    ends = [pencils.lambda_star.min(), pencils.lambda_star.max()]
    scatter.plot(ends, ends, color=GREY, linewidth=1)  # where Σ_w = λ*
    scatter.set(xlabel=r"$\lambda^*$", ylabel=r"$\Sigma_w$")

    histogram.hist(pencils.slack, bins=20, alpha=0.6)
    histogram.axvline(pencils.slack.median(), color="black", linewidth=1.2, label="our median")
    histogram.axvline(published, color=RED, linestyle="--", linewidth=1.2, label="the paper's")
    histogram.set(xlabel=r"$\log_{10}(\lambda^*/\Sigma_w)$", ylabel="sentences", xlim=(0, None))
    histogram.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, columnspacing=1)
    return figure


def figure_3(pencils: pd.DataFrame, etas: Floats) -> Figure:
    """Plot the attackability curve with its DKW band, and the bounds from Σ_w and from λ*."""
    figure, ax = plt.subplots()
    lower, upper = dkw_band(pencils.Z, etas)
    ax.fill_between(etas, lower, upper, color=GREY, alpha=0.2, linewidth=0, label="95% band")
    ax.semilogx(etas, attackability(pencils.Z, etas), color="black", label="curve")

    def overlays(index: pd.Series, name: str, style: str, color: str) -> None:
        for beta, width in OVERLAY_WIDTHS.items():
            overlay = quantile_overlay(pencils.margin, index, etas, beta)
            ax.plot(etas, overlay, style, color=color, linewidth=width, label=f"{name}, β = {beta}")

    overlays(pencils.sigma, r"$\Sigma_w$", "--", BLUE)
    overlays(pencils.lambda_star, r"$\lambda^*$", ":", RED)
    ax.set(xlabel="budget η", ylabel="attackability")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def against_baselines(set_ups: dict[str, dict[str, Floats]]) -> Figure:
    """Plot the AUCs of Z and the baselines in each set-up, and Z's paired gain over each."""
    names = ["Z", *BASELINES]
    size = (FIGURE_WIDTH, len(set_ups) * ROW_HEIGHT * (len(names) + 1) + LABELS_HEIGHT / 2)
    figure, axes = plt.subplots(
        len(set_ups), 2, sharex="col", sharey=True, figsize=size, squeeze=False
    )
    for (levels, gains), (set_up, aucs) in zip(axes, set_ups.items(), strict=True):
        for row, name in enumerate(names):
            _interval(levels, row, aucs[name], name)
        for row, name in enumerate(BASELINES, 1):
            _interval(gains, row, aucs["Z"] - aucs[name], name)
        levels.set_title(set_up, loc="left")
        gains.axvline(0, color=GREY, linewidth=1, linestyle=":")

    levels.set_yticks(np.arange(len(names)), names)
    levels.set(xlabel="AUC", xlim=(0.5, 1), ylim=(len(names) - 0.5, -0.5))
    gains.set(xlabel="Z's gain over it")
    return figure


def _interval(ax: Axes, row: int, values: Floats, name: str) -> None:
    color, marker = (BLUE, "o") if name.startswith("Z") else (ORANGE, "s")
    value, low, high = estimate(values)
    ax.plot([low, high], [row, row], color=color)
    ax.plot(value, row, marker, color=color)
