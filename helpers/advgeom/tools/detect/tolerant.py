"""The default design, which tolerates harmless changes: its features, score and training attacks.

The features take two passes of the model. The attacks aim at the model's own answers, and follow
the logit margin, so that the scale of the logits does not matter.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from numpy.random import Generator
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from torch import Tensor, nn
from torch.nn import functional

from advgeom._checks import Floats
from advgeom.tools.detect.design import (
    ENERGY_OFFSET,
    GRADIENT_OFFSET,
    LOGIT_OFFSET,
    MOST_SOURCES,
    NEWTON_STEPS,
    Design,
    FeatureGroups,
    Features,
    Perturb,
    Score,
    moments,
    patch_attack,
    standardised,
)
from advgeom.vision.attacks.base import perturbed
from advgeom.vision.attacks.gradient import ascend, total_loss
from advgeom.vision.inference import logit_margin

CROP = 0.05  # the share that the second view loses on each side
CELLS = 14  # across the shorter side of a large image
SMALLEST_CELL = 4  # pixels on a side
CALM = 4  # one cell in this many counts as calm
DETAIL_QUANTILES = (0.05, 0.5, 0.95, 1)
TONE_QUANTILES = (0.05, 0.5, 0.95)
ANGLE_OFFSET = 1e-4  # added before a logarithm is taken, since the logits may not turn at all

HIDDEN_UNITS = 64
PENALTY = 3  # scikit-learn's alpha
ITERATIONS = 200  # of L-BFGS, which need not converge

FAINT = (1 / 255, 10 / 255)  # radii, which are drawn on a logarithmic scale
STRONG = (6 / 255, 16 / 255)
OVERSHOOT = 0.03  # how far past the boundary a Newton step aims, as a share of the first margin


class TolerantFeatures(Features):
    """These features ask whether the answer survives a second view, and what the pixels hold."""

    def _behaviour(self, x: Tensor, logits: Tensor) -> dict[str, list[Tensor]]:
        """Measure how sure the model is, and how its logits change in the second view."""
        other = self.model(second_view(x)).float()
        top_two = logits.topk(2)
        top_logit = top_two.values[:, 0]
        prediction, runner_up = top_two.indices.T
        margin = logit_margin(logits, prediction)

        change = other - logits
        rows = torch.arange(len(x))
        own_change = change[rows, prediction]
        cosine = functional.cosine_similarity(_centred(logits), _centred(other))
        return {
            "margin": [(margin + LOGIT_OFFSET).log(), margin, top_logit],
            "second view": [
                logit_margin(other, prediction) - margin,
                own_change,
                change[rows, runner_up] - own_change,
                other.amax(dim=1) - top_logit,
                (change.norm(dim=1) + LOGIT_OFFSET).log(),
                (1 - cosine + ANGLE_OFFSET).log(),
            ],
        }

    def _appearance(self, x: Tensor) -> dict[str, list[Tensor]]:
        """Measure, on a grid of cells, each pattern's share of the detail, its total, and tone."""
        filters = _centred(x.new_tensor(self.filters.T))  # so that a patch's mean has no effect
        responses = functional.conv2d(x, filters.unflatten(1, (-1, 3, 3)))
        side = max(SMALLEST_CELL, min(x.shape[2:]) // CELLS)
        energy = functional.avg_pool2d(responses.square(), side, ceil_mode=True)
        levels = (energy + ENERGY_OFFSET).log().flatten(2)  # images × patterns × cells

        detail = levels.mean(dim=1)
        balance = _centred(levels)
        calmest = detail.argsort(dim=1, stable=True)[:, None, : detail.shape[1] // CALM]
        colours = functional.avg_pool2d(x, side, ceil_mode=True).flatten(2)
        return {
            "patterns": [balance.take_along_dim(calmest, dim=2).mean(dim=2), balance.mean(dim=2)],
            "detail": [_quantiles(detail, DETAIL_QUANTILES)],
            "tone": [colours.mean(dim=2), _quantiles(colours.mean(dim=1), TONE_QUANTILES)],
        }


def second_view(x: Tensor) -> Tensor:
    """Mirror the images and enlarge them a little, so that no pixel keeps its place."""
    height, width = x.shape[2:]
    top, left = (max(1, round(CROP * side)) for side in (height, width))
    middle = x[..., top:-top, left:-left].flip(-1)
    return functional.interpolate(middle, (height, width), mode="bilinear")


def _quantiles(values: Tensor, levels: tuple[float, ...]) -> Tensor:
    return values.quantile(values.new_tensor(levels), dim=1).T


def _centred(values: Tensor) -> Tensor:
    return values - values.mean(dim=1, keepdim=True)


@dataclass(frozen=True, eq=False)
class TolerantScore(Score):
    """This score is the log-odds of an attack, given by a network with one hidden layer.

    A linear score does worse, since a faint attack lies between a clean image and a noisy one.
    In each layer's array, the first row is the bias.
    """

    centre: Floats
    spread: Floats
    hidden: Floats
    output: Floats
    """Each attack has a column, which gives its log-odds against a harmless image."""

    @classmethod
    def fit(cls, negatives: Floats, attacks: Sequence[Floats]) -> Self:
        centre, spread = moments(negatives)
        classes = [negatives, *attacks]
        rows = standardised(torch.tensor(np.concatenate(classes)), centre, spread).numpy()
        labels = np.repeat(range(len(classes)), [len(part) for part in classes])
        network = MLPClassifier(
            HIDDEN_UNITS, solver="lbfgs", alpha=PENALTY, max_iter=ITERATIONS, random_state=0
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(rows, labels)
        hidden, output = map(np.vstack, zip(network.intercepts_, network.coefs_, strict=True))
        if len(attacks) > 1:  # for two classes, scikit-learn's one output is the log-odds already
            output = output[:, 1:] - output[:, :1]
        return cls(centre, spread, hidden, output)

    def __call__(self, rows: Tensor) -> Tensor:
        return self.log_odds(rows).logsumexp(dim=1)

    def log_odds(self, rows: Tensor) -> Tensor:
        hidden, output = rows.new_tensor(self.hidden), rows.new_tensor(self.output)
        units = (standardised(rows, self.centre, self.spread) @ hidden[1:] + hidden[0]).relu()
        return units @ output[1:] + output[0]


def successes(
    features: Features, name: str, images: np.ndarray, answers: np.ndarray, seed: int
) -> FeatureGroups:
    """Run an attack, and return the features of the images whose answer it changes."""
    rng = np.random.default_rng([seed, list(ATTACKS).index(name)])
    left = np.arange(min(len(images), MOST_SOURCES))
    found = []
    for perturb in ATTACKS[name]:
        on_batch = partial(perturb, features.model, rng)
        attacked = perturbed(features.model, images[left], answers[left], on_batch)
        predictions, groups = features.predictions_and_rows(attacked)
        is_changed = predictions != answers[left]
        if is_changed.any():
            found.append({key: rows[is_changed] for key, rows in groups.items()})
        left = left[~is_changed]
        if len(left) == 0:
            break
    if not found:
        return {}
    return {key: np.concatenate([part[key] for part in found]) for key in found[0]}


def _signed(
    model: nn.Module, rng: Generator, x: Tensor, y: Tensor, steps: int, radii: tuple[float, float]
) -> Tensor:
    """Run FGSM, or with more steps PGD, within a radius that is drawn for each image."""
    lowest, highest = np.log(radii)
    radius = np.exp(rng.uniform(lowest, highest, (len(x), 1, 1, 1)))
    return ascend(total_loss(model, "scale-free"), x, y, torch.tensor(radius).to(x), steps)


def _boundary(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """Take Newton steps to just past the boundary with the runner-up, much as DeepFool does.

    On a large image a step is far below one level, and rounding would undo it. So each pixel is
    rounded up with a chance equal to its fraction of a level.
    """
    thresholds = torch.tensor(rng.random(x.shape)).to(x)
    x = x.clone()
    stored = x.clone()
    active = torch.arange(len(x), device=x.device)  # an image that has crossed moves no more
    overshoot = None
    for _ in range(NEWTON_STEPS):
        current = stored[active].requires_grad_()
        margin = logit_margin(model(current), y[active])
        if overshoot is None:
            overshoot = OVERSHOOT * margin.detach()
        remains = margin >= 0
        if not remains.any():
            break
        (gradient,) = torch.autograd.grad(margin.sum(), current)
        gradient = gradient * torch.where(gradient > 0, current > 0, current < 1)
        squared_norm = gradient.square().sum(dim=(1, 2, 3)) + GRADIENT_OFFSET
        length = (margin.detach() + overshoot[active]) / squared_norm
        step = length[:, None, None, None] * gradient
        active = active[remains]
        x[active] = (x[active] - step[remains]).clamp(0, 1)
        stored[active] = (255 * x[active] + thresholds[active]).floor().clamp(max=255) / 255
    return stored


ATTACKS: dict[str, list[Perturb]] = {
    "one step": [partial(_signed, steps=1, radii=radii) for radii in (FAINT, STRONG)],
    "many steps": [partial(_signed, steps=3, radii=radii) for radii in (FAINT, STRONG)],
    "boundary": [_boundary],
    "patch": [partial(patch_attack, loss="scale-free", steps=2)],
}
"""An image that resists one try gets the next. An attack's place here is part of its seed."""
DESIGN = Design(TolerantFeatures, TolerantScore, ATTACKS, successes)
