"""One set of labelled images, divided so that none has two uses."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from advgeom import _checks as check
from advgeom.data import Images
from advgeom.data.images import pixel_hashes
from advgeom.experiments.paper2.protocol import FOLDS
from advgeom.experiments.paper2.stages import SIZES, Sizes, Splits, split

FEWEST_IMAGES = 200  # an eighth of them must fill one of MetaAdvDet's episodes, and set a threshold
FEWEST_SOURCES = 2 * FOLDS


class Division(NamedTuple):
    """The parts, their sizes, and where each image went."""

    data: Splits
    sizes: Sizes
    uses: pd.DataFrame
    """For each image that was given, its ``row`` and its ``use``. Each part is in its own order."""


def divide(given: Images, most_sources: int) -> Division:
    """Shuffle the distinct images, and deal them out. Their given order does not matter."""
    rows = np.random.default_rng(0).permutation(_distinct_rows(given))
    if len(rows) < FEWEST_IMAGES:
        raise ValueError(f"Table 1 needs at least {FEWEST_IMAGES} distinct images, not {len(rows)}")
    sizes = proportional_sizes(len(rows), most_sources)

    counts = {
        "spare": sizes.spare,
        "reference": sizes.references,
        "source": sizes.sources,
        "calibration": sizes.calibration,
    }
    used = given[rows[: sum(counts.values())]]
    training = sizes.spare + sizes.references
    data = split(used[:training], used[training:], sizes)
    if len(np.unique(data.references.labels)) < 2:
        raise ValueError("Table 1 needs images of several classes, but the references are of one")

    repeats = np.setdiff1d(np.arange(len(given)), rows)
    counts |= {"unused": len(rows) - len(used), "repeat": len(repeats)}
    names = np.repeat(list(counts), list(counts.values()))
    uses = pd.DataFrame({"row": np.concatenate([rows, repeats]), "use": names})
    return Division(data, sizes, uses)


def proportional_sizes(count: int, most_sources: int) -> Sizes:
    """A quarter are sources, an eighth calibrate, an eighth are spare, and the rest are references.

    No part is larger than the paper's, but for the sources, whose limit is given.
    """
    paper = SIZES["paper"]
    sources = min(count // 4, check.integer("sources", most_sources, FEWEST_SOURCES))
    calibration = min(count // 8, paper.calibration)
    spare = min(count // 8, paper.spare)
    references = min(count - sources - calibration - spare, paper.references)
    return replace(
        paper,
        sources=sources,
        validation=0,  # nothing is tuned
        calibration=calibration,
        spare=spare,
        references=references,
        epochs=math.ceil(paper.epochs * paper.references / references),  # MagNet sees as many
    )


def _distinct_rows(given: Images) -> np.ndarray:
    """A row for each distinct image, in the order of their hashes."""
    by_label = np.argsort(given.labels, kind="stable")  # of two copies, the lower label is kept
    _, firsts = np.unique(pixel_hashes(given.images)[by_label], return_index=True)
    return by_label[firsts]
