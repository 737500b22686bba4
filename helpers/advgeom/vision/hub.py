"""A Hugging Face image classifier, as a torch module from images in [0, 1] to logits."""

import re
from functools import cached_property
from pathlib import Path

import torch
import transformers
from PIL import Image
from torch import nn

from advgeom._torch import loading, usable


class HubClassifier(nn.Module):
    """An image classifier with its resizing and normalising inside, so that attacks pass through.

    It shows the network the whole image, where the model's own processor may crop the edges.

    Args:
        model: A Hub name or a folder.
        device: Where to run it.
    """

    def __init__(self, model: str | Path, device: str = "cpu") -> None:
        super().__init__()
        self.name, device = str(model), usable(device)
        with loading(self.name):
            self.network, report = transformers.AutoModelForImageClassification.from_pretrained(
                model, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
            )
            if missing := sorted(report["missing_keys"]):
                raise ValueError(f"it is not a trained classifier, and lacks {missing[0]}")
            processor = transformers.AutoImageProcessor.from_pretrained(
                model, trust_remote_code=False
            )
            # What the processor does to plain colours gives its size, scaling and channel order.
            mode = "L" if getattr(self.network.config, "num_channels", 3) == 1 else "RGB"
            plain = [Image.new(mode, (224, 224), colour) for colour in ("black", "white", "red")]
            black, white, red = processor(plain, return_tensors="pt")["pixel_values"].float()
        self.input_shape: tuple[int, ...] = tuple(black.shape)
        """The C × H × W that the network reads."""
        self.black = nn.Buffer(black.mean(dim=(1, 2), keepdim=True), persistent=False)
        self.white = nn.Buffer(white.mean(dim=(1, 2), keepdim=True), persistent=False)
        self._bgr = bool((red - black).mean(dim=(1, 2)).argmax() == 2)
        self.classes = [name for _, name in sorted(self.network.config.id2label.items())]
        self.to(device).eval().requires_grad_(False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.shape[2:] != self.input_shape[1:]:
            x = nn.functional.interpolate(x, self.input_shape[1:], mode="bilinear", antialias=True)
        x = x.flip(1) if self._bgr else x
        return self.network(pixel_values=self.black + x * (self.white - self.black)).logits

    def class_of(self, label: str) -> int:
        """The class that a label gives: by name, by one of a name's synonyms, or by number."""
        for index in self._indices:
            if len(found := index.get(_plain(label), set())) == 1:
                return min(found)
            if found:
                raise ValueError(
                    f"{label!r} may be any of the classes {sorted(found)}: use a number"
                )
        some = ", ".join(self.classes[:10])
        raise ValueError(f"{label!r} is none of the model's classes ({some}) or their numbers")

    @cached_property
    def _indices(self) -> list[dict[str, set[int]]]:
        indices: list[dict[str, set[int]]] = [{}, {}, {}]
        for i, name in enumerate(self.classes):
            for index, keys in zip(indices, ([name], name.split(","), [str(i)]), strict=True):
                for key in keys:
                    index.setdefault(_plain(key), set()).add(i)
        return indices


def _plain(name: str) -> str:
    """A name without its case or separators, and a number without its padding."""
    name = " ".join(re.split(r"[\s_/]+|\b-", name.lower())).strip()
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", name)
