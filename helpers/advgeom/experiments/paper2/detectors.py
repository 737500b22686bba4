"""The fourth stage scores the images with the detectors of the main tables.

A detector is a function that takes, by name, those of the :func:`inputs` that it needs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from tqdm import tqdm

from advgeom._checks import Floats
from advgeom.data import Images
from advgeom.experiments.paper2 import attacks, protocol
from advgeom.experiments.paper2.attacks import Attack
from advgeom.experiments.paper2.protocol import (
    Detector,
    Sets,
    Tables,
    Trial,
    supervised,
    thresholded,
)
from advgeom.experiments.paper2.readings import Readings
from advgeom.experiments.paper2.stages import Classifier, Sizes, Splits, predictions
from advgeom.experiments.paper2.variants import VARIANTS
from advgeom.experiments.registry import Entry
from advgeom.store import Store
from advgeom.vision import Attacked, embed
from advgeom.vision.baselines import (
    MagNet,
    Mahalanobis,
    MetaDetector,
    feature_squeezing,
    layer_means,
)
from advgeom.vision.training import trained

META_TASKS = ("PGD4", "PGD8", "FG4", "FG8", "FA", "GB", "PF", "SR", "SA")
REGRESSION = supervised(make_pipeline(StandardScaler(), LogisticRegression()))


def measure(
    detectors: Mapping[str, Entry],
    attacked: Mapping[str, Attacked],
    trials: list[Trial],
    classifier: Classifier,
    data: Splits,
    suite: Mapping[str, Attack],
    sizes: Sizes,
    store: Store,
) -> Tables:
    """Tabulate what Table 1 is read from: the predictions, the attempts and the scores."""
    sets = protocol.versions(data.sources.images, attacked)
    needs_spare = any(entry.asks_for("spare") for entry in detectors.values())
    taught = attacks.among(suite, META_TASKS) if needs_spare else {}
    offered = inputs(protocol.stacked(sets), classifier, data, taught, sizes, store)
    return {
        "images": predictions(classifier.model, data.sources),
        "attacks": protocol.attempts(attacked, data.sources.images),
        "scores": scores(detectors, offered, sets, trials, store),
    }


def inputs(
    images: np.ndarray,
    classifier: Classifier,
    data: Splits,
    taught: Mapping[str, Attack],
    sizes: Sizes,
    store: Store,
) -> dict[str, Any]:
    """Return what a detector may ask for. The images' labels and attacks are kept from it."""
    model = classifier.model
    attacked_spare = attacks.run(taught, model, data.spare, store)
    return {
        "images": images,
        "embeddings": store.call(embed, model, images),
        "model": model,
        "layers": classifier.layers,
        "references": data.references,
        "reference_embeddings": reference_embeddings(classifier, data.references, store),
        "calibration": data.calibration.images,
        "spare": protocol.versions(data.spare.images, attacked_spare),
        "epochs": sizes.epochs,
        "episodes": sizes.episodes,
        "device": str(next(model.parameters(), torch.empty(0)).device),
        "store": store,
    }


def reference_embeddings(classifier: Classifier, references: Images, store: Store) -> Floats:
    """Embed the references, in the pass through the network that Mahalanobis also needs."""
    return store.call(layer_means, classifier.model, classifier.layers, references.images)[-1]


def scores(
    detectors: Mapping[str, Entry],
    offered: Mapping[str, Any],
    sets: Sets,
    trials: list[Trial],
    store: Store,
) -> pd.DataFrame:
    """Score each trial's images. Each detector has a column, which is stored on its own.

    Args:
        offered: The :func:`inputs` for the stacked images of the ``sets``.
    """
    table = protocol.trial_rows(sets, trials)
    for name, entry in tqdm(detectors.items(), "detectors", leave=False, disable=None):
        table[name] = store.call(_column, entry.bind(**offered), sets, trials)
    return table


def _column(make: Callable[[], Detector], sets: Sets, trials: list[Trial]) -> np.ndarray:
    return protocol.trial_scores(make(), sets, trials)


def algorithm_1(
    model: nn.Module,
    references: Images,
    reference_embeddings: Floats,
    images: np.ndarray,
    embeddings: Floats,
    store: Store,
    name: str,
) -> Detector:
    """Run the paper's detector, or the variant of it that has this ``name`` in the main tables."""
    variant = VARIANTS["main"][name]
    classes = len(np.unique(references.labels))
    reading = replace(variant.reading, n_global=min(variant.reading.n_global, classes))
    readings = Readings(model, references, reference_embeddings, images, embeddings)
    return variant.detector(store.call(readings.table, reading))


