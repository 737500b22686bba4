"""The detectors of the main tables: what each reads from an image, and how it then scores it.

Each takes, by name, the inputs that it needs: ``scoring`` and ``zero_shot`` offer them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import nn

from advgeom._checks import Floats
from advgeom.data import Images
from advgeom.experiments.paper2.protocol import Detector, supervised, thresholded
from advgeom.experiments.paper2.readings import Readings, unlabelled
from advgeom.store import Store
from advgeom.vision.baselines.feature_squeezing import feature_squeezing
from advgeom.vision.baselines.magnet import MagNet
from advgeom.vision.baselines.mahalanobis import Mahalanobis, layer_means
from advgeom.vision.baselines.meta_detector import MetaDetector
from advgeom.vision.cross_space.options import SCALES, Levels, Pixels, Reading
from advgeom.vision.training import trained

SVM = supervised(SVC(kernel="rbf", C=1, gamma="scale"))
STANDARDISED_SVM = supervised(make_pipeline(StandardScaler(), SVC()))
REGRESSION = supervised(make_pipeline(StandardScaler(), LogisticRegression()))


def algorithm_1(
    model: nn.Module,
    references: Images,
    reference_embeddings: Floats,
    images: np.ndarray,
    embeddings: Floats,
    store: Store,
    levels: Levels = "primes",
    scales: Sequence[str] = SCALES,
) -> Detector:
    """The paper's detector, on the features of some ``scales``."""
    readings = Readings(model, references, reference_embeddings, unlabelled(images), embeddings)
    centroids = min(Reading.n_global, len(np.unique(references.labels)))
    table = store.call(readings.table, Reading(Pixels(levels), n_global=centroids))
    columns = [name for name in table if name.startswith(tuple(scales))]
    return Detector(table[columns].to_numpy(), SVM)


def oracle(
    model: nn.Module,
    references: Images,
    reference_embeddings: Floats,
    images: np.ndarray,
    embeddings: Floats,
    true_labels: np.ndarray,
) -> Detector:
    """A control: Algorithm 1, when it is told each image's true label."""
    queries = replace(references, images=images, labels=true_labels)
    readings = Readings(model, references, reference_embeddings, queries, embeddings)
    return Detector(readings.features(Reading(label="true")), SVM)


def mahalanobis(
    model: nn.Module,
    layers: Sequence[str],
    references: Images,
    calibration: np.ndarray,
    images: np.ndarray,
    store: Store,
    false_alarms: float,
) -> Detector:
    """A threshold on the distance from the nearest class, at the last layer."""

    def score(batch: np.ndarray) -> Floats:
        return store.call(layer_distances, model, layers, references, batch, store)[:, -1]

    return Detector(score(images), thresholded(score(calibration), false_alarms))


def mahalanobis_by_layers(
    model: nn.Module, layers: Sequence[str], references: Images, images: np.ndarray, store: Store
) -> Detector:
    """A logistic regression on the distances at every layer."""
    distances = store.call(layer_distances, model, layers, references, images, store)
    return Detector(distances, REGRESSION)


def mahalanobis_of_embeddings(
    references: Images, reference_embeddings: Floats, embeddings: Floats
) -> Detector:
    """A logistic regression on the embedding's distance from the nearest class."""
    distances = Mahalanobis(reference_embeddings, references.labels).score(embeddings)
    return Detector(distances[:, None], REGRESSION)


def top_logit(logits: Floats) -> Detector:
    """A logistic regression on the highest logit."""
    return Detector(logits.max(axis=1, keepdims=True), REGRESSION)


def squeezing(
    model: nn.Module, calibration: np.ndarray, images: np.ndarray, false_alarms: float
) -> Detector:
    """A threshold on Feature Squeezing's score."""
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
    """A threshold on the error of MagNet, which is trained on the references."""
    channels = references.images.shape[1]
    fit = partial(MagNet.fit, images=references.images, epochs=epochs, store=store)
    network = trained(lambda: MagNet(channels).to(device), fit, store)
    return Detector(network.score(images), thresholded(network.score(calibration), false_alarms))


def meta_detector(
    spare: Mapping[str, np.ndarray], images: np.ndarray, episodes: int, device: str, store: Store
) -> Detector:
    """MetaAdvDet, meta-trained on the spare images. In each fold it adapts to one random pair."""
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


def layer_outputs(model: nn.Module, layers: Sequence[str], images: np.ndarray) -> list[Floats]:
    """Each image's mean output at each of the named layers."""
    return layer_means(model, [model.get_submodule(name) for name in layers], images)


def layer_distances(
    model: nn.Module, layers: Sequence[str], references: Images, images: np.ndarray, store: Store
) -> Floats:
    """Each image's squared Mahalanobis distance from the nearest class, at each layer."""
    known = store.call(layer_outputs, model, layers, references.images)
    gaussians = [Mahalanobis(outputs, references.labels) for outputs in known]
    pairs = zip(gaussians, layer_outputs(model, layers, images), strict=True)
    return np.column_stack([gaussian.score(outputs) for gaussian, outputs in pairs])
