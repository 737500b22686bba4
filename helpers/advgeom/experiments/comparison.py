"""The scorecard: each published number beside ours."""

import os

import pandas as pd

from advgeom.experiments.beyond import analysis as beyond
from advgeom.experiments.beyond.tolerance import analysis as tolerance
from advgeom.experiments.paper1 import scores as paper1_scores
from advgeom.experiments.paper2 import later_scores
from advgeom.experiments.paper2 import scores as paper2_scores
from advgeom.experiments.published import Score


def scores() -> list[Score]:
    """The rows of the scorecard: paper 1's, paper 2's, its later version's, and our targets."""
    try:
        published = [*paper1_scores.scores(), *paper2_scores.scores(), *later_scores.scores()]
        detectors = [*tolerance.scores(), *beyond.scores()]
        return [*published, *detectors]
    except (LookupError, AttributeError) as error:  # pandas' words for a missing column
        if folder := os.environ.get("ADVGEOM_RECORDS"):
            raise ValueError(
                f"a record in {folder} lacks a column, a row or a fact of provenance that the "
                f"scorecard needs ({error}): reproduce it again at the paper's scale"
            ) from error
        raise


def scorecard() -> pd.DataFrame:
    """Each published number beside ours, with a 95% interval, n and a verdict."""
    return pd.DataFrame(score.row() for score in scores())
