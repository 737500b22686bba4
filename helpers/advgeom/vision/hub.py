"""A Hugging Face image classifier, as a torch module from images in [0, 1] to logits."""

import copy
import os
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import nn

from advgeom._torch import check_loaded, from_pretrained, loading, usable
from advgeom.data.images import as_pillow, fitted
from advgeom.vision.class_names import ClassNames
from advgeom.vision.processors import read_processor, resizes

Preparation = Literal["processor", "done", "whole"]
"""What a classifier does to an image before its network sees it.

- "processor": what the model's own processor does.
- "done": only the scaling, since the processor has already resized and cropped it.
- "whole": a bilinear resizing with no crop. Detectors of format 1 were fitted so.
"""
PROBE_SIZE = (40, 60)  # 3:2, as a photograph is
PROBE_TOLERANCE = 1e-3  # of the largest logit. It allows for the rounding of another batch


class HubClassifier(nn.Module):
    """An image classifier with its own processor inside, so that attacks pass through.

    Images of any size are resized, cropped and scaled by the model's processor. The model is
    refused unless, on some probes, this gives the logits of its own forward pass.

    Args:
        model: A folder, or a Hub name, which may end in "@" and a revision.
        device: Where to run it.
    """

    @torch.inference_mode(False)  # weights that are made in it cannot be differentiated through
    def __init__(self, model: str | Path, device: str = "cpu") -> None:
        super().__init__()
        if not isinstance(model, str | os.PathLike):
            raise ValueError(
                f"model must be a Hub name or a folder, not a {type(model).__name__}: "
                "save a loaded model and its processor with `save_pretrained`"
            )
        self.name = str(model)
        self.preparation: Preparation = "processor"
        device = usable(device)
        with loading(self.name):
            self.network = _read_network(model)
            self.processor = read_processor(model, self.network.config)
            self.eval().requires_grad_(False)
            self._prove()
        self.input_shape = self.processor.shape
        """The C × H × W that the network reads."""
        self.classes = [name for _, name in sorted(self.network.config.id2label.items())]
        self.to(device)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.preparation == "processor":
            return self.network(pixel_values=self.processor(x)).logits
        if x.shape[2:] != self.input_shape[1:]:
            x = nn.functional.interpolate(x, self.input_shape[1:], mode="bilinear", antialias=True)
        return self.network(pixel_values=self.processor.scaled(x)).logits

    def pixels(self, image: Image.Image, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        """A picture as the C × H × W bytes to give this classifier, or a detector of it.

        Where its size must change, it is squashed or cropped as the processor would have it.
        """
        _, height, width = shape
        if self.preparation == "done":
            image = self.processor.view(image)
        elif self.preparation == "processor" and image.size != (width, height) and self._squashes:
            image = self.processor.view(image).resize((width, height))
        return fitted(image, shape)

    def is_faithful(self, image: Image.Image, shape: tuple[int, ...]) -> bool:
        """Whether a picture's :meth:`pixels` show the network just what its processor would."""
        channels, height, width = shape
        if channels == 1 and image.mode != "L":
            return False
        if self.preparation == "done":
            return self._gives_one_size
        return self.preparation == "processor" and image.size == (width, height)

    @torch.no_grad()
    def own_class(self, image: Image.Image) -> int:
        """The class that the model's processor and network give a picture of any size."""
        values = self.processor.pixel_values([image]).to(self.network.device)
        return int(self.network(pixel_values=values).logits.argmax())

    def require_one_of_several(self) -> None:
        """Refuse a model whose answer is not the class with the largest logit."""
        problem = self.network.config.problem_type
        if len(self.classes) < 2:
            raise ValueError(f"{self.name} has a single logit, and two or more classes are needed")
        if problem in ("multi_label_classification", "regression"):
            raise ValueError(
                f"{self.name} is for {problem}, and not for one class an image. If it does choose "
                "one, remove problem_type from its config.json"
            )

    def class_of(self, label: str) -> int:
        """The class that a label gives: by name, synonym, number, or ImageNet's WordNet ID."""
        return self._class_names.class_of(label)

    @cached_property
    def _class_names(self) -> ClassNames:
        return ClassNames(self.classes)

    @cached_property
    def _squashes(self) -> bool:
        return self.processor.squashes()

    @cached_property
    def _gives_one_size(self) -> bool:
        return self.processor.gives_one_size()

    def _prove(self) -> None:
        """Compare our routes with the model's own processor and forward pass."""
        channels, *own_size = self.processor.shape
        shape = (2, channels, *(PROBE_SIZE if resizes(self.processor.own) else own_size))
        probes = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        probes[1].sort()  # one is noise, and the other is smooth
        pictures = [as_pillow(probe) for probe in probes]
        inputs = [self.processor.own(picture, return_tensors="pt") for picture in pictures]
        for each in inputs:  # a processor that does not scale gives bytes
            each["pixel_values"] = each["pixel_values"].float()
        own = torch.cat([self.network(**each).logits for each in inputs])
        if not own.isfinite().all():
            raise ValueError("its logits are NaN or infinite")

        x = torch.from_numpy(probes) / 255
        routes = {"alone": (self(x[:1]), own[:1]), "in a batch": (self(x), own)}
        for how, (ours, theirs) in routes.items():
            if (ours - theirs).abs().max() > PROBE_TOLERANCE * own.abs().max():
                raise ValueError(f"its own logits for an image cannot be reproduced {how}")

        one_level = (self.processor.white - self.processor.black).abs() / 255
        for picture, each in zip(pictures, inputs, strict=True):
            view = self.processor.view(picture)
            seen = torch.tensor(fitted(view, each["pixel_values"].shape[1:]))[None] / 255
            if not ((self.processor.scaled(seen) - each["pixel_values"]).abs() <= one_level).all():
                raise ValueError("its processor does more than resize, crop and scale an image")


def _read_network(name: str | Path) -> Any:
    import transformers  # it takes seconds to import, and only a Hub classifier needs it

    network, report = from_pretrained(
        transformers.AutoModelForImageClassification,
        name,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,  # so that the report names them
        output_loading_info=True,
    )
    check_loaded(report)
    return network


def preparation_of(model: nn.Module) -> Preparation:
    """That of a Hub classifier in ``model``. Any other model is its own processor."""
    hubs = (part for part in model.modules() if isinstance(part, HubClassifier))
    return next((hub.preparation for hub in hubs), "processor")


def with_preparation(model: nn.Module, preparation: Preparation) -> nn.Module:
    """``model``, or if a Hub classifier in it prepares images otherwise, a copy that does not."""
    replacements = {}
    for part in model.modules():
        if isinstance(part, HubClassifier) and part.preparation != preparation:
            replacement = copy.copy(part)  # which shares the network
            replacement.preparation = preparation
            replacements[id(part)] = replacement
    return copy.deepcopy(model, memo=replacements) if replacements else model
