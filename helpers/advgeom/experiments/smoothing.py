"""A detector with a proof, which flags an image whose radius under randomized smoothing is small.

The module has the detector, a network to smooth, an attack that knows the detector, and the recipe
that runs all three on Fashion-MNIST.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.stats
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from advgeom import _checks as check
from advgeom._checks import Floats
from advgeom._torch import evaluating, usable
from advgeom.data import Images
from advgeom.data.images import as_images
from advgeom.experiments import registry
from advgeom.experiments.paper2.stages import load
from advgeom.experiments.records import Record
from advgeom.store import Store, digest
from advgeom.vision import predict
from advgeom.vision.attacks.gradient import TRAVEL
from advgeom.vision.inference import (
    as_bytes,
    as_module,
    as_tensor,
    batches,
    class_logits,
    differentiating,
)
from advgeom.vision.training import train, trained

# Chosen on 500 training images that a trial network had not seen.
SIGMA = 0.5  # of 0.25 and 0.5, the one that certifies 8/255 in ℓ∞
THRESHOLD = 0.1  # for about 10% false alarms
COPIES = 1000
DELTA = 0.001
MULTIPLES = (0.5, 1, 1.25, 1.5, 2, 3)  # the attacks' budgets, in certified distances

EPOCHS = 15
PEAK_RATE = 5e-3  # of the one-cycle schedule
GRADIENT_COPIES = 32  # noisy copies behind each gradient of the attack
SHRINK = 0.995  # of a perturbation that rounding has carried past its budget

Votes = NDArray[np.int64]
"""The votes count each image's noisy copies that went to each class. The answer has the most."""


def radius_bound(votes: ArrayLike, n: int, sigma: float, delta: float) -> Floats:
    """Return a lower bound on the radius σ Φ⁻¹(p) of a class that won ``votes`` of n noisy copies.

    The class's true share p is replaced by Clopper and Pearson's lower bound, which is too high
    with a chance of at most ``delta``. The result is negative without a clear majority.

    >>> radius_bound([0, 500, 900, 1000], n=1000, sigma=0.5, delta=0.001).round(2)
    array([ -inf, -0.06,  0.56,  1.23])
    """
    n = check.integer("n", n)
    sigma = check.positive("sigma", sigma)
    delta = check.probability("delta", delta)
    votes = check.array("votes", votes, None)
    if ((votes < 0) | (votes > n) | (votes != votes.round())).any():
        raise ValueError(f"votes must be whole numbers from 0 to {n}")
    share = np.where(votes > 0, scipy.stats.beta.ppf(delta, votes, n - votes + 1), 0)
    return sigma * scipy.stats.norm.ppf(share)


def certified_distance(signed_radii: ArrayLike, threshold: float) -> Floats:
    """Return the ℓ₂ distance from each clean image within which nothing is both wrong and
    unflagged.

    It is R + r, for the radius R of the true class and a detector that flags a radius below r.
    It is zero where the clean image is itself flagged or wrong.

    >>> certified_distance([-1.0, 0.125, 0.5], threshold=0.25)
    array([0.  , 0.  , 0.75])
    """
    radii = check.array("signed_radii", signed_radii, None, infinite=True)
    threshold = check.number("threshold", threshold, low=0)
    return np.where(radii >= threshold, radii + threshold, 0)


@dataclass(frozen=True)
class SmoothingDetector:
    """This detector flags an image unless its answer's radius is shown to reach ``threshold``.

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
        """Count the votes. Give a ``seed`` only in experiments: no attacker may know the noise."""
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
        """Return a lower bound on the radius of a class with each of these numbers of votes."""
        return radius_bound(counts, self.copies, self.sigma, self.delta)

    def flags(self, votes: Votes) -> NDArray[np.bool_]:
        """Return whether each image is flagged. This needs no label."""
        return self.radii(votes.max(axis=1)) < self.threshold

    def distances(self, votes: Votes, labels: ArrayLike) -> Floats:
        """Return each clean image's certified distance, or zero if it is flagged or wrong."""
        truth = check.classes("labels", labels, *votes.shape).astype(int)
        for_truth = votes[np.arange(len(votes)), truth]
        return certified_distance(self.radii(for_truth), self.threshold)


def noisy_cnn(data: Images, sigma: float, store: Store | None = None) -> nn.Module:
    """Train a cheap CNN for 28 × 28 grey images, with noise of standard deviation ``sigma``."""
    loss = partial(_noisy_loss, sigma=check.number("sigma", sigma, low=0))
    fit = partial(train, data=data, epochs=EPOCHS, rate=PEAK_RATE, loss=loss)
    return trained(partial(_network, len(data.classes)), fit, store or Store())


def _network(classes: int) -> nn.Sequential:
    side = 28 // 4  # each convolution halves it
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * side * side, 64),
        nn.ReLU(),
        nn.Linear(64, classes),
    )


