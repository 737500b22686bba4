"""Refuse a model whose answers are not a function of the image, or make no sense of the images."""

import numpy as np
from torch import nn

from advgeom.vision.inference import unchecked_outputs

PROBES = 8  # images
REPEATS = 3  # a layer that is dropped at random can survive one pass by chance
# These two are shares of the largest logit. Another batch may be computed in another way.
REPEAT_TOLERANCE = 1e-3
BATCH_TOLERANCE = 0.05
NEARLY_ALL = 0.9


def require_deterministic(model: nn.Module, images: np.ndarray) -> None:
    """Refuse a model whose logits for an image vary between calls, or with the rest of a batch."""

    def run(batch: np.ndarray) -> np.ndarray:  # NaN is reported where the image can be named
        return np.nan_to_num(unchecked_outputs(model, batch), posinf=0, neginf=0)

    probes = images[:PROBES]
    first = run(probes)
    scale = abs(first).max()
    if any(abs(run(probes) - first).max() > REPEAT_TOLERANCE * scale for _ in range(REPEATS)):
        raise ValueError(
            "the model is not deterministic, for it gave the same images different logits: turn "
            "off its dropout and other randomness, and call eval() before you trace or export it"
        )
    copies = probes[[0, 0]]
    if abs(run(copies)[0] - first[0]).max() > BATCH_TOLERANCE * scale:
        raise ValueError(
            "the model's logits for an image depend on the others in its batch: normalise by "
            "fixed statistics, and call eval() before you trace or export it"
        )


def require_several_classes(outputs: np.ndarray, labels: np.ndarray | None) -> None:
    """Refuse logits that give nearly every image one class, as when the pixels' scale is wrong.

    Labels can show that the other classes are truly rare. The model must then tell at least half
    of their images from the common class.
    """
    is_usual = _is_commonest(outputs.argmax(axis=1))
    if is_usual.mean() < NEARLY_ALL or outputs.shape[1] == 1:  # one logit has no largest
        return
    if labels is not None:
        is_rare = ~_is_commonest(labels)
        if is_rare.any() and is_usual[is_rare].mean() <= 0.5:
            return
    raise ValueError(
        f"the model gives one class to {is_usual.mean():.0%} of the images. It is given pixels in "
        "[0, 1], so put any scaling to 0-255 or normalisation inside it. If that class truly is so "
        "common, include images of other classes and give the labels"
    )


def _is_commonest(classes: np.ndarray) -> np.ndarray:
    names, counts = np.unique(classes, return_counts=True)
    return classes == names[counts.argmax()]
