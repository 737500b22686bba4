"""The detectors that paper 2 compares itself with (appendix I). A high score means attacked."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import scipy.ndimage
import torch
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.covariance import EmpiricalCovariance
from torch import nn
from tqdm import tqdm

from advgeom import _checks as check
from advgeom._checks import Floats
from advgeom.data.images import Images, as_images
from advgeom.store import Store
from advgeom.vision.inference import as_bytes, as_tensor, batches, logits
from advgeom.vision.sanity import require_deterministic
from advgeom.vision.training import train

__all__ = ["MagNet", "Mahalanobis", "MetaDetector", "feature_squeezing"]

# MagNet's settings.
TRAINING_NOISE = 0.025  # the standard deviation of the noise that it learns to remove
RATE = 5e-3  # the peak of the one-cycle schedule
TRAINING_SIDE = 64  # it sees 7 × 7 pixels at a time, so a crop teaches it as a large image would

# MetaAdvDet's settings.
QUERIES = 15  # the pairs of images on which an episode is judged, after adapting to one pair
INNER_STEPS = 3  # of gradient descent, in adapting
INNER_RATE = 0.01
OUTER_RATE = 2e-3  # Adam's, over the episodes
PIXEL_MEAN = 0.45  # about ImageNet's, as is the deviation
PIXEL_DEVIATION = 0.225
SMALLEST_SIDE = 8  # in pixels: the network halves an image three times
Weights = dict[str, torch.Tensor]


class Mahalanobis:
    """This detector fits a Gaussian to each class, with one covariance (Lee et al. 2018).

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
        """Return each row's squared distance from the nearest class."""
        features = check.array("features", features, None, len(self._precision))
        weighted = features @ self._precision  # once, for there may be a thousand classes
        distances = []
        for mean, weighted_mean in zip(self._means, self._means @ self._precision, strict=True):
            distances.append(np.vecdot(weighted - weighted_mean, features - mean))
        return np.min(distances, axis=0)


def layer_means(model: nn.Module, layers: Sequence[str], images: np.ndarray) -> list[Floats]:
    """Return each named layer's output for each image, averaged over positions or over tokens."""
    means: dict[nn.Module, list[torch.Tensor]] = {model.get_submodule(name): [] for name in layers}

    def record(layer: nn.Module, inputs: object, output: torch.Tensor) -> None:
        if output.ndim == 3:  # images × tokens × channels
            output = output.mT
        count, channels = output.shape[:2]
        means[layer].append(output.reshape(count, channels, -1).mean(dim=2).cpu())

    hooks = [layer.register_forward_hook(record) for layer in means]
    try:
        logits(model, images)
    finally:
        for hook in hooks:
            hook.remove()
    return [torch.cat(parts).double().numpy() for parts in means.values()]


def feature_squeezing(model: nn.Module, images: ArrayLike) -> Floats:
    """Return how far a 2 × 2 median filter moves the probabilities, in ℓ₁ (Xu et al. 2018)."""
    images = as_images("images", images)
    require_deterministic(model, images)
    squeezed = scipy.ndimage.median_filter(images, size=2, axes=(2, 3))
    before = softmax(logits(model, images), axis=1)
    after = softmax(logits(model, squeezed), axis=1)
    return abs(before - after).sum(axis=1)


