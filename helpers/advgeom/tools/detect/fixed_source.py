"""The design for a fixed source, which tolerates no change: its features, score and attacks.

``harmless=()`` selects this design, and every detector that was saved in format 1 or 2 has it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np
import scipy.ndimage
import torch
from numpy.random import Generator
from sklearn.linear_model import LogisticRegression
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
    Gaussian,
    Perturb,
    Score,
    patch_attack,
    patches_of,
    standardised,
)
from advgeom.vision.attacks.base import Attacked, Tempered, attack, mean_margin, rounded
from advgeom.vision.attacks.gradient import ascend, total_loss
from advgeom.vision.inference import logit_margin

RINGS = (0.001, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 2)  # as shares of the highest frequency
GRAIN_BANDS = 13  # two filters each, for colour images
TEXTURE_BANDS = 3
TEXTURE_QUANTILES = (0.02, 0.1, 0.3, 0.5, 0.8, 0.95, 1)
BORDER_QUANTILES = (0.1, 0.3, 0.6, 1)
# Each is added before a logarithm is taken, since the quantity can be exactly 0.
TEXTURE_OFFSET = 1e-5
POWER_OFFSET = 1e-6
GREY_OFFSET = 1 / 255

INVERSE_PENALTY = 0.1  # scikit-learn's C. It is small, since an attack may have few successes
FEW = 20  # an attack with fewer successes than this weighs less than the clean images
DECILE_OFFSET = 1e-9  # keeps a quotient finite if the median is also the ninth decile

OVERSHOOT = 0.1  # how far past the boundary a Newton step aims, in logits
USUAL_MARGINS = (1, 16)  # in float32 the softmax of a larger one rounds to 1

# The ranges from which each image draws its strength.
RADII = (2 / 255, 12 / 255)
DEGREES = (5, 30)
SHIFTS = (-0.2, 0.2)  # where the image is 2 wide
NOISE_DEVIATIONS = (0.03, 0.1)
BLUR_SIGMAS = (0.6, 1.5)  # in pixels
INVERTED_SHARES = (0.003, 0.02)  # of the pixels


class FixedSourceFeatures(Features):
    """These features ask how small changes move the logits, and how natural the pixels look."""

    def _behaviour(self, x: Tensor, logits: Tensor) -> dict[str, list[Tensor]]:
        """Measure how sure the model is, and how far small changes move its logits."""
        top_logit, prediction = logits.max(dim=1)
        margin = logit_margin(logits, prediction)

        def response(view: Tensor) -> list[Tensor]:
            other = self.model(view).float()
            margin_change = logit_margin(other, prediction) - margin
            distance = (other - logits).norm(dim=1)
            return [margin_change, _log(distance, LOGIT_OFFSET)]

        padded = functional.pad(x, (1, 1, 1, 1), mode="replicate")
        return {
            "margin": [_log(margin, LOGIT_OFFSET), margin, top_logit],
            "mirror": response(x.flip(-1)),
            "shift": response(padded[..., :-2, :-2].contiguous()),  # a pixel down and right
            "median": response(_median_filter(padded)),
        }

    def _appearance(self, x: Tensor) -> dict[str, list[Tensor]]:
        """Measure the energy of each pattern, the spectrum, and the darkness of the border."""
        energy = (patches_of(x) @ x.new_tensor(self.filters)).square()  # images × patches × filters
        grey = x.mean(dim=1)
        return {
            "texture": _texture(energy),
            "grain": [_grain(energy)],
            "spectrum": [_log(_ring_powers(grey), POWER_OFFSET).diff()],
            "frame": _frame(grey),
        }


def _median_filter(padded: Tensor) -> Tensor:
    """Return the median of each 3 × 3 window."""
    windows = padded.unfold(2, 3, 1).unfold(3, 3, 1).flatten(-2)
    return windows.median(dim=-1).values


def _bands(energy: Tensor, most: int) -> list[Tensor]:
    """Return the mean energy of each patch, in each of up to ``most`` runs of filters."""
    filters = energy.shape[2]
    return [band.mean(dim=2) for band in energy.tensor_split(min(most, filters), dim=2)]


def _texture(energy: Tensor) -> list[Tensor]:
    """Measure how each band's energy is spread, from the calmest patches to the busiest."""
    bands = _bands(energy, TEXTURE_BANDS)
    return [_log(_quantiles(band, TEXTURE_QUANTILES), TEXTURE_OFFSET) for band in bands]


