"""Feature Squeezing (Xu et al. 2018): an attack rarely survives a median filter."""

import scipy.ndimage
from numpy.typing import ArrayLike
from scipy.special import softmax
from torch import nn

from advgeom._checks import Floats
from advgeom.data.images import as_images
from advgeom.vision.inference import logits
from advgeom.vision.sanity import require_deterministic


def feature_squeezing(model: nn.Module, images: ArrayLike) -> Floats:
    """How far a 2 × 2 median filter moves the class probabilities, in ℓ₁ (Xu et al. 2018)."""
    images = as_images("images", images)
    require_deterministic(model, images)
    squeezed = scipy.ndimage.median_filter(images, size=2, axes=(2, 3))
    before = softmax(logits(model, images), axis=1)
    after = softmax(logits(model, squeezed), axis=1)
    return abs(before - after).sum(axis=1)