def oracle(
    model: nn.Module,
    references: Images,
    reference_embeddings: Floats,
    images: np.ndarray,
    embeddings: Floats,
    true_labels: np.ndarray,
) -> Detector:
    """Run Algorithm 1 as a control, which is told each image's true label."""
    variant = VARIANTS["main"]["true label (an oracle)"]
    readings = Readings(model, references, reference_embeddings, images, embeddings)
    return variant.detector(readings.table(variant.reading, true_labels))


def mahalanobis(
    model: nn.Module,
    layers: Sequence[str],
    references: Images,
    calibration: np.ndarray,
    images: np.ndarray,
    store: Store,
    false_alarms: float,
) -> Detector:
    """Put a threshold on the distance from the nearest class, at the last layer."""

    def score(batch: np.ndarray) -> Floats:
        return store.call(layer_distances, model, layers, references, batch, store)[:, -1]

    return Detector(score(images), thresholded(score(calibration), false_alarms))


def mahalanobis_by_layers(
    model: nn.Module, layers: Sequence[str], references: Images, images: np.ndarray, store: Store
) -> Detector:
    """Fit a logistic regression on the distances at every layer."""
    distances = store.call(layer_distances, model, layers, references, images, store)
    return Detector(distances, REGRESSION)


def mahalanobis_of_embeddings(
    references: Images, reference_embeddings: Floats, embeddings: Floats
) -> Detector:
    """Fit a logistic regression on the embedding's distance from the nearest class."""
    distances = Mahalanobis(reference_embeddings, references.labels).score(embeddings)
    return Detector(distances[:, None], REGRESSION)


def top_logit(logits: Floats) -> Detector:
    """Fit a logistic regression on the highest logit."""
    return Detector(logits.max(axis=1, keepdims=True), REGRESSION)


def squeezing(
    model: nn.Module, calibration: np.ndarray, images: np.ndarray, false_alarms: float
) -> Detector:
    """Put a threshold on Feature Squeezing's score."""
    clean_scores = feature_squeezing(model, calibration)
    return Detector(feature_squeezing(model, images), thresholded(clean_scores, false_alarms))


def magnet(
    references: Images,
    calibration: np.ndarray,
    images: np.ndarray,
    epochs: int,
    device: str,
    store: Store,
    false_alarms: float,
) -> Detector:
    """Put a threshold on the error of MagNet, which is trained on the references."""
    channels = references.images.shape[1]
    fit = partial(MagNet.fit, images=references.images, epochs=epochs, store=store)
    network = trained(lambda: MagNet(channels).to(device), fit, store)
    return Detector(network.score(images), thresholded(network.score(calibration), false_alarms))


def meta_detector(
    spare: Mapping[str, np.ndarray], images: np.ndarray, episodes: int, device: str, store: Store
) -> Detector:
    """Meta-train MetaAdvDet on the spare images. In each fold it adapts to one random pair."""
    clean_spare = spare["clean"]
    tasks = [attacked for name, attacked in spare.items() if name != "clean"]
    network = trained(
        lambda: MetaDetector(clean_spare.shape[1]).to(device),
        lambda network: network.meta_train(clean_spare, tasks, episodes),
        store,
    )

    def scorer(clean: np.ndarray, seen: Sequence[np.ndarray], test: np.ndarray) -> Floats:
        rng = np.random.default_rng(int(test.sum()))  # another draw for each fold and attack
        (shot,) = rng.integers(len(clean), size=1)
        attacked = seen[shot % len(seen)]
        return network.score(clean[[shot]], attacked[[shot]], test)

    return Detector(images, scorer)


def layer_distances(
    model: nn.Module, layers: Sequence[str], references: Images, images: np.ndarray, store: Store
) -> Floats:
    """Return each image's squared Mahalanobis distance from the nearest class, at each layer."""
    known = store.call(layer_means, model, layers, references.images)
    gaussians = [Mahalanobis(outputs, references.labels) for outputs in known]
    pairs = zip(gaussians, layer_means(model, layers, images), strict=True)
    return np.column_stack([gaussian.score(outputs) for gaussian, outputs in pairs])
