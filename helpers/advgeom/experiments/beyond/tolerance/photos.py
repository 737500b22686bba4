"""The photographs, their ImageNet classifier, and the attacks on them."""

from functools import partial

import numpy as np

from advgeom.data import Images
from advgeom.data.datasets import Unavailable, local_file
from advgeom.defaults import PHOTO_RESNET
from advgeom.experiments.paper2.suite import Attack, patch
from advgeom.store import digest
from advgeom.tools.readers.pictures import Pictures
from advgeom.vision import HubClassifier, fgsm, pgd
from advgeom.vision.attacks.libraries import apgd, carlini_wagner, ddn

FILE = "photos.zip"
STEPS = 10  # of PGD and Auto-PGD
DDN_STEPS = 20


def classifier(device: str) -> HubClassifier:
    """ResNet-18, for images that its processor has already resized and cropped."""
    model = HubClassifier(PHOTO_RESNET, device)
    model.preparation = "done"
    return model


def load(model: HubClassifier) -> Images:
    """The photographs as the network sees them, in the order of their random names."""
    path = local_file(FILE)
    if path is None:
        raise Unavailable(f"put {FILE} in the folder ADVGEOM_DATA: the manual says what it holds")
    rows = [
        (name.rpartition("/")[2], model.class_of(label), model.pixels(image, model.input_shape))
        for name, label, image in Pictures(path)
    ]
    _, labels, pixels = zip(*sorted(rows, key=lambda row: row[0]), strict=True)
    images = np.stack(pixels)
    source = f"NIPS 2017 photographs, JPEG copy, {digest([images.tobytes()])}"
    return Images(images, np.array(labels), tuple(model.classes), source)


def suite(spare: Images) -> dict[str, Attack]:
    """The attacks, the slowest first. The patch is learned on ``spare``."""
    attacks: dict[str, Attack] = {
        "PT1/4": partial(patch, spare=spare, share=1 / 4, loss="scale-free"),
        "CW": carlini_wagner,
        "DDN": partial(ddn, steps=DDN_STEPS),
        "AP4": partial(apgd, epsilon=4 / 255, steps=STEPS, loss="cross-entropy"),
    }
    for levels in (2, 4, 8):
        attacks[f"PGD{levels}"] = partial(pgd, epsilon=levels / 255, steps=STEPS)
    for levels in (2, 4, 8):
        attacks[f"FG{levels}"] = partial(fgsm, epsilon=levels / 255, loss="cross-entropy")
    return attacks
