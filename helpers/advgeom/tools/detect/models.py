"""The classifier that ``--model`` names, and the shape of the images that it is given.

It is either a Hugging Face model, or a user's own torch module, which is named as ``module:name``.
"""

import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import nn

from advgeom._imports import imported, is_reference
from advgeom._torch import one_line, set_evaluation_mode, usable
from advgeom.data.images import fitted
from advgeom.store import model_fingerprint
from advgeom.tools.detect.detector import CalibratedDetector
from advgeom.tools.readers.labels import ClassNames
from advgeom.vision import HubClassifier
from advgeom.vision.inference import class_logits, export_advice

Shape = tuple[int, ...]
"""A shape gives the channels, the height and the width."""
Size = tuple[int, int]
"""A size gives the height and the width."""


def named_module(reference: str) -> nn.Module:
    """Return the torch module that a reference names, or that its function or class returns."""
    found = imported(reference)
    if callable(found) and not isinstance(found, nn.Module):
        try:
            found = found()
        except (Exception, SystemExit) as error:  # the user's code can raise anything
            raise ValueError(
                f"{reference} is no torch module, and calling it with no arguments gives none: "
                f"{one_line(error)}"
            ) from error
    if not isinstance(found, nn.Module):
        raise ValueError(f"{reference} must give a torch module, not {type(found).__name__}")
    return found


class OwnClassifier(nn.Module):
    """This wraps a user's network, which maps images in [0, 1] to logits, for the commands.

    Its weights have the network's fingerprint, so a detector that is saved for one suits the other.

    Args:
        name: The reference that gave the network.
    """

    def __init__(self, name: str, network: nn.Module, device: str) -> None:
        super().__init__()
        self.name = name
        self.network = network
        self.device = usable(device)
        declared = tuple(getattr(network, "input_shape", ()))
        self.input_shape: Shape = declared if len(declared) == len("CHW") else ()
        self.classes: list[str] = []
        """The names of the classes are known after :meth:`adopt`."""
        self._probe_logits: np.ndarray = np.empty(0)
        set_evaluation_mode(network)
        self.to(device).eval()
        for weight in self.parameters():  # TorchScript has no requires_grad_
            weight.requires_grad = False

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        try:
            return self.network(x)
        except (Exception, SystemExit) as error:  # the user's code can raise anything
            shape = " × ".join(map(str, x.shape[1:]))
            cause = one_line(error) + export_advice(self.network)
            raise ModelFails(f"{self.name} fails on {shape} images: {cause}") from error

    def train(self, mode: bool = True) -> Self:
        """The network stays in evaluation mode."""
        self.training = False
        return self

    def adopt(self, shapes: Sequence[Shape]) -> Shape:
        """Return the first shape that the network accepts, and learn its classes by trying it."""
        failures = []
        for shape in shapes:
            probes = np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8)
            try:
                self._probe_logits = class_logits(self, probes)
            except ModelFails as failure:
                failures.append(failure)
            else:
                self.classes = self._names(self._probe_logits.shape[1])
                return shape
        raise failures[0]

    def require_fixed_weights(self) -> None:
        """Refuse a network that is made with random weights, since no detector would load again."""
        if model_fingerprint(named_module(self.name)) != model_fingerprint(self):
            raise ValueError(
                f"{self.name} has other weights each time it is made: load the trained ones in it"
            )

    def pixels(self, image: Image.Image, shape: Shape) -> NDArray[np.uint8]:
        """Convert a picture to C × H × W bytes, scaled and centre-cropped if its size differs."""
        return fitted(image, shape)

    def cache_key(self) -> list[Any]:
        """Identify the network by its file, weights and logits, as it may hold any object."""
        module, _, _ = self.name.partition(":")
        file = getattr(sys.modules[module], "__file__", None)
        return [self.name, file and Path(file), model_fingerprint(self), self._probe_logits]

    def __reduce__(self) -> tuple:
        """A worker makes the network afresh, since some, such as TorchScript's, do not pickle."""
        arguments = self.name, self.device, model_fingerprint(self)
        return _made_again, arguments, {"_probe_logits": self._probe_logits}

    def _names(self, count: int) -> list[str]:
        names: Any = getattr(self.network, "classes", range(count))
        if not isinstance(names, list | tuple | range | np.ndarray) or len(names) != count:
            raise ValueError(
                f"{self.name} has {count} logits, so its attribute `classes` must list as many"
            )
        return list(map(str, names))


class ModelFails(ValueError):
    """The user's network raised an error."""


def _made_again(name: str, device: str, weights: str) -> OwnClassifier:
    classifier = OwnClassifier(name, named_module(name), device)
    if model_fingerprint(classifier) != weights:
        raise ValueError(f"{name} has other weights in each process: load the trained ones in it")
    return classifier


Classifier = HubClassifier | OwnClassifier


def load_classifier(model: str | Path, device: str) -> Classifier:
    """Load a classifier from a Hub name, a folder, or ``module:name``."""
    if not is_reference(model):
        return HubClassifier(model, device)
    network = named_module(str(model))
    if isinstance(network, HubClassifier):
        return network.to(usable(device))
    return OwnClassifier(str(model), network, device)


def load_detector(
    saved: Path, model: str | Path, device: str
) -> tuple[CalibratedDetector, Classifier]:
    """Load a saved detector and its classifier, which prepares images as it did in the fit."""
    given = load_classifier(model, device)
    detector = CalibratedDetector.load(saved, given)
    if isinstance(given, OwnClassifier):
        if detector.model is not given:
            raise ValueError(f"{saved} was fitted for the Hugging Face model itself: name that")
        given.adopt([detector.shape_])
    return detector, cast(Classifier, detector.model)


def class_lookup(classifier: Classifier) -> Callable[[str], int]:
    """Return the function that turns a user's label into the number of one of the classes."""
    if isinstance(classifier, HubClassifier) or hasattr(classifier.network, "classes"):
        return ClassNames(classifier.classes).class_of
    unnamed = ClassNames([f"LABEL_{number}" for number in classifier.classes])  # as on the Hub

    def class_of(label: str) -> int:
        try:
            return unnamed.class_of(label)
        except ValueError as error:
            raise ValueError(
                f"{label!r} is not a number from 0 to {len(classifier.classes) - 1}, and "
                f"{classifier.name} has no attribute `classes` that lists the names of its logits"
            ) from error

    return class_of


def is_from_format_1(classifier: Classifier) -> bool:
    """Return whether the classifier skips its processor's crop, as detectors of format 1 need."""
    return isinstance(classifier, HubClassifier) and classifier.preparation == "whole"


def own_class(classifier: Classifier, image: Image.Image, shape: Shape) -> int | None:
    """Return the model's class for an unconverted picture, if the conversion may change it."""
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
    """Return the size that all the images have, unless they differ or it is too large."""
    size, *others = sizes
    return size if not others and math.prod(size) <= most_pixels else None


def conversions(image: Image.Image, shape: tuple[int, ...]) -> str:
    """Say what is done to an image to give it the detector's shape, which can hide an attack."""
    channels, height, width = shape
    notes = []
    if image.size != (width, height):
        notes.append(f"resized from {image.width} × {image.height}")
    if image.mode != "L" and channels == 1:
        notes.append("made grey")
    return ", ".join(notes)
