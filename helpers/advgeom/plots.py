"""One look for every figure and table of the book."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from cycler import cycler
from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with the common kinds of colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9",
)  # fmt: skip
GREY = "#666666"


def use_style() -> None:
    """Style matplotlib and pandas. Figures keep a white ground, so they read in either theme."""
    plt.switch_backend(plt.get_backend())  # a notebook's backend resets the style as it loads
    plt.rcParams.update(
        {
            "figure.figsize": (6.4, 3.2),
            "figure.dpi": 170,
            "figure.facecolor": "white",
            "figure.constrained_layout.use": True,
            "font.size": 10.5,
            "axes.titlesize": 10.5,
            "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, RED, PURPLE, SKY]),
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
            "legend.fontsize": 9.5,
            "lines.linewidth": 1.8,
            "lines.markersize": 4.5,
            "image.cmap": "cividis",
        }
    )
    pd.set_option("display.max_colwidth", None, "display.max_rows", 200)
    pd.set_option("display.float_format", _number)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def ellipse(root: np.ndarray, radius: float = 1.0) -> np.ndarray:
    """2 × 400 points on the curve ‖root · u‖ = radius, for a matrix with two columns."""
    angle = np.linspace(0, 2 * np.pi, 400)
    circle = np.array([np.cos(angle), np.sin(angle)])
    return radius * np.linalg.solve(np.linalg.qr(root, mode="r"), circle)


def gallery(rows: dict[str, np.ndarray], titles: dict[str, Sequence[str]] | None = None) -> Figure:
    """Named rows of N × C × H × W images, uint8 or in [0, 1], with titles over some of the rows."""
    columns = len(next(iter(rows.values())))
    height = len(rows) * 6.1 / columns + 0.22 * len(titles or {})
    figure, axes = plt.subplots(len(rows), columns, figsize=(6.4, height), squeeze=False)
    for line, (name, images) in zip(axes, rows.items(), strict=True):
        line[0].set_ylabel(name)
        for i, (ax, image) in enumerate(zip(line, images, strict=True)):
            top = 255 if image.dtype == np.uint8 else 1
            ax.imshow(image.transpose(1, 2, 0), cmap="gray", vmin=0, vmax=top)
            ax.set(xticks=[], yticks=[], frame_on=False)
            if titles and name in titles:
                ax.set_title(titles[name][i])
    return figure
