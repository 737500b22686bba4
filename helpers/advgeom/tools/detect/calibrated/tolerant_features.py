"""What a detector that tolerates harmless changes reads from an image, in two passes of the model.

A saved detector stands on these features, so a change to any of them needs a new file format.
"""

import torch
from torch import Tensor
from torch.nn import functional

from advgeom.tools.detect.calibrated.features import GRAIN_OFFSET, LOGIT_OFFSET, FeatureExtractor
from advgeom.vision.inference import logit_margin

CROP = 0.05  # the share that the second view loses on each side
CELLS = 14  # across the shorter side of a large image
SMALLEST_CELL = 4  # pixels on a side
CALM = 4  # one cell in this many counts as calm
DETAIL_QUANTILES = (0.05, 0.5, 0.95, 1)
TONE_QUANTILES = (0.05, 0.5, 0.95)
ANGLE_OFFSET = 1e-4  # added before a logarithm is taken, since the logits may not turn at all


class TolerantFeatures(FeatureExtractor):
    """Whether the answer survives a second view, and which patterns the pixels hold."""

    def _behaviour(self, x: Tensor, logits: Tensor) -> dict[str, list[Tensor]]:
        """How sure the model is, and what becomes of its logits in the second view."""
        other = self.model(second_view(x)).float()
        (top_logit, _), (prediction, runner_up) = (part.T for part in logits.topk(2))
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
        """Over a grid of cells: each pattern's part in the detail, its amount, and the tone."""
        filters = _centred(x.new_tensor(self.filters.T))  # so that a patch's mean has no effect
        responses = functional.conv2d(x, filters.unflatten(1, (-1, 3, 3)))
        side = max(SMALLEST_CELL, min(x.shape[2:]) // CELLS)
        energy = functional.avg_pool2d(responses.square(), side, ceil_mode=True)
        levels = (energy + GRAIN_OFFSET).log().flatten(2)  # images × patterns × cells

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
    """The images mirrored and a little enlarged, so that no pixel keeps its place."""
    height, width = x.shape[2:]
    top, left = (max(1, round(CROP * side)) for side in (height, width))
    middle = x[..., top:-top, left:-left].flip(-1)
    return functional.interpolate(middle, (height, width), mode="bilinear")


def _quantiles(values: Tensor, levels: tuple[float, ...]) -> Tensor:
    return values.quantile(values.new_tensor(levels), dim=1).T


def _centred(values: Tensor) -> Tensor:
    return values - values.mean(dim=1, keepdim=True)
