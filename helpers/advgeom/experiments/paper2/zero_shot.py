"""Section 6.4: attacks on a zero-shot classifier, shown to the detector and to an assistant."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import nn

from advgeom import defaults
from advgeom._checks import Floats
from advgeom._torch import usable
from advgeom.data import Images, fashion_sample, load_caltech101
from advgeom.experiments import registry
from advgeom.experiments.paper2 import attacks, detectors, protocol
from advgeom.experiments.paper2.protocol import Sets
from advgeom.experiments.paper2.stages import shuffled
from advgeom.experiments.records import Record
from advgeom.store import Store, digest, fingerprint, model_fingerprint
from advgeom.vision import Attacked, embed
from advgeom.vision.zero_shot import Assistant, ZeroShot

TASK = 5  # images in one stored task


class Sizes(NamedTuple):
    """A scale sets how many images each class gives, and how many in all are attacked."""

    per_class: int
    sources: int


SIZES = {"quick": Sizes(per_class=6, sources=5), "paper": Sizes(per_class=15, sources=150)}


def zero_shot(scale: str, device: str, store: Store, target: str | Path | None = None) -> Record:
    """Record every detector's score for every image, and what the assistant saw in it.

    The quick scale takes a few built-in images, and asks no assistant.
    """
    quick = scale == "quick"
    device = usable(device)
    sizes = SIZES[scale]
    data = sample(fashion_sample("test") if quick else load_caltech101(), sizes.per_class)
    sources = data[: sizes.sources]
    references = data[sizes.sources :]

    classifier = ZeroShot(data.classes, target or defaults.ZERO_SHOT).to(device)
    model = Memoised(classifier)
    attacked = attempts(model, sources, store)

    sets = protocol.versions(sources.images, attacked)
    images = protocol.stacked(sets)
    embeddings = _embeddings(model, images, store)
    logits = embeddings @ classifier.head.weight.cpu().double().numpy().T
    offered = {
        "images": images,
        "embeddings": embeddings,
        "logits": logits,
        "true_labels": protocol.stacked_labels(sets, sources),
        "model": model,
        "references": references,
        "reference_embeddings": _embeddings(model, references.images, store),
        "store": store,
    }
    # No images are set aside for a threshold here, so Mahalanobis learns one in each fold.
    learned = {"MD": registry.Entry(detectors.mahalanobis_of_embeddings)}
    compared = registry.taking_part(registry.DETECTORS, "zero-shot") | learned
    predictions = protocol.unstacked(logits, sets)["clean"].argmax(axis=1)
    found = {
        "images": pd.DataFrame({"label": sources.labels, "prediction": predictions}),
        "classes": pd.DataFrame({"name": sources.classes}),
        "attacks": protocol.attempts(attacked, sources.images),
        "scores": detectors.scores(compared, offered, sets, protocol.own_trials(attacked), store),
    }
    if not quick:
        found["assistant"] = answers(Assistant(device=device), classifier, sets, store)
    provenance = {
        "seed": "0 for the shuffle and the key; for an attack, the index of its first image",
        "data": data.source,
        "data checksum": digest([data.images.tobytes()]),
        "target": classifier.name,
        "target fingerprint": model_fingerprint(classifier),
        "assistant": "none" if quick else defaults.ASSISTANT,
        "references": len(references),
    }
    return Record(found, provenance)


class Memoised(nn.Module):
    """This frozen zero-shot classifier embeds a batch only once, unless a gradient is wanted.

    Every attack classifies the clean images and its own results, and the detectors embed both.
    """

    def __init__(self, classifier: ZeroShot) -> None:
        super().__init__()
        self.classifier = classifier
        self._fingerprint = fingerprint(classifier)  # which is slow to take
        self._embedded: dict[str, torch.Tensor] = {}
        self.eval()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.requires_grad:
            return self.classifier(x)
        batch = fingerprint(x.cpu().numpy())
        if batch not in self._embedded:
            self._embedded[batch] = self.classifier.unit_vectors(x)
        return self.classifier.head(self._embedded[batch])

    def cache_key(self) -> str:
        """Identify the classifier alone, since what has been embedded changes no result."""
        return self._fingerprint


def sample(data: Images, per_class: int) -> Images:
    """Take the first images of each class, and shuffle them."""
    place_in_class = pd.Series(data.labels).groupby(data.labels).cumcount().to_numpy()
    return shuffled(data[place_in_class < per_class])


def attempts(model: nn.Module, sources: Images, store: Store) -> dict[str, Attacked]:
    """Run each attack on the sources, and store its attempts a few images at a time."""
    parts = _tasks(len(sources))
    tasks = {
        name: [(sources[rows], attacks.prepared(name, seed=rows.start)) for rows in parts]
        for name in registry.taking_part(registry.ATTACKS, "zero-shot")
    }
    return attacks.run_tasks(model, tasks, store)


def answers(assistant: Assistant, classifier: ZeroShot, sets: Sets, store: Store) -> pd.DataFrame:
    """Tabulate the assistant's answer for each image, and the class that it is taken to name."""
    images = protocol.stacked(sets)
    parts = store.map(assistant.answers, [images[rows] for rows in _tasks(len(images))], "answers")
    table = protocol.listed(sets, "attack")
    table["answer"] = [answer for part in parts for answer in part]
    distinct = list(table.answer.unique())
    classes = dict(zip(distinct, classifier.nearest_classes(distinct), strict=True))
    return table.assign(prediction=table.answer.map(classes))


def _embeddings(model: nn.Module, images: np.ndarray, store: Store) -> Floats:
    batches = [images[rows] for rows in _tasks(len(images))]
    return np.concatenate(store.map(partial(embed, model), batches, "embeddings"))


def _tasks(n: int) -> list[slice]:
    return [slice(start, start + TASK) for start in range(0, n, TASK)]
