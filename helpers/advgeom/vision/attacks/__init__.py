"""These are the thirteen attacks of paper 2's Table 1.

Each is called as ``attack(model, images, labels, **settings)``, and returns
:class:`~advgeom.vision.Attacked`.
"""

from advgeom.vision.attacks.base import Attacked
from advgeom.vision.attacks.corruptions import blur, frequency, pixel_flip, rotation
from advgeom.vision.attacks.gradient import fgsm, patch, pgd, universal_perturbation
from advgeom.vision.attacks.libraries import apgd, autoattack, carlini_wagner, spatial, square

__all__ = [
    "Attacked",
    "apgd",
    "autoattack",
    "blur",
    "carlini_wagner",
    "fgsm",
    "frequency",
    "patch",
    "pgd",
    "pixel_flip",
    "rotation",
    "spatial",
    "square",
    "universal_perturbation",
]