class MagNet(nn.Sequential):
    """MagNet is a denoising autoencoder, whose error is the score (Meng and Chen 2017)."""

    def __init__(self, channels: int, width: int = 16) -> None:
        super().__init__(
            nn.Conv2d(channels, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, channels, 3, padding=1),
        )

    def fit(self, images: ArrayLike, epochs: int, store: Store | None = None) -> Self:
        """Train on clean images, 128 in a step. A run that is stopped resumes from ``store``."""
        pixels = as_bytes(images)
        unlabelled = Images(pixels, np.zeros(len(pixels), np.int64), (), "clean")
        epochs = check.integer("epochs", epochs)
        train(self.requires_grad_(), unlabelled, epochs, RATE, loss=MagNet.loss, store=store)
        return self

    def loss(self, x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Return the squared error in removing noise from the images, or from a crop if large."""
        for axis in (2, 3):
            excess = x.shape[axis] - TRAINING_SIDE
            if excess > 0:
                x = x.narrow(axis, int(torch.randint(excess + 1, ())), TRAINING_SIDE)
        noisy = x + TRAINING_NOISE * torch.randn_like(x)
        return nn.functional.mse_loss(self(noisy).float(), x)

    @torch.no_grad()
    def score(self, images: ArrayLike) -> Floats:
        """Return the mean absolute error in reconstructing each image."""
        images = as_images("images", images)
        errors = []
        for rows in batches(images):
            x = as_tensor(images[rows], self)
            errors.append((self(x) - x).abs().mean(dim=(1, 2, 3)))
        return torch.cat(errors).cpu().numpy()


class MetaDetector(nn.Module):
    """MetaAdvDet (Ma et al. 2019) is a small CNN, meta-trained by first-order MAML."""

    def __init__(self, channels: int, width: int = 32) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for inputs in (channels, width, width):
            self.layers.append(nn.Conv2d(inputs, width, 3, padding=1))
            self.layers.append(nn.GroupNorm(num_groups=4, num_channels=width))
            self.layers.append(nn.ReLU())
            self.layers.append(nn.MaxPool2d(2))
        self.head = nn.Linear(width, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        maps = self.layers((x - PIXEL_MEAN) / PIXEL_DEVIATION)
        return self.head(maps.mean(dim=(2, 3))).squeeze(1)

    @torch.enable_grad()
    def meta_train(self, clean: ArrayLike, tasks: Sequence[ArrayLike], episodes: int) -> None:
        """Learn to adapt. Each of the ``tasks`` holds the ``clean`` images under one attack."""
        clean = as_bytes(clean)
        versions = [as_bytes(attacked) for attacked in tasks]
        if {attacked.shape for attacked in versions} != {clean.shape}:
            raise ValueError(f"tasks must be one or more arrays of clean's shape, {clean.shape}")
        optimiser = torch.optim.Adam(self.parameters(), OUTER_RATE)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, episodes)
        for episode in tqdm(range(episodes), "meta-training", leave=False, disable=None):
            attacked = versions[episode % len(versions)]
            shuffled = torch.randperm(len(clean)).numpy()
            support = shuffled[:1]
            queries = shuffled[1 : 1 + QUERIES]
            weights = self._adapted(clean[support], attacked[support])
            gradients = self._gradients(weights, clean[queries], attacked[queries])
            for name, weight in self.named_parameters():
                weight.grad = gradients[name]
            optimiser.step()
            schedule.step()

    def score(self, clean: ArrayLike, attacked: ArrayLike, images: ArrayLike) -> Floats:
        """Adapt to a few examples, and return the logit that each image is attacked."""
        weights = self._adapted(as_bytes(clean), as_bytes(attacked))
        images = as_bytes(images)
        scores = []
        with torch.no_grad():
            for rows in batches(images):
                x = as_tensor(images[rows], self)
                scores.append(torch.func.functional_call(self, weights, x))
        return torch.cat(scores).cpu().numpy()

    def _adapted(self, clean: np.ndarray, attacked: np.ndarray) -> Weights:
        weights = {name: weight.detach() for name, weight in self.named_parameters()}
        for _ in range(INNER_STEPS):
            gradients = self._gradients(weights, clean, attacked)
            weights = {name: weights[name] - INNER_RATE * gradients[name] for name in weights}
        return weights

    @torch.enable_grad()
    def _gradients(self, weights: Weights, clean: np.ndarray, attacked: np.ndarray) -> Weights:
        """Return the gradients of the loss in telling the clean images from the attacked ones."""
        weights = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
        x = as_tensor(np.concatenate([clean, attacked]), self)
        is_attacked = (torch.arange(len(x)) >= len(clean)).to(x)
        scores = torch.func.functional_call(self, weights, x)
        loss = nn.functional.binary_cross_entropy_with_logits(scores, is_attacked)
        gradients = torch.autograd.grad(loss, list(weights.values()))
        return dict(zip(weights, gradients, strict=True))
