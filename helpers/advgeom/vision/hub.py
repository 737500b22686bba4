"""A Hugging Face image classifier, as a torch module from images in [0, 1] to logits."""

import copy
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from advgeom._torch import check_loaded, from_pretrained, loading, usable
from advgeom.data.images import as_pillow, fitted

Preparation = Literal["processor", "done", "whole"]
"""A preparation is what a classifier does to an image before its network sees it.

- "processor": what the model's own processor does.
- "done": only the scaling, since the processor has already resized and cropped it.
- "whole": a bilinear resizing with no crop. Detectors of format 1 were fitted so.
"""
PROBE_SIZE = (40, 60)  # 3:2, as a photograph is
PROBE_TOLERANCE = 1e-3  # of the largest logit. It allows for the rounding of another batch
SWATCH = 224  # the side of a plain image that is shown to the processor, which resizes it
WIDE = (100, 300)  # the height and width of an image that a processor must squash or crop


class HubClassifier(nn.Module):
    """This image classifier holds its own processor, so that attacks pass through both.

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
            self.processor = _read_processor(model, self.network.config)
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
        """Convert a picture to the C × H × W bytes that this classifier, or its detector, reads.

        Where its size must change, it is squashed or cropped as the processor would have it.
        """
        _, height, width = shape
        if self.preparation == "done":
            image = self.processor.view(image)
        elif self.preparation == "processor" and image.size != (width, height) and self._squashes:
            image = self.processor.view(image).resize((width, height))
        return fitted(image, shape)

    def is_faithful(self, image: Image.Image, shape: tuple[int, ...]) -> bool:
        """Return whether :meth:`pixels` shows the network just what its processor would."""
        channels, height, width = shape
        if channels == 1 and image.mode != "L":
            return False
        if self.preparation == "done":
            return self._gives_one_size
        return self.preparation == "processor" and image.size == (width, height)

    @torch.no_grad()
    def own_class(self, image: Image.Image) -> int:
        """Return the class that the model's processor and network give a picture of any size."""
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

    @cached_property
    def _squashes(self) -> bool:
        return self.processor.squashes()

    @cached_property
    def _gives_one_size(self) -> bool:
        return self.processor.gives_one_size()

    def _prove(self) -> None:
        """Compare our routes with the model's own processor and forward pass."""
        channels, *own_size = self.processor.shape
        shape = (2, channels, *(PROBE_SIZE if _resizes(self.processor.own) else own_size))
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
    """Return the preparation of a Hub classifier in ``model``, or "processor" if it has none."""
    hubs = (part for part in model.modules() if isinstance(part, HubClassifier))
    return next((hub.preparation for hub in hubs), "processor")


def with_preparation(model: nn.Module, preparation: Preparation) -> nn.Module:
    """Return ``model``, or a copy of it if a Hub classifier in it must change its preparation."""
    replacements = {}
    for part in model.modules():
        if isinstance(part, HubClassifier) and part.preparation != preparation:
            replacement = copy.copy(part)  # which shares the network
            replacement.preparation = preparation
            replacements[id(part)] = replacement
    return copy.deepcopy(model, memo=replacements) if replacements else model


