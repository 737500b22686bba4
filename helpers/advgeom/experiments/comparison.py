"""The scorecard: each published number beside ours."""

import os

import pandas as pd

from advgeom.experiments.paper1 import scores as paper1_scores
from advgeom.experiments.paper2 import analysis, later
from advgeom.experiments.published import Score


def scores() -> list[Score]:
    """Return the rows of the scorecard: paper 1's, paper 2's, and its later version's."""
    try:
        return [*paper1_scores.scores(), *analysis.scores(), *later.scores()]
    except (LookupError, AttributeError) as error:  # pandas' words for a missing column
        if folder := os.environ.get("ADVGEOM_RECORDS"):
            raise ValueError(
                f"a record in {folder} lacks a column, a row or a fact of provenance that the "
                f"scorecard needs ({error}): reproduce it again at the paper's scale"
            ) from error
        raise


def scorecard() -> pd.DataFrame:
    """Tabulate each published number beside ours, with a 95% interval, n and a verdict."""
    return pd.DataFrame(score.row() for score in scores())