def _noisy_loss(model: nn.Module, x: torch.Tensor, y: torch.Tensor, sigma: float) -> torch.Tensor:
    return nn.functional.cross_entropy(model(x + sigma * torch.randn_like(x)), y)


def evade(
    detector: SmoothingDetector,
    images: ArrayLike,
    labels: ArrayLike,
    budgets: ArrayLike,
    steps: int = 30,
    seed: int = 0,
) -> NDArray[np.uint8]:
    """Find 8-bit images, each within its ℓ₂ budget, whose noisy copies vote for a wrong class.

    It is PGD on the softmax averaged over noise, after Salman et al. (2019). A large vote for a
    wrong class both fools the classifier and passes the detector, so one loss serves both ends.
    The target is the wrong class with the highest logit on the clean image.
    """
    clean = as_bytes(images)
    logits = class_logits(detector.model, clean)
    count, classes = logits.shape
    truth = check.classes("labels", labels, count, classes).astype(int)
    budgets = check.lengths("budgets", budgets, count)
    steps = check.integer("steps", steps)
    rng = np.random.default_rng(seed)

    logits[np.arange(count), truth] = -np.inf
    targets = logits.argmax(axis=1)
    attacked = np.empty_like(clean)
    with differentiating(), evaluating(detector.model):
        for i, (image, target, budget) in enumerate(zip(clean, targets, budgets, strict=True)):
            x = as_tensor(image, detector.model)
            change = _ascend(detector, x, target, budget, steps, rng)
            attacked[i] = image + _whole_levels(change.cpu().numpy(), budget)
    return attacked


def _ascend(
    detector: SmoothingDetector,
    x: torch.Tensor,
    target: int,
    budget: float,
    steps: int,
    rng: np.random.Generator,
) -> torch.Tensor:
    """Find the perturbation. The steps shrink, so that the noise of the gradients averages out."""
    change = torch.zeros_like(x)
    for step in np.linspace(2 * TRAVEL * budget / steps, 0, steps, endpoint=False):
        noise = torch.from_numpy(rng.standard_normal((GRADIENT_COPIES, *x.shape), np.float32)).to(x)
        change.requires_grad_()
        logits = detector.model(x + change + detector.sigma * noise)
        log_votes = logits.log_softmax(dim=1)[:, target].logsumexp(dim=0)
        (gradient,) = torch.autograd.grad(log_votes, change)
        direction = nn.functional.normalize(gradient.flatten(), dim=0).view_as(x)
        moved = x + change.detach() + step * direction
        change = (moved.clamp(0, 1) - x)[None].renorm(2, 0, budget)[0]
    return change


def _whole_levels(change: np.ndarray, budget: float) -> NDArray[np.int64]:
    """Round a perturbation to whole 255ths, and keep it within the budget."""
    levels = 255 * change.astype(float)
    while np.linalg.norm(levels.round()) > 255 * budget:
        levels *= SHRINK
    return levels.round().astype(np.int64)


class Sizes(NamedTuple):
    """These count the test images that are certified, and the certified ones that are attacked."""

    images: int
    sources: int


SIZES = {"quick": Sizes(40, 3), "paper": Sizes(2000, 200)}


def smoothing(scale: str, device: str, store: Store) -> Record:
    """Record the votes on clean and attacked images, and the answers of a CNN without noise."""
    training, test = load(registry.DATA_SETS["fashion-mnist"], scale)
    sizes = SIZES[scale]
    test = test[: sizes.images]
    plain = noisy_cnn(training, 0, store).to(usable(device))
    model = noisy_cnn(training, SIGMA, store).to(device)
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
        "data checksum": digest(part.images.tobytes() for part in (training, test)),
        "target": "a small CNN trained with noise",
        "training images": len(training),
        "sigma": SIGMA,
        "threshold": THRESHOLD,
        "copies": COPIES,
        "delta": DELTA,
    }
    return Record({"images": images, "attacks": attacks}, provenance)


def _attack(
    detector: SmoothingDetector, sources: Images, distances: np.ndarray, task: tuple[int, float]
) -> pd.DataFrame:
    """Attack each source once. The detector judges it on noise that nothing else has used."""
    number, multiple = task
    budgets = multiple * distances
    attacked = evade(detector, sources.images, sources.labels, budgets, seed=2 * number)
    votes = detector.votes(attacked, seed=2 * number + 1)
    change = (attacked / 255 - sources.images / 255).reshape(len(sources), -1)
    l2 = np.linalg.norm(change, axis=1)
    return _tally(votes, sources.labels).assign(multiple=multiple, l2=l2)


def _tally(votes: Votes, labels: np.ndarray) -> pd.DataFrame:
    """List each image's votes for its true class, and for the wrong class that has the most."""
    is_true = np.arange(votes.shape[1]) == labels[:, None]
    rival = np.where(is_true, 0, votes).max(axis=1)
    return pd.DataFrame({"true_votes": votes[is_true], "rival_votes": rival})