class Processor(nn.Module):
    """This module maps images in [0, 1] to a network's pixel values, with a gradient.

    For 8-bit images the values are the processor's own, whatever its rules. It takes no others and
    has no gradient, so what lies between two levels is added by a bilinear resizing of the same
    part of the image.

    Args:
        own: The model's image processor.
        mode: "L" or "RGB", as the network reads one channel or three.
        side: That of a square image to try it on.
    """

    def __init__(self, own: Any, mode: str, side: int = SWATCH) -> None:
        super().__init__()
        self.own = own
        self.mode = mode
        # What the processor does to plain colours gives its size, scaling and channel order.
        swatches = [Image.new(mode, (side, side), colour) for colour in ("black", "white", "red")]
        black, white, red = self.pixel_values(swatches)
        self.shape: tuple[int, ...] = tuple(black.shape)
        """The C × H × W that it makes of a square image."""
        self.black = nn.Buffer(black.mean(dim=(1, 2), keepdim=True), persistent=False)
        self.white = nn.Buffer(white.mean(dim=(1, 2), keepdim=True), persistent=False)
        red_channel = int((red - black).mean(dim=(1, 2)).argmax())
        self._bgr = red_channel == "BGR".index("R")

    def forward(self, x: Tensor) -> Tensor:
        levels = (255 * x.detach().clamp(0, 1)).round()
        images = [as_pillow(pixels) for pixels in levels.byte().cpu().numpy()]
        values = self.pixel_values(images).to(x)

        remainder = x - levels / 255
        if not x.requires_grad and not remainder.any():
            return values
        remainder = remainder[:, :3] if x.shape[1] >= 3 else remainder[:, :1]  # as in as_pillow
        if self.mode == "L":
            remainder = remainder.mean(dim=1, keepdim=True)
        down, across = (x.new_tensor(weights) for weights in self._resizing(*x.shape[2:]))
        return values + (self.scaled(down @ remainder @ across.T) - self.black)

    def pixel_values(self, images: Sequence[Image.Image]) -> Tensor:
        """Run the model's own processor on some images of one size."""
        converted = [image.convert(self.mode) for image in images]
        return self.own(converted, return_tensors="pt")["pixel_values"].float()

    def scaled(self, x: Tensor) -> Tensor:
        """Return the pixel values of images that need no resizing or cropping."""
        if self._bgr:
            x = x.flip(1)
        return self.black + x * (self.white - self.black)

    def view(self, image: Image.Image) -> Image.Image:
        """Return the image as the network sees it: resized and cropped, but still in 8 bits."""
        (values,) = self.pixel_values([image])
        x = (values - self.black.cpu()) / (self.white - self.black).cpu()
        if self._bgr:
            x = x.flip(0)
        return as_pillow((255 * x.clamp(0, 1)).round().byte().numpy())

    def squashes(self) -> bool:
        """Return whether a wide image is squeezed to fit, and not cropped."""
        down, across = self._sources(*WIDE)
        return bool(np.ptp(across) / len(across) > 2 * np.ptp(down) / len(down))

    def gives_one_size(self) -> bool:
        """Return whether a wide image comes out with the same size as a square one."""
        (values,) = self.pixel_values([Image.new(self.mode, WIDE[::-1])])
        return values.shape == self.shape

    def _sources(self, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Find where in an image each row and each column of its view comes from, in pixels.

        They are read from the views of two ramps, whose grey level gives their position.
        """
        down, across = _ramp(height), _ramp(width)
        rows = self._grey_view(np.tile(down[:, None], (1, width)))
        columns = self._grey_view(np.tile(across, (height, 1)))
        middle_column = rows[:, rows.shape[1] // 2]
        middle_row = columns[len(columns) // 2]
        return _positions(middle_column, down), _positions(middle_row, across)

    def _grey_view(self, grey: np.ndarray) -> np.ndarray:
        return np.asarray(self.view(Image.fromarray(grey)).convert("L"))

    def _resizing(self, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the matrices that resize and crop an image's rows, and its columns."""
        down, across = self._sources(height, width)
        return _bilinear(down, height), _bilinear(across, width)


def _read_processor(name: str | Path, config: Any) -> Processor:
    """Load the processor from a folder or the Hub, for a network with this configuration."""
    import transformers

    own = from_pretrained(transformers.AutoImageProcessor, name)
    mode = "L" if getattr(config, "num_channels", 3) == 1 else "RGB"
    side = getattr(config, "image_size", None)
    if _resizes(own) or not isinstance(side, int):
        return Processor(own, mode)
    return Processor(own, mode, side)


def _resizes(own: Any) -> bool:
    """Return whether a processor resizes. If it does not, its network may take only one size."""
    return getattr(own, "do_resize", None) is not False


def _ramp(length: int) -> np.ndarray:
    """Return a line of pixels that rises evenly from black to white."""
    return np.rint(255 * np.arange(length) / length).astype(np.uint8)


def _positions(seen: np.ndarray, ramp: np.ndarray) -> np.ndarray:
    """Find where on a ramp each pixel of its view lies. A fitted line smooths out the rounding."""
    places = np.arange(len(seen))
    if np.array_equal(seen, ramp):
        return places
    border = len(seen) // 4
    middle = slice(border, len(seen) - border)
    step, start = np.polyfit(places[middle], seen[middle] / 255 * len(ramp), deg=1)
    return start + step * places


def _bilinear(sources: np.ndarray, length: int) -> np.ndarray:
    """Return the weights of a line's pixels for each source. Shrinking widens the kernel."""
    radius = max(1, sources[1] - sources[0])
    distances = abs(sources.clip(0, length - 1)[:, None] - np.arange(length))
    weights = (1 - distances / radius).clip(min=0)
    return weights / weights.sum(axis=1, keepdims=True)
