"""Each detector's time for an image, beside the classifier's own."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from advgeom.data import fashion_sample
from advgeom.experiments.speed.timing import repetitions, timed
from advgeom.tools.detect.calibrated import CalibratedDetector
from advgeom.vision import CrossSpaceDetector, embed, fgsm, predict, small_cnn
from advgeom.vision.baselines.feature_squeezing import feature_squeezing
from advgeom.vision.baselines.magnet import MagNet
from advgeom.vision.baselines.mahalanobis import Mahalanobis
from advgeom.vision.baselines.meta_detector import MetaDetector
from advgeom.vision.inference import logits
from advgeom.vision.networks import ResNet18

FITTING_IMAGES = 200


def run(quick: bool) -> Iterator[dict[str, Any]]:
    """ResNet-18, MagNet and MetaAdvDet are left untrained, which does not change their cost."""
    models: dict[str, nn.Module] = {"small CNN": small_cnn()}
    if not quick:
        models["ResNet-18"] = _untrained_resnet()
    references = 200 if quick else 5000
    images = fashion_sample("test").images[: 20 if quick else 1000]
    for name, model in models.items():
        for detector, work in _detectors(model, references).items():
            seconds = timed(partial(work, images), repetitions(quick)).seconds / len(images)
            yield {"model": name, "detector": detector, "milliseconds": 1000 * seconds}


def _untrained_resnet() -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        resnet = ResNet18(size=28)
    # A detector refuses a model that gives every image one class, as an untrained one does.
    mean_logits = logits(resnet, fashion_sample("test").images[-FITTING_IMAGES:]).mean(axis=0)
    resnet.head.bias.data -= torch.from_numpy(mean_logits).float()
    resnet.streamline()
    return resnet


def _detectors(model: nn.Module, references: int) -> dict[str, Callable[[np.ndarray], object]]:
    known = fashion_sample("train")[:references]
    clean = fashion_sample("test").images[-FITTING_IMAGES:]
    labels = predict(model, clean)
    attacked = fgsm(model, clean, labels).images
    published = CrossSpaceDetector(model, known.images, known.labels, random_state=0)
    published.fit(np.concatenate([clean, attacked]), np.repeat([False, True], len(clean)))
    gaussians = Mahalanobis(embed(model, known.images), known.labels)
    return {
        "the classifier": partial(predict, model),
        "Algorithm 1": published.predict,
        "ours": CalibratedDetector(model, harmless=()).fit(clean, labels).predict,
        "MD": lambda images: gaussians.score(embed(model, images)),
        "FS": partial(feature_squeezing, model),
        "MAD": partial(MetaDetector(1).score, clean[:1], attacked[:1]),
        "MN": MagNet(1).score,
    }