def _grain(energy: Tensor) -> Tensor:
    """Measure how an image's energy is shared among the bands, whatever its total."""
    bands = _bands(energy, GRAIN_BANDS)
    levels = torch.column_stack([_log(band, ENERGY_OFFSET).mean(dim=1) for band in bands])
    return levels - levels.mean(dim=1, keepdim=True)


def _frame(grey: Tensor) -> list[Tensor]:
    """Measure how dark the corners and the border are, since a rotation fills them with black."""
    top, bottom = grey[:, 0], grey[:, -1]
    left, right = grey[:, :, 0], grey[:, :, -1]
    border = torch.cat([top, bottom, left, right], dim=1)
    corners = torch.column_stack([top[:, 0], top[:, -1], bottom[:, 0], bottom[:, -1]])
    return [
        _log(corners.sort().values, GREY_OFFSET),
        _log(_quantiles(border, BORDER_QUANTILES), GREY_OFFSET),
    ]


def _ring_powers(grey: Tensor) -> Tensor:
    """Return the mean power in each ring of frequencies. Reflecting the image hides its borders."""
    height, width = grey.shape[1:]
    for axis in (1, 2):
        grey = torch.cat([grey, grey.flip(axis)], axis)
    spectrum = torch.fft.rfft2(grey)[:, :height, :width]
    power = torch.view_as_real(spectrum).square().sum(dim=3)
    frequency = np.hypot(np.arange(height)[:, None] / height, np.arange(width) / width)
    means = []
    for low, high in pairwise(RINGS):
        ring = torch.tensor((low <= frequency) & (frequency < high))
        means.append(power[:, ring].mean(dim=1))
    return torch.column_stack(means)


def _quantiles(values: Tensor, levels: Sequence[float]) -> Tensor:
    """Return the values in each row whose ranks are nearest to the levels."""
    ranks = [round(level * (values.shape[1] - 1)) for level in levels]
    return values.sort().values[:, ranks]


def _log(values: Tensor, offset: float) -> Tensor:
    return (values + offset).log()


@dataclass(frozen=True, eq=False)
class FixedSourceScore(Gaussian, Score):
    """This score adds a Mahalanobis distance to the highest of the attacks' logistic regressions.

    The distance covers attacks that were never met. On clean images each of the two parts has a
    median of 0 and a ninth decile of 1.
    """

    weights: Floats
    """Each attack has a column, which holds the intercept and then the coefficients."""
    deciles: Floats
    """The median and the ninth decile of each of the two parts, on clean images."""

    @classmethod
    def fit(cls, negatives: Floats, attacks: Sequence[Floats]) -> Self:
        usual = Gaussian.of(negatives)
        clean, *attacked = (
            standardised(torch.tensor(rows), usual.centre, usual.spread).numpy()
            for rows in (negatives, *attacks)
        )
        weights = np.column_stack([_regression(clean, rows) for rows in attacked])
        unscaled = cls(**vars(usual), weights=weights, deciles=np.empty(0))
        parts = unscaled.parts(torch.tensor(negatives)).numpy()
        return replace(unscaled, deciles=np.quantile(parts, [0.5, 0.9], axis=0))

    def __call__(self, rows: Tensor) -> Tensor:
        median, ninth_decile = rows.new_tensor(self.deciles)
        return ((self.parts(rows) - median) / (ninth_decile - median + DECILE_OFFSET)).sum(dim=1)

    def log_odds(self, rows: Tensor) -> Tensor:
        weights = rows.new_tensor(self.weights)
        return standardised(rows, self.centre, self.spread) @ weights[1:] + weights[0]

    def parts(self, rows: Tensor) -> Tensor:
        """Return the highest log-odds and the distance, as two unscaled columns."""
        return torch.column_stack([self.log_odds(rows).amax(dim=1), self.distance(rows)])


def _regression(clean: Floats, attacked: Floats) -> Floats:
    """Fit the intercept and the coefficients that tell two equally weighted sets of rows apart."""
    rows = np.concatenate([clean, attacked])
    is_attacked = np.arange(len(rows)) >= len(clean)
    weights = np.where(is_attacked, len(clean) / max(len(attacked), FEW), 1)
    regression = LogisticRegression(C=INVERSE_PENALTY, max_iter=1000)
    regression.fit(rows, is_attacked, sample_weight=weights)
    return np.append(regression.intercept_, regression.coef_)


