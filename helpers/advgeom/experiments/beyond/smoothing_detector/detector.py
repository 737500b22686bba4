"""Noisy copies of an image vote on its class, and a close vote is flagged."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from advgeom import _checks as check
from advgeom._checks import Floats
from advgeom._torch import evaluating
from advgeom.data.images import as_images
from advgeom.theory.smoothing import certified_distance, radius_bound
from advgeom.vision.inference import as_module, as_tensor, batches, class_logits

Votes = NDArray[np.int64]
"""For each image, how many of its noisy copies went to each class. The answer has the most."""


@dataclass(frozen=True)
class SmoothingDetector:
    """Flags an image unless its answer's radius is shown to reach ``threshold``.

    An image within the certified distance of a clean one is both wrong and unflagged with a chance
    of at most ``delta``. The certificate is itself too large with a chance of at most ``delta``.
    """

    model: nn.Module
    sigma: float
    """The standard deviation of the noise, for pixels in [0, 1]. The copies are not clipped."""
    threshold: float
    copies: int = 1000
    delta: float = 0.001

    def __post_init__(self) -> None:
        as_module(self.model)
        check.positive("sigma", self.sigma)
        check.number("threshold", self.threshold, low=0)
        check.integer("copies", self.copies)
        check.probability("delta", self.delta)

    @torch.no_grad()
    def votes(self, images: ArrayLike, seed: int | None = None) -> Votes:
        """The votes. Give a ``seed`` only in an experiment: no attacker may know the noise."""
        images = as_images("images", images)
        classes = class_logits(self.model, images[:1]).shape[1]
        rng = np.random.default_rng(seed)
        votes = np.zeros((len(images), classes), np.int64)
        with evaluating(self.model):
            for image, counts in zip(images, votes, strict=True):
                x = as_tensor(image, self.model)
                copies = np.broadcast_to(image, (self.copies, *image.shape))
                for rows in batches(copies, self.model):
                    noise = torch.from_numpy(rng.standard_normal(copies[rows].shape, np.float32))
                    answers = self.model(x + self.sigma * noise.to(x)).argmax(dim=1)
                    counts += np.bincount(answers.cpu(), minlength=classes)
        return votes

    def radii(self, counts: ArrayLike) -> Floats:
        """The lower bound on the radius of a class with each of these numbers of votes."""
        return radius_bound(counts, self.copies, self.sigma, self.delta)

    def flags(self, votes: Votes) -> NDArray[np.bool_]:
        """Whether each image is flagged. This needs no label."""
        return self.radii(votes.max(axis=1)) < self.threshold

    def distances(self, votes: Votes, labels: ArrayLike) -> Floats:
        """The certified distance of each clean image, or zero if it is flagged or wrong."""
        truth = check.classes("labels", labels, *votes.shape).astype(int)
        for_truth = votes[np.arange(len(votes)), truth]
        return certified_distance(self.radii(for_truth), self.threshold)
