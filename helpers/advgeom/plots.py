"""One look for every figure and table of the book."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from cycler import cycler
from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with the common kinds of colour blindness can tell apart.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
GREY = "#666666"

# In inches.
FIGURE_WIDTH = 6.4
GALLERY_WIDTH = 6.1  # what the rows' names leave for the images
TITLE_HEIGHT = 0.22


def use_style() -> None:
    """Style matplotlib and pandas. Figures keep a white ground, so they read in either theme."""
    plt.switch_backend(plt.get_backend())  # a notebook's backend resets the style as it loads
    plt.rcParams.update(
        {
            "figure.figsize": (FIGURE_WIDTH, FIGURE_WIDTH / 2),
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
    pd.set_option("display.max_colwidth", None)
    pd.set_option("display.max_rows", 200)
    pd.set_option("display.float_format", _format_number)


def _format_number(value: float) -> str:
    """Write three significant digits, but all the digits of a whole part below a billion."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def ellipse(root: np.ndarray, radius: float = 1.0) -> np.ndarray:
    """Return 2 × 400 points on the curve ‖root · u‖ = radius, for a matrix with two columns."""
    angle = np.linspace(0, 2 * np.pi, 400)
    circle = np.array([np.cos(angle), np.sin(angle)])
    return radius * np.linalg.solve(np.linalg.qr(root, mode="r"), circle)


def gallery(rows: dict[str, np.ndarray], titles: dict[str, Sequence[str]] | None = None) -> Figure:
    """Show named rows of N × C × H × W images, uint8 or in [0, 1], with titles over some rows."""
    titles = titles or {}
    columns = len(next(iter(rows.values())))
    height = len(rows) * GALLERY_WIDTH / columns + TITLE_HEIGHT * len(titles)
    figure, axes = plt.subplots(len(rows), columns, figsize=(FIGURE_WIDTH, height), squeeze=False)
    for row_axes, (name, images) in zip(axes, rows.items(), strict=True):
        row_axes[0].set_ylabel(name)
        for i, (ax, image) in enumerate(zip(row_axes, images, strict=True)):
            white = 255 if image.dtype == np.uint8 else 1
            ax.imshow(image.transpose(1, 2, 0), cmap="gray", vmin=0, vmax=white)
            ax.set(xticks=[], yticks=[], frame_on=False)
            if name in titles:
                ax.set_title(titles[name][i])
    return figure
