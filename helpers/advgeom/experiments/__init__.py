"""Recipes that write records, the published numbers, and the scorecard."""

from pathlib import Path

import pandas as pd

from advgeom import _checks as check
from advgeom.experiments.paper1.scores import scores
from advgeom.experiments.records import Record, load_record

__all__ = ["RECIPES", "Record", "load_record", "reproduce", "scorecard"]

RECIPES = ("soft-tokens", "linearisation", "clouds", "substitutions")
SCALES = ("quick", "development", "paper")


def reproduce(
    name: str,
    scale: str = "quick",
    target: str | Path | None = None,
    paraphrases: str | Path | None = None,
    device: str = "cpu",
) -> Record:
    """Run one of the ``RECIPES``. Beyond the quick scale, it resumes where it was stopped.

    Args:
        name: The recipe.
        scale: "quick" for eight built-in sentences, "paper" for 200 from PhraseBank, or
            "development" for 80 others, on which to choose settings.
        target: A classifier's Hub name or folder, or "stand-in". By default FinBERT, or its
            stand-in where it cannot be downloaded; at the quick scale, the SST-2 model.
        paraphrases: A file of paraphrases, to use in place of the local generator.
        device: Where to run the models.
    """
    check.choice("name", name, *RECIPES)
    check.choice("scale", scale, *SCALES)
    from advgeom.experiments.paper1 import recipes, study  # these load torch

    setup = study.Study(scale, target, paraphrases, device)
    tables = getattr(recipes, name.replace("-", "_"))(setup)
    command = {"command": f"advgeom reproduce {name} --scale {scale}", "device": device}
    return Record(tables, command | setup.provenance() | setup.ledger.provenance())


def scorecard() -> pd.DataFrame:
    """Each published number beside ours, with a 95% interval, n and a verdict."""
    return pd.DataFrame(score.row() for score in scores())
