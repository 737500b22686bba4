"""A user's own torch classifier, named as ``module:name``."""

import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import nn

from advgeom._imports import imported
from advgeom._torch import one_line, set_evaluation_mode, usable
from advgeom.data.images import fitted
from advgeom.store import model_fingerprint
from advgeom.vision.class_names import ClassNames
from advgeom.vision.inference import class_logits, export_advice

Shape = tuple[int, ...]


def named_module(reference: str) -> nn.Module:
    """The torch module that a reference names, or that its function or class returns."""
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
    """A network from images in [0, 1] to logits, with what the commands need to know of it.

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
        """Known after :meth:`adopt`."""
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
        """The first C × H × W that the network takes. Trying it shows how many classes it has."""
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
        """A picture as C × H × W bytes, scaled and centre-cropped where its size differs."""
        return fitted(image, shape)

    def class_of(self, label: str) -> int:
        """The class that a label gives: by name, synonym, number, or ImageNet's WordNet ID."""
        try:
            return self._class_names.class_of(label)
        except ValueError as error:
            if hasattr(self.network, "classes"):
                raise
            raise ValueError(
                f"{label!r} is not a number from 0 to {len(self.classes) - 1}, and {self.name} has "
                "no attribute `classes` that lists the names of its logits"
            ) from error

    def cache_key(self) -> list[Any]:
        """It is known by its file, weights and answers, since its objects may hold anything."""
        module, _, _ = self.name.partition(":")
        file = getattr(sys.modules[module], "__file__", None)
        return [self.name, file and Path(file), model_fingerprint(self), self._probe_logits]

    def __reduce__(self) -> tuple:
        """A worker makes the network afresh, since some, such as TorchScript's, do not pickle."""
        arguments = self.name, self.device, model_fingerprint(self)
        return _made_again, arguments, {"_probe_logits": self._probe_logits}

    @cached_property
    def _class_names(self) -> ClassNames:
        if hasattr(self.network, "classes"):
            return ClassNames(self.classes)
        return ClassNames([f"LABEL_{number}" for number in self.classes])  # as the Hub leaves them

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
