"""What a run will do with this model and these images, and the notes that say so."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import nn

from advgeom.experiments.own_model.division import Division
from advgeom.experiments.own_model.layers import EMBEDDING, WIDEST, Tapped, hidden_layers
from advgeom.experiments.paper2.readings import Reading
from advgeom.experiments.paper2.stages import Classifier, Splits
from advgeom.experiments.registry import ALGORITHM_1, DETECTOR_NAMES
from advgeom.vision import embed
from advgeom.vision.baselines import SMALLEST_SIDE

BY_LAYERS = "MD by layers"
MAHALANOBIS = ("MD", BY_LAYERS)
USES = {
    "source": "are attacked and scored",
    "reference": "are references",
    "calibration": "set thresholds",
    "spare": "teach the patch, the universal perturbation and MetaAdvDet",
    "unused": "are not needed",
    "repeat": "repeat another and are dropped",
}


class Plan(NamedTuple):
    """The classifier as the detectors read it, and those of them that can run."""

    classifier: Classifier
    detectors: list[str]
    notes: list[str]


def make_plan(
    model: nn.Module, division: Division, predicted: pd.DataFrame, detectors: list[str]
) -> Plan:
    """Find the layers, and leave out each detector that cannot run.

    Args:
        predicted: Each source's label and prediction.
    """
    references = division.data.references
    correct = np.sum(predicted.label == predicted.prediction)
    if correct == 0:
        raise ValueError(
            f"the model is wrong on all {len(predicted)} source images, so no attack can succeed: "
            "do the labels number the classes as it does?"
        )
    notes = [
        _division_note(division.uses),
        f"The model is right on {correct} of the {len(predicted)} sources.",
    ]

    width = embed(model, references.images[:2]).shape[1]
    hidden = hidden_layers(model, references.images) if BY_LAYERS in detectors else ()
    obstacles = _obstacles(width, hidden, min(references.images.shape[2:]))
    kept = [name for name in detectors if name not in obstacles]
    omissions = [
        f"{DETECTOR_NAMES[name]} is left out: {obstacles[name]}."
        for name in detectors
        if name in obstacles
    ]
    if not kept:
        raise ValueError(f"no detector can run. {' '.join(omissions)}")
    notes += omissions
    notes += _reading_notes(model, kept, width, hidden, division.data)

    tapped = Tapped(model)
    layers = (*(f"model.{name}" for name in hidden), EMBEDDING)
    description = getattr(model, "name", type(model).__name__)
    return Plan(Classifier(tapped, layers, str(description)), kept, notes)


def _division_note(uses: pd.DataFrame) -> str:
    counts = uses.use.value_counts()
    parts = [f"{counts[use]} {words}" for use, words in USES.items() if use in counts]
    return f"Of {len(uses)} images, {'; '.join(parts)}."


def _obstacles(width: int, hidden: tuple[str, ...], side: int) -> dict[str, str]:
    """For each detector that cannot run, the reason."""
    found = {}
    if not hidden:
        found[BY_LAYERS] = "no convolutional stages or transformer blocks were found"
    if width > WIDEST:
        reason = f"the embedding has {width} values, and at most {WIDEST} are allowed"
        found |= dict.fromkeys(MAHALANOBIS, reason)
    if side < SMALLEST_SIDE:
        found["MAD"] = f"it needs images of at least {SMALLEST_SIDE} pixels a side"
    return found


def _reading_notes(
    model: nn.Module, detectors: list[str], width: int, hidden: tuple[str, ...], data: Splits
) -> list[str]:
    """What the detectors read, and what weakens them."""
    labels = data.references.labels
    classes = len(np.unique(labels))
    has_linear = any(isinstance(layer, nn.Linear) for layer in model.modules())
    origin = "the last linear layer's input" if has_linear else "the logits, as no layer is linear"
    notes = [f"The embedding has {width} values: {origin}."]
    if BY_LAYERS in detectors:
        notes.append(f"Mahalanobis by layers also reads {', '.join(hidden)}.")
    if set(MAHALANOBIS) & set(detectors) and len(labels) < width + classes:
        notes.append(
            f"Mahalanobis is weakened: its covariance is singular with fewer than "
            f"{width + classes} references."
        )
    if set(ALGORITHM_1) & set(detectors) and classes <= Reading.n_global:
        notes.append(
            f"Algorithm 1 is weakened: with {classes} classes every image has the same nearest "
            "centroids, so its global features are constant."
        )
    strangers = np.isin(data.sources.labels, labels, invert=True).sum()
    if {*ALGORITHM_1, *MAHALANOBIS} & set(detectors) and strangers:
        notes.append(
            f"Algorithm 1 and Mahalanobis are weakened: {strangers} sources are of a class that "
            "has no reference."
        )
    return notes
