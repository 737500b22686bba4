"""Refuse a model that cannot be attacked, or that makes no sense of the user's images."""

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from advgeom import _checks as check
from advgeom.tools.detect.calibrated.features import SMALLEST
from advgeom.vision.attacks.losses import is_differentiable, with_gradient
from advgeom.vision.inference import class_logits
from advgeom.vision.sanity import require_deterministic, require_several_classes

GRADIENT_PROBES = 20  # the images on which the model's gradient is checked
LEAST_ACCURACY = 0.25  # below it, the labels or the pixels are probably not what the model expects


def checked_answers(
    model: nn.Module, images: np.ndarray, labels: ArrayLike | None, counted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The model's class for each image, and the labels, which without any are those classes.

    The model must pass every check. The shares that they take are of the ``counted`` rows.
    """
    if min(images.shape[2:]) < SMALLEST:
        raise ValueError(f"images must have at least {SMALLEST} pixels on a side")
    outputs = class_logits(model, images)
    require_deterministic(model, images)
    if not is_differentiable(model, images[:1]):
        raise ValueError("model must be differentiable, since the detector attacks it to learn")
    are_probabilities = outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=1e-2)
    if are_probabilities:
        raise ValueError("model must return logits, not probabilities")

    answers = outputs.argmax(axis=1)
    y = check.classes("labels", answers if labels is None else labels, *outputs.shape)
    require_several_classes(outputs[counted], None if labels is None else y[counted])
    accuracy = np.mean(answers[counted] == y[counted])
    if accuracy < LEAST_ACCURACY:
        raise ValueError(
            f"the model agrees with only {accuracy:.0%} of the labels: are they numbered as its "
            "classes are, and does it take images in [0, 1]?"
        )
    with_gradient(model, images[:GRADIENT_PROBES])  # warns of one that is zero
    return answers, y
