"""The smoothing detector on Fashion-MNIST: its certificates, and attacks on both sides of them."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from advgeom._torch import usable
from advgeom.data import Images
from advgeom.experiments import registry
from advgeom.experiments.beyond.smoothing_detector import SmoothingDetector, evade, noisy_cnn
from advgeom.experiments.beyond.smoothing_detector.detector import Votes
from advgeom.experiments.paper2.data import load
from advgeom.experiments.records import Record
from advgeom.store import Store, digest
from advgeom.vision import predict

# Chosen on 500 training images that a trial network had not seen.
SIGMA = 0.5  # of 0.25 and 0.5, the one that certifies 8/255 in ℓ∞
THRESHOLD = 0.1  # for about 10% false alarms
COPIES = 1000
DELTA = 0.001
MULTIPLES = (0.5, 1, 1.25, 1.5, 2, 3)  # the attacks' budgets, in certified distances


class Sizes(NamedTuple):
    """How many test images are certified, and how many of the certified ones are attacked."""

    images: int
    sources: int


SIZES = {"quick": Sizes(40, 3), "paper": Sizes(2000, 200)}


def smoothing(scale: str, device: str, store: Store) -> Record:
    """The votes on clean and attacked images, and the answers of a CNN trained without noise."""
    train, test = load(registry.DATA_SETS["fashion-mnist"], scale)
    sizes = SIZES[scale]
    test = test[: sizes.images]
    plain = noisy_cnn(train, 0, store).to(usable(device))
    model = noisy_cnn(train, SIGMA, store).to(device)
    detector = SmoothingDetector(model, SIGMA, THRESHOLD, COPIES, DELTA)

    votes = store.call(detector.votes, test.images, seed=0)
    images = _tally(votes, test.labels)
    images.insert(0, "label", test.labels)
    images["plain_prediction"] = predict(plain, test.images)

    distances = detector.distances(votes, test.labels)
    sources = np.flatnonzero(distances)[: sizes.sources]
    attack = partial(_attack, detector, test[sources], distances[sources])
    attempts = store.map(attack, list(enumerate(MULTIPLES, start=1)), "attacks")
    attacks = pd.concat([table.assign(image=sources) for table in attempts], ignore_index=True)

    provenance = {
        "seed": "0 for the shuffles, the training and the clean votes; others for each attack",
        "data": test.source,
        "data checksum": digest(part.images.tobytes() for part in (train, test)),
        "target": "a small CNN trained with noise",
        "training images": len(train),
        "sigma": SIGMA,
        "threshold": THRESHOLD,
        "copies": COPIES,
        "delta": DELTA,
    }
    return Record({"images": images, "attacks": attacks}, provenance)


def _attack(
    detector: SmoothingDetector, sources: Images, distances: np.ndarray, task: tuple[int, float]
) -> pd.DataFrame:
    """One attempt on each source. The detector judges it on noise that nothing else has used."""
    number, multiple = task
    budgets = multiple * distances
    attacked = evade(detector, sources.images, sources.labels, budgets, seed=2 * number)
    votes = detector.votes(attacked, seed=2 * number + 1)
    change = (attacked / 255 - sources.images / 255).reshape(len(sources), -1)
    l2 = np.linalg.norm(change, axis=1)
    return _tally(votes, sources.labels).assign(multiple=multiple, l2=l2)


def _tally(votes: Votes, labels: np.ndarray) -> pd.DataFrame:
    """Each image's votes for its true class, and for the wrong class that has the most."""
    is_true = np.arange(votes.shape[1]) == labels[:, None]
    rival = np.where(is_true, 0, votes).max(axis=1)
    return pd.DataFrame({"true_votes": votes[is_true], "rival_votes": rival})
