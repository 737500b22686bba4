"""Paper 2 on real images: a classifier, attacks on it, and the cross-space detector.

Images are N × C × H × W arrays, either uint8 or floats in [0, 1]. A model is any torch module that
maps such a batch of floats to logits.
"""

from advgeom.vision.attacks import Attacked, fgsm, pgd
from advgeom.vision.cnn import small_cnn
from advgeom.vision.cross_space import CrossSpaceDetector, CrossSpaceFeatures
from advgeom.vision.hub import HubClassifier
from advgeom.vision.inference import embed, predict

__all__ = [
    "Attacked",
    "CrossSpaceDetector",
    "CrossSpaceFeatures",
    "HubClassifier",
    "embed",
    "fgsm",
    "pgd",
    "predict",
    "small_cnn",
]
