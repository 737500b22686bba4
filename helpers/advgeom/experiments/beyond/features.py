"""The images that our detector learns from, its features, and those that we tried and left out."""

from functools import partial

import numpy as np
from torch import nn

from advgeom._checks import Floats
from advgeom.data import Images
from advgeom.experiments.paper2 import scoring, tables
from advgeom.experiments.paper2.classifiers import Classifier
from advgeom.experiments.paper2.detectors import layer_distances
from advgeom.experiments.paper2.readings import Readings, unlabelled
from advgeom.experiments.paper2.tables import Sets
from advgeom.store import Store
from advgeom.tools.detect.calibrated import CalibratedDetector
from advgeom.tools.detect.calibrated.detector import divide
from advgeom.tools.detect.calibrated.features import FeatureExtractor, FeatureGroups
from advgeom.tools.detect.calibrated.training_attacks import ATTACKS, training_attack
from advgeom.vision import embed
from advgeom.vision.cross_space.options import Reading

Training = dict[str, FeatureGroups]
"""The features of each set of :func:`training_images`."""


def training_images(model: nn.Module, data: Images, seed: int, store: Store) -> Sets:
    """The sets that ``CalibratedDetector.fit`` makes of ``data``.

    They are "clean", "calibration", and the successes of each training attack that has any.
    """
    calibration_rows, clean_rows = divide(len(data), seed)
    clean = data[clean_rows]
    sets = {"clean": clean.images, "calibration": data.images[calibration_rows]}
    made = store.map(partial(_successes, model, clean, seed), list(ATTACKS), "training attacks")
    return sets | {name: images for name, images in zip(ATTACKS, made, strict=True) if len(images)}


def _successes(model: nn.Module, clean: Images, seed: int, name: str) -> np.ndarray:
    attacked = training_attack(model, name, clean.images, clean.labels, seed)
    return attacked.images[attacked.success]


def own(model: nn.Module, clean: np.ndarray, images: np.ndarray) -> FeatureGroups:
    """The features of some images, for a detector that has learned from the ``clean`` ones."""
    return FeatureExtractor.fit(model, clean).rows(images)


def own_training(model: nn.Module, sets: Sets) -> Training:
    """The detector's features of its :func:`training_images`."""
    extractor = FeatureExtractor.fit(model, sets["clean"])
    return {name: extractor.rows(images) for name, images in sets.items()}


def fitted(model: nn.Module, data: Images, seed: int, training: Training) -> CalibratedDetector:
    """The detector itself, which is handed its :func:`own_training` and so attacks nothing."""
    detector = CalibratedDetector(model, seed=seed, harmless=())
    return detector.fit(data.images, data.labels, run=lambda _: training)


def rivals(
    classifier: Classifier, references: Images, images: np.ndarray, store: Store
) -> FeatureGroups:
    """Algorithm 1's features under three readings, and Mahalanobis distances by layer."""
    model = classifier.model
    readings = Readings(
        model,
        references,
        scoring.reference_embeddings(classifier, references, store),
        unlabelled(images),
        store.call(embed, model, images),
    )

    def columns(reading: Reading, name: str) -> Floats:
        return readings.table(reading).filter(like=name).to_numpy()

    distances = store.call(layer_distances, model, classifier.layers, references, images, store)
    return {
        "GW": readings.features(Reading()),
        "fused GW": columns(Reading(semantic="fused"), "semantic GW"),
        "neighbours": columns(Reading(label="predicted"), "label share"),
        "layers": np.log(distances),
    }


def extended(training: Training, sets: Sets, more: FeatureGroups) -> Training:
    """The training features, with ``more`` groups, which are of the stacked ``sets``."""
    found = {name: dict(groups) for name, groups in training.items()}
    for group, values in more.items():
        for name, part in tables.unstacked(values, sets).items():
            found[name][group] = part
    return found
