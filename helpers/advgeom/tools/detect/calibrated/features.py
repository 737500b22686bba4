"""What the detector for a fixed source reads. Every feature has a gradient, so it can be attacked.

A saved detector stands on these features, so a change to any of them needs a new file format.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from advgeom._checks import Floats
from advgeom._torch import evaluating
from advgeom.vision.inference import as_tensor, batches, finite, logit_margin

SMALLEST = 12  # pixels on a side, so that no ring is empty
RINGS = (0.001, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 2)  # as shares of the highest frequency
WHITENING_RIDGE = 1e-7  # added to each variance, which is 0 for a pattern that never occurs
GRAIN_BANDS = 13  # two filters each, for colour images
TEXTURE_BANDS = 3
TEXTURE_QUANTILES = (0.02, 0.1, 0.3, 0.5, 0.8, 0.95, 1)
BORDER_QUANTILES = (0.1, 0.3, 0.6, 1)
# Each is added before a logarithm is taken, since the quantity can be exactly 0.
LOGIT_OFFSET = 0.01
GRAIN_OFFSET = 1e-3
TEXTURE_OFFSET = 1e-5
POWER_OFFSET = 1e-6
GREY_OFFSET = 1 / 255

FeatureGroups = dict[str, Floats]
"""For each group of features, a row for each image."""


class FeatureExtractor:
    """Maps images to groups of features.

    Args:
        filters: Columns that whiten the 3 × 3 patches of clean images, the faintest pattern first.
    """

    def __init__(self, model: nn.Module, filters: Floats) -> None:
        self.model = model
        self.filters = filters

    @classmethod
    def fit(cls, model: nn.Module, images: np.ndarray) -> Self:
        """Learn the filters from 8-bit images. The first axis, a flat patch, is left out."""
        products = torch.zeros((), dtype=torch.float64)
        count = 0
        for rows in batches(images):
            patches = _patches(torch.tensor(images[rows] / 255)).flatten(0, 1)
            products = products + patches.T @ patches
            count += len(patches)
        variances, axes = np.linalg.eigh((products / count).numpy())
        whitening = axes / np.sqrt(variances.clip(min=0) + WHITENING_RIDGE)
        return cls(model, whitening[:, 1:])

    def __call__(self, x: Tensor) -> dict[str, Tensor]:
        """The features of a batch of floats, with their gradient."""
        return self._groups(x, self.model(x))

    def rows(self, images: np.ndarray) -> FeatureGroups:
        """The features of checked images."""
        _, groups = self.predictions_and_rows(images)
        return groups

    @torch.no_grad()
    def predictions_and_rows(self, images: np.ndarray) -> tuple[NDArray[np.int64], FeatureGroups]:
        """The model's classes, which come at no further cost, and the features."""
        predictions = []
        parts = []
        with evaluating(self.model):
            for rows in batches(images, self.model):
                x = as_tensor(images[rows], self.model)
                logits = self.model(x)
                predictions.append(logits.argmax(dim=1))
                parts.append(self._groups(x, logits))
        groups = {}
        for name in parts[0]:
            groups[name] = finite(torch.cat([part[name] for part in parts]).numpy())
        return torch.cat(predictions).cpu().numpy(), groups

    def _groups(self, x: Tensor, logits: Tensor) -> dict[str, Tensor]:
        groups = self._behaviour(x, logits.float()) | self._appearance(x.float())
        stacked = {name: torch.column_stack(columns) for name, columns in groups.items()}
        # Not every device has float64.
        return {name: group.cpu().double() for name, group in stacked.items()}

    def _behaviour(self, x: Tensor, logits: Tensor) -> dict[str, list[Tensor]]:
        """How sure the model is, and how far it moves under changes that a person would ignore."""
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
        """Statistics of the pixels, which do not consult the model."""
        energy = (_patches(x) @ x.new_tensor(self.filters)).square()  # images × patches × filters
        grey = x.mean(dim=1)
        return {
            "texture": _texture(energy),
            "grain": [_grain(energy)],
            "spectrum": [_log(_ring_powers(grey), POWER_OFFSET).diff()],
            "frame": _frame(grey),
        }


def joined(groups: FeatureGroups) -> Floats:
    """The groups of features side by side, in the order of their names."""
    return np.column_stack([groups[name] for name in sorted(groups)])


def _median_filter(padded: Tensor) -> Tensor:
    """The median of each 3 × 3 window."""
    windows = padded.unfold(2, 3, 1).unfold(3, 3, 1).flatten(-2)
    return windows.median(dim=-1).values


def _patches(x: Tensor) -> Tensor:
    """Every 3 × 3 patch, less its mean."""
    patches = functional.unfold(x, 3).mT
    return patches - patches.mean(dim=2, keepdim=True)


def _bands(energy: Tensor, most: int) -> list[Tensor]:
    """The mean energy of each patch, in each of up to ``most`` runs of filters."""
    filters = energy.shape[2]
    return [band.mean(dim=2) for band in energy.tensor_split(min(most, filters), dim=2)]


def _texture(energy: Tensor) -> list[Tensor]:
    """How each band's energy is spread over an image, from its calmest patches to its busiest."""
    bands = _bands(energy, TEXTURE_BANDS)
    return [_log(_quantiles(band, TEXTURE_QUANTILES), TEXTURE_OFFSET) for band in bands]


def _grain(energy: Tensor) -> Tensor:
    """How an image's energy is shared among the bands, whatever its total."""
    bands = _bands(energy, GRAIN_BANDS)
    levels = torch.column_stack([_log(band, GRAIN_OFFSET).mean(dim=1) for band in bands])
    return levels - levels.mean(dim=1, keepdim=True)


def _frame(grey: Tensor) -> list[Tensor]:
    """How dark the corners and the border are, which a rotation or a shift fills with black."""
    top, bottom = grey[:, 0], grey[:, -1]
    left, right = grey[:, :, 0], grey[:, :, -1]
    border = torch.cat([top, bottom, left, right], dim=1)
    corners = torch.column_stack([top[:, 0], top[:, -1], bottom[:, 0], bottom[:, -1]])
    return [
        _log(corners.sort().values, GREY_OFFSET),
        _log(_quantiles(border, BORDER_QUANTILES), GREY_OFFSET),
    ]


def _ring_powers(grey: Tensor) -> Tensor:
    """The mean power in each ring of frequencies. Reflecting the image hides its borders."""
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
    """For each row, the values whose ranks are nearest to the levels."""
    ranks = [round(level * (values.shape[1] - 1)) for level in levels]
    return values.sort().values[:, ranks]


def _log(values: Tensor, offset: float) -> Tensor:
    return (values + offset).log()
