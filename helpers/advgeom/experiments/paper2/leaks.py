"""Tests that tell the detector what it should not know. Nothing shows that the paper's did.

Each function yields names, with the features of the stacked sets.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import nn

from advgeom._checks import Floats
from advgeom.data import Images
from advgeom.experiments.paper2 import tables
from advgeom.experiments.paper2.combination import K_MEANS
from advgeom.experiments.paper2.readings import Readings, residual_statistics, unlabelled
from advgeom.experiments.paper2.tables import Sets
from advgeom.vision import embed
from advgeom.vision.attacks import corruptions
from advgeom.vision.attacks.gradient import ascend, total_loss
from advgeom.vision.cross_space.options import Pixels, Reading
from advgeom.vision.inference import as_tensor, batches

Features = Iterator[tuple[str, Floats]]
CORRUPTIONS = {
    "FA": corruptions.frequency,
    "GB": corruptions.blur,
    "PF": corruptions.pixel_flip,
    "SR": corruptions.rotation,
    "noise": corruptions.harmless_noise,
}


def sources_among_references(
    model: nn.Module, references: Images, embeddings: Floats, sources: Images, sets: Sets
) -> Features:
    """The clean test images are references too, so that each finds itself at distance zero."""
    both = replace(
        references,
        images=np.concatenate([references.images, sources.images]),
        labels=np.concatenate([references.labels, sources.labels]),
    )
    embeddings = np.concatenate([embeddings, embed(model, sources.images)])
    readings = Readings(model, both, embeddings, unlabelled(tables.stacked(sets)))
    for name, reading in {
        "sources are references": Reading(),
        "sources are references, query included": Reading(query=True),
        "sources are references, masses of 1/distance": Reading(local_masses="1/distance"),
    }.items():
        yield name, readings.features(reading)


def own_references(model: nn.Module, sources: Images, sets: Sets) -> Features:
    """Each set's neighbours and centres are found within that set."""
    by_set = []
    for images in sets.values():
        data = replace(sources[: len(images)], images=images)
        by_set.append(Readings(model, data, embed(model, images), unlabelled(images)))
    for name, reading in {
        "each set is its own references": Reading(),
        "each set is its own references, k-means": Reading(**K_MEANS["3 k-means centres"]),
    }.items():
        yield name, np.concatenate([readings.features(reading) for readings in by_set])


def unrounded(model: nn.Module, sources: Images) -> Sets:
    """The sources under FGSM, PGD and the corruptions, as floats that no 8-bit file has held."""
    clean = (sources.images / 255).astype(np.float32)
    sets = {
        "clean": clean,
        "FG4": _climbed(model, sources, 4 / 255, steps=1, rng=None),
        "PGD8": _climbed(model, sources, 8 / 255, steps=20, rng=np.random.default_rng(0)),
    }
    for name, change in CORRUPTIONS.items():
        sets[name] = change(clean, np.random.default_rng(0)).clip(0, 1).astype(np.float32)
    return sets


def without_rounding(
    model: nn.Module, references: Images, embeddings: Floats, sets: Sets
) -> Features:
    """Algorithm 1 on the :func:`unrounded` sets, and what the quantizer's residual sees there."""
    images = tables.stacked(sets)
    features = Readings(model, references, embeddings, unlabelled(images)).features(Reading())
    residuals = residual_statistics(images, Pixels())
    yield "unrounded", features
    yield "unrounded, with statistics of T(x) − x", np.hstack([features, residuals])


def _climbed(
    model: nn.Module, sources: Images, radius: float, steps: int, rng: np.random.Generator | None
) -> np.ndarray:
    loss = total_loss(model, "cross-entropy")
    found = []
    for rows in batches(sources.images, model):
        x = as_tensor(sources.images[rows], model)
        y = x.new_tensor(sources.labels[rows]).long()
        found.append(ascend(loss, x, y, radius, steps, rng).cpu().numpy())
    return np.concatenate(found)
