"""A Hugging Face image processor, as a step that an attack can pass through."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, nn

from advgeom._torch import from_pretrained
from advgeom.data.images import as_pillow

SWATCH = 224  # the side of a plain image that is shown to the processor, which resizes it
WIDE = (100, 300)  # the height and width of an image that a processor must squash or crop


class Processor(nn.Module):
    """Maps images in [0, 1] to a network's pixel values.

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
        """What the processor makes of some images of one size."""
        converted = [image.convert(self.mode) for image in images]
        return self.own(converted, return_tensors="pt")["pixel_values"].float()

    def scaled(self, x: Tensor) -> Tensor:
        """The pixel values of images that need no resizing or cropping."""
        if self._bgr:
            x = x.flip(1)
        return self.black + x * (self.white - self.black)

    def view(self, image: Image.Image) -> Image.Image:
        """The image as the network sees it: resized and cropped, but still in 8 bits."""
        (values,) = self.pixel_values([image])
        x = (values - self.black.cpu()) / (self.white - self.black).cpu()
        if self._bgr:
            x = x.flip(0)
        return as_pillow((255 * x.clamp(0, 1)).round().byte().numpy())

    def squashes(self) -> bool:
        """Whether a wide image is squeezed to fit, and not cropped."""
        down, across = self._sources(*WIDE)
        return bool(np.ptp(across) / len(across) > 2 * np.ptp(down) / len(down))

    def gives_one_size(self) -> bool:
        """Whether a wide image comes out with the same size as a square one."""
        (values,) = self.pixel_values([Image.new(self.mode, WIDE[::-1])])
        return values.shape == self.shape

    def _sources(self, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Where in an image each row and each column of its view comes from, in pixels.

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
        """The matrices that resize and crop an image's rows, and its columns."""
        down, across = self._sources(height, width)
        return _bilinear(down, height), _bilinear(across, width)


def read_processor(name: str | Path, config: Any) -> Processor:
    """The processor in a folder or on the Hub, for a network with this configuration."""
    import transformers

    own = from_pretrained(transformers.AutoImageProcessor, name)
    mode = "L" if getattr(config, "num_channels", 3) == 1 else "RGB"
    side = getattr(config, "image_size", None)
    if resizes(own) or not isinstance(side, int):
        return Processor(own, mode)
    return Processor(own, mode, side)


def resizes(own: Any) -> bool:
    """Whether a processor resizes. If it does not, its network may take only one size."""
    return getattr(own, "do_resize", None) is not False


def _ramp(length: int) -> np.ndarray:
    """A line of pixels that rises evenly from black to white."""
    return np.rint(255 * np.arange(length) / length).astype(np.uint8)


def _positions(seen: np.ndarray, ramp: np.ndarray) -> np.ndarray:
    """Where on a ramp each pixel of its view lies. A straight line smooths out the rounding."""
    places = np.arange(len(seen))
    if np.array_equal(seen, ramp):
        return places
    border = len(seen) // 4
    middle = slice(border, len(seen) - border)
    step, start = np.polyfit(places[middle], seen[middle] / 255 * len(ramp), deg=1)
    return start + step * places


def _bilinear(sources: np.ndarray, length: int) -> np.ndarray:
    """For each source, the weights of a line's pixels. The kernel widens as the line shrinks."""
    radius = max(1, sources[1] - sources[0])
    distances = abs(sources.clip(0, length - 1)[:, None] - np.arange(length))
    weights = (1 - distances / radius).clip(min=0)
    return weights / weights.sum(axis=1, keepdims=True)
