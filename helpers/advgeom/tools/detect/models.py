"""The classifier that ``--model`` names, and the shape of the images that it is given."""

import math
from pathlib import Path
from typing import cast

from PIL import Image

from advgeom._imports import is_reference
from advgeom._torch import usable
from advgeom.tools.detect.calibrated import CalibratedDetector
from advgeom.tools.detect.own_classifier import ModelFails, OwnClassifier, Shape, named_module
from advgeom.vision import HubClassifier

Classifier = HubClassifier | OwnClassifier
Size = tuple[int, int]
"""A height and a width."""


def load_classifier(model: str | Path, device: str) -> Classifier:
    """From a Hub name, a folder, or ``module:name``."""
    if not is_reference(model):
        return HubClassifier(model, device)
    network = named_module(str(model))
    if isinstance(network, HubClassifier):
        return network.to(usable(device))
    return OwnClassifier(str(model), network, device)


def load_detector(
    saved: Path, model: str | Path, device: str
) -> tuple[CalibratedDetector, Classifier]:
    """A saved detector and its classifier, which prepares images as it did in the fit."""
    given = load_classifier(model, device)
    detector = CalibratedDetector.load(saved, given)
    if isinstance(given, OwnClassifier):
        if detector.model is not given:
            raise ValueError(f"{saved} was fitted for the Hugging Face model itself: name that")
        given.adopt([detector.shape_])
    return detector, cast(Classifier, detector.model)


def is_from_format_1(classifier: Classifier) -> bool:
    """Whether it passes over its processor's crop, as a detector that was fitted so requires."""
    return isinstance(classifier, HubClassifier) and classifier.preparation == "whole"


def own_class(classifier: Classifier, image: Image.Image, shape: Shape) -> int | None:
    """The model's answer for a picture as it is, if its conversion to ``shape`` may change that."""
    if isinstance(classifier, OwnClassifier):  # it has no other way to read a picture
        return None
    if is_from_format_1(classifier):  # it keeps the answers that it gave
        return None
    return None if classifier.is_faithful(image, shape) else classifier.own_class(image)


def settle_shape(
    classifier: Classifier, sizes: set[Size], all_grey: bool, asked: Size | None
) -> Shape:
    """Choose the C × H × W at which to work, for images of these sizes, and ready the classifier.

    Images keep their own pixels where they can, since resizing can hide an attack.
    """
    if isinstance(classifier, HubClassifier):
        return _settle_hub(classifier, sizes, all_grey, asked)
    return _settle_own(classifier, sizes, all_grey, asked)


def _settle_hub(
    classifier: HubClassifier, sizes: set[Size], all_grey: bool, asked: Size | None
) -> Shape:
    classifier.require_one_of_several()
    channels, *network_size = classifier.input_shape
    size = asked or _shared_size(sizes, most_pixels=math.prod(network_size))
    if size is None:  # the detector then reads what the network sees
        classifier.preparation = "done"
    return (1 if all_grey else channels, *(size or network_size))


def _settle_own(
    classifier: OwnClassifier, sizes: set[Size], all_grey: bool, asked: Size | None
) -> Shape:
    classifier.require_fixed_weights()
    declared = classifier.input_shape[1:]
    shared = _shared_size(sizes, most_pixels=math.prod(declared) if declared else math.inf)
    candidates = [asked] if asked else [size for size in (shared, declared) if size]
    if not candidates:
        raise ValueError(
            f"the images have {len(sizes):,} sizes: give --size, the one that {classifier.name} "
            "was trained at"
        )
    channel_counts = (1, 3) if all_grey else (3, 1)
    shapes = [(channels, *size) for size in candidates for channels in channel_counts]
    try:
        return classifier.adopt(shapes)
    except ModelFails as error:
        raise ValueError(f"{error}. If it takes another size, give --size") from error


def _shared_size(sizes: set[Size], most_pixels: float) -> Size | None:
    """The images' size, if all have the same, and it is not too large."""
    size, *others = sizes
    return size if not others and math.prod(size) <= most_pixels else None
