"""Models that classify images from the names of the classes alone (section 6.4, appendix H.4)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from numpy.typing import ArrayLike
from PIL import Image
from torch import nn

from advgeom import defaults
from advgeom._torch import from_pretrained, loading, usable
from advgeom.vision.inference import as_bytes

PROMPT = "A photo of {}"
QUESTION = "What is the main object in this image? Answer with a single word or phrase."
ANSWER_TOKENS = 8


class ZeroShot(nn.Module):
    """CLIP or SigLIP classifies here by τ times the cosine of the image and each class's prompt.

    The embedding that the detectors read is the image's unit vector. Grey images and images of
    any size are converted inside the model, so attacks act on the pixels as given.

    Args:
        classes: The names of the classes. An underscore is read as a space.
        model: A Hub name or a folder.
    """

    def __init__(self, classes: Sequence[str], model: str | Path = defaults.ZERO_SHOT) -> None:
        super().__init__()
        if isinstance(classes, str) or len(set(classes)) < max(2, len(classes)):
            raise ValueError("classes must be a list of two or more different names")
        self.name = str(model)
        with loading(self.name):
            self.towers = from_pretrained(transformers.AutoModel, model, dtype=torch.float32)
            if not hasattr(self.towers, "logit_scale"):
                raise ValueError("it is not a model like CLIP, of images and texts")
            self.tokenizer = from_pretrained(transformers.AutoTokenizer, model)
            pixels = from_pretrained(transformers.AutoImageProcessor, model)
        self.mean = nn.Buffer(torch.tensor(pixels.image_mean)[:, None, None])
        self.spread = nn.Buffer(torch.tensor(pixels.image_std)[:, None, None])
        prompts = self._prompts(classes)
        self.head = nn.utils.skip_init(nn.Linear, prompts.shape[1], len(classes), bias=False)
        self.head.weight.data = self.towers.logit_scale.detach().exp() * prompts
        self.eval().requires_grad_(False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.unit_vectors(x))

    def unit_vectors(self, x: torch.Tensor) -> torch.Tensor:
        """Return the embeddings of a batch of float images."""
        side = self.towers.config.vision_config.image_size
        x = nn.functional.interpolate((x - self.mean) / self.spread, side, mode="bilinear")
        v = self.towers.get_image_features(pixel_values=x).pooler_output
        return nn.functional.normalize(v)

    def cache_key(self) -> list[Any]:
        """List what decides the logits. The head already holds the tokenizer's effect."""
        return [self.towers, self.head, self.mean, self.spread]

    def nearest_classes(self, names: Sequence[str]) -> list[int]:
        """For each free-form name, return the class whose prompt is the most like its own."""
        return self.head(self._prompts(names)).argmax(dim=1).tolist()

    @torch.no_grad()
    def _prompts(self, names: Sequence[str]) -> torch.Tensor:
        tokens = self.tokenizer(
            [PROMPT.format(name.replace("_", " ")) for name in names],
            padding="max_length",  # SigLIP reads the last position, and was trained like this
            max_length=self.towers.config.text_config.max_position_embeddings,
            truncation=True,
            return_tensors="pt",
        )
        v = self.towers.get_text_features(**tokens.to(self.towers.device)).pooler_output
        return nn.functional.normalize(v)


class Assistant:
    """The assistant is a vision-language model that is asked what each image shows."""

    def __init__(self, model: str | Path = defaults.ASSISTANT, device: str = "cpu") -> None:
        with loading(str(model)):
            self.processor = from_pretrained(
                transformers.AutoProcessor, model, do_image_splitting=False
            )
            self.model = from_pretrained(
                transformers.AutoModelForImageTextToText, model, dtype=torch.float32
            )
        self.model.to(usable(device))

    def answers(self, images: ArrayLike) -> list[str]:
        """Return the model's most likely answer for each image, of up to eight tokens."""
        content = [{"type": "image"}, {"type": "text", "text": QUESTION}]
        prompt = self.processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        found = []
        for pixels in as_bytes(images).transpose(0, 2, 3, 1):
            image = Image.fromarray(pixels.squeeze()).convert("RGB")
            inputs = self.processor(text=prompt, images=[image], return_tensors="pt")
            (tokens,) = self.model.generate(
                **inputs.to(self.model.device), max_new_tokens=ANSWER_TOKENS, do_sample=False
            )
            answer = tokens[inputs.input_ids.shape[1] :]  # what follows the prompt
            found.append(self.processor.decode(answer, skip_special_tokens=True).strip(" .\n"))
        return found

    def cache_key(self) -> list[Any]:
        """List what decides the answers."""
        return [
            self.model,
            self.model.generation_config.to_json_string(),
            self.processor.chat_template,
            self.processor.image_processor.to_json_string(),
            sorted(self.processor.tokenizer.get_vocab().items()),
        ]
