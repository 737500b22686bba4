"""The Mahalanobis detector (Lee et al. 2018), and the features that it reads from a network."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.covariance import EmpiricalCovariance
from torch import nn

from advgeom import _checks as check
from advgeom._checks import Floats
from advgeom.vision.inference import logits


class Mahalanobis:
    """Class-conditional Gaussians with one covariance (Lee et al. 2018).

    Args:
        features: A row for each clean image, such as :func:`~advgeom.vision.embed` gives.
        labels: Their classes.
    """

    def __init__(self, features: ArrayLike, labels: ArrayLike) -> None:
        features = check.array("features", features, None, None)
        labels = check.array("labels", check.labels("labels", labels, len(features)))
        classes, indices = np.unique(labels, return_inverse=True)
        self._means = np.stack([features[labels == label].mean(axis=0) for label in classes])
        residuals = features - self._means[indices]
        self._precision = EmpiricalCovariance(assume_centered=True).fit(residuals).precision_

    def score(self, features: ArrayLike) -> Floats:
        """The squared distance from the nearest class."""
        features = check.array("features", features, None, len(self._precision))
        weighted = features @ self._precision  # once, for there may be a thousand classes
        distances = []
        for mean, weighted_mean in zip(self._means, self._means @ self._precision, strict=True):
            distances.append(np.vecdot(weighted - weighted_mean, features - mean))
        return np.min(distances, axis=0)


def layer_means(model: nn.Module, layers: Sequence[nn.Module], images: np.ndarray) -> list[Floats]:
    """For each layer, its output for each image, averaged over positions or over tokens."""
    means: dict[nn.Module, list[torch.Tensor]] = {layer: [] for layer in layers}

    def record(layer: nn.Module, inputs: object, output: torch.Tensor) -> None:
        if output.ndim == 3:  # images × tokens × channels
            output = output.mT
        count, channels = output.shape[:2]
        means[layer].append(output.reshape(count, channels, -1).mean(dim=2).cpu())

    hooks = [layer.register_forward_hook(record) for layer in layers]
    try:
        logits(model, images)
    finally:
        for hook in hooks:
            hook.remove()
    return [torch.cat(batches).double().numpy() for batches in means.values()]