def training_attack(
    model: nn.Module, name: str, images: np.ndarray, y: np.ndarray, seed: int
) -> Attacked:
    """Run one of the ``ATTACKS`` on a random part of some images, whose classes are ``y``.

    The attacks suit logits of the usual scale, so any others are tempered first.
    """
    rng = np.random.default_rng([seed, list(ATTACKS).index(name)])
    rows = rng.permutation(len(images))[:MOST_SOURCES]
    sources = images[rows]
    smallest, largest = USUAL_MARGINS
    is_usual = smallest <= mean_margin(model, sources) <= largest
    followed = model if is_usual else Tempered(model, sources)
    return attack(model, sources, y[rows], partial(ATTACKS[name], followed, rng))


def successes(
    features: Features, name: str, images: np.ndarray, y: np.ndarray, seed: int
) -> FeatureGroups:
    """Run an attack, and return the features of the images on which it succeeds."""
    attacked = training_attack(features.model, name, images, y, seed)
    if not attacked.success.any():
        return {}
    return features.rows(attacked.images[attacked.success])


def _one_step(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """Run FGSM."""
    return ascend(total_loss(model, "cross-entropy"), x, y, _draw(rng, x, RADII), steps=1)


def _many_steps(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """Run PGD, from a random start within half the radius."""
    radius = _draw(rng, x, RADII)
    start = x + radius * torch.tensor(rng.uniform(-0.5, 0.5, x.shape)).to(x)
    return ascend(total_loss(model, "cross-entropy"), start.clamp(0, 1), y, radius, steps=6)


def _boundary(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """Take Newton steps to just past the boundary with the runner-up, much as DeepFool does."""
    x = x.clone()
    active = torch.arange(len(x), device=x.device)  # an image that has crossed moves no more
    for _ in range(NEWTON_STEPS):
        current = x[active]
        stored = rounded(current).requires_grad_()
        margin = logit_margin(model(stored), y[active])
        (gradient,) = torch.autograd.grad(margin.sum(), stored)
        has_room = torch.where(gradient > 0, current > 0, current < 1)
        gradient = gradient * has_room
        remaining = (margin > 0) * (margin.detach() + OVERSHOOT)
        length = remaining / (gradient.square().sum(dim=(1, 2, 3)) + GRADIENT_OFFSET)
        x[active] = (current - length[:, None, None, None] * gradient).clamp(0, 1)
        active = active[margin > 0]
        if len(active) == 0:
            break
    return x


def _rotation(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """Rotate either way, and shift half of the images."""
    count = len(x)
    angle = np.radians(rng.uniform(*DEGREES, count)) * rng.choice([-1, 1], count)
    right, down = rng.uniform(*SHIFTS, (2, count)) * rng.integers(2, size=count)
    maps = np.array([[np.cos(angle), -np.sin(angle), right], [np.sin(angle), np.cos(angle), down]])
    each_map = torch.tensor(maps).permute(2, 0, 1).to(x)
    grid = nn.functional.affine_grid(each_map, list(x.shape), align_corners=False)
    return nn.functional.grid_sample(x, grid, align_corners=False)


def _noise(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """Add Gaussian noise."""
    deviation = _draw(rng, x, NOISE_DEVIATIONS)
    return x + deviation * torch.tensor(rng.standard_normal(x.shape)).to(x)


def _blur(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """Apply a Gaussian blur."""
    blurred = [
        scipy.ndimage.gaussian_filter(image, rng.uniform(*BLUR_SIGMAS), axes=(1, 2))
        for image in x.cpu().numpy()
    ]
    return torch.tensor(np.stack(blurred))


def _pixels(model: nn.Module, rng: Generator, x: Tensor, y: Tensor) -> Tensor:
    """Invert random pixels, in all their channels."""
    count, _, height, width = x.shape
    chance = torch.tensor(rng.random((count, 1, height, width))).to(x)
    return torch.where(chance < _draw(rng, x, INVERTED_SHARES), 1 - x, x)


def _draw(rng: Generator, x: Tensor, limits: tuple[float, float]) -> Tensor:
    """Draw a uniform number for each image."""
    return torch.tensor(rng.uniform(*limits, (len(x), 1, 1, 1))).to(x)


ATTACKS: dict[str, Perturb] = {
    "one step": _one_step,
    "many steps": _many_steps,
    "boundary": _boundary,
    "patch": partial(patch_attack, loss="cross-entropy", steps=4),
    "turn": _rotation,
    "noise": _noise,
    "blur": _blur,
    "pixels": _pixels,
}
"""An attack's place here is part of its seed, so a new one goes last."""
DESIGN = Design(FixedSourceFeatures, FixedSourceScore, ATTACKS, successes)
