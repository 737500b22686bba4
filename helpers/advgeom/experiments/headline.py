"""The book's main results in one picture, for the front page and the README."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from advgeom.experiments.beyond import analysis as beyond
from advgeom.experiments.paper1 import scores as paper1
from advgeom.experiments.paper2.analysis import Outcomes
from advgeom.experiments.paper2.scores import published
from advgeom.experiments.records import load_record
from advgeom.plots import BLUE, GREEN, GREY, RED

TABLES = {
    "1a": "CIFAR-10 (JPEG copy)",
    "12": "Fashion-MNIST",
    "13": "KMNIST (test file)",
    "3": "Caltech-101 (SigLIP)",
}
MARKS = {"published": ("X", RED), "measured": ("o", BLUE), "our own detector": ("D", GREEN)}


def numbers() -> pd.DataFrame:
    """In per cent: paper 1's AUC, and Algorithm 1's mean accuracy over each table's attacks."""
    (auc,) = (score.row() for score in paper1.scores() if score.published.source == "Figure 5b")
    rows = {"Paper 1, AUC (FinBERT's stand-in)": 100 * np.array([auc["published"], auc["ours"]])}
    for table, label in TABLES.items():
        cells = published()["Algorithm 1"].xs(table).astype(float).reset_index()
        record, own = load_record(cells.data[0]), f"calibrated-{cells.data[0]}"
        ours = [Outcomes(record, attack).draws("Algorithm 1")[0] for attack in cells.attack]
        row = [cells["Algorithm 1"].mean(), np.mean(ours)]
        if own in beyond.RECIPES:
            row.append(beyond.accuracies(load_record(own)).iloc[0].mean())
        rows[f"Paper 2, {label}"] = np.array(row)
    return pd.DataFrame(map(pd.Series, rows.values()), list(rows)).set_axis(list(MARKS), axis=1)


def figure() -> Figure:
    """Published against measured."""
    table, (picture, ax) = numbers(), plt.subplots(figsize=(6.4, 3))
    ax.hlines(table.index, table.measured, table.published, GREY, lw=1, zorder=0)
    for name, (marker, colour) in MARKS.items():
        ax.plot(table[name], table.index, marker, c=colour, ms=7, label=name)
        for row, value in table[name].dropna().items():
            up = 6 if name == "published" else -14
            ax.annotate(
                f"{value:.0f}",
                (value, row),
                (0, up),
                textcoords="offset points",
                c=colour,
                ha="center",
                size=9,
            )
    ax.set(
        xlim=(50, 102),
        ylim=(len(table) - 0.3, -0.6),
        xlabel="AUC or accuracy, %. Guessing scores 50",
    )
    picture.legend(loc="outside upper center", ncols=len(MARKS))
    return picture
