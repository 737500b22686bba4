"""The two embedders of paper 1: the target under attack and the proxy that judges meaning.

A model is always called with token ids, as its own tokenizer would call it, because many models
read more from the ids than their embeddings: where the text ends, its positions, or the decoder's
input. ``Template`` builds those calls, and ``Embedded`` substitutes other embeddings during one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.overrides import TorchFunctionMode

from advgeom._checks import Floats
from advgeom._torch import last_linear_call, loading, usable, without_autocast
from advgeom.defaults import PROXY, TARGET
from advgeom.store import model_fingerprint
from advgeom.text import pretrained
from advgeom.text.pretrained import Classifier, Embedder, model_key, probe_texts

BATCH = 32  # texts or tangents in one forward pass
RIVALS = 4  # classes in one reverse pass
TOLERANCE = 1e-4  # of the largest entry of an output. Rounding in float32 stays far below it
Inputs = dict[str, torch.Tensor]


class Encoder(ABC):
    """A transformer that maps a text, or its token embeddings, to one vector."""

    name: str
    model: Any
    tokenizer: Any
    max_tokens: int
    table: torch.nn.Embedding
    """The token embeddings."""

    @abstractmethod
    def _forward(self, inputs: Inputs) -> torch.Tensor:
        """Return the embeddings of a tokenised batch."""

    @abstractmethod
    def _own_output(self, text: str) -> Floats:
        """Return the model's output for a text by its library's route, with none of our code."""

    def _output(self, embeddings: Floats) -> Floats:
        """Return the model's output for these embeddings, to compare with :meth:`_own_output`."""
        return embeddings

    def _prepare(self, transformer: Any) -> list[str]:
        """Read off the transformer how it takes tokens, and return the texts to try it on."""
        _align(self.model)
        self.table = transformer.get_input_embeddings()
        self.max_tokens = pretrained.token_limit(self.tokenizer, transformer)
        texts = probe_texts(self.tokenizer)
        padding = getattr(transformer.config.get_text_config(), "pad_token_id", -1)
        can_pad = padding in range(len(self.table.weight))
        self._template = Template(self.tokenizer, texts[0], padding if can_pad else 0)
        self._batch = BATCH if can_pad else 1
        return texts

    def _verify(self, texts: list[str], embedding: Floats) -> None:
        """Refuse the model unless we get its own output from ``texts``.

        ``embedding`` is that of the last text, by way of its token embeddings. A model whose output
        depends on padding, as XLNet's and FNet's do, reads one text at a time.
        """
        own = np.array([self._own_output(text) for text in texts])
        if not np.isfinite(own).all():
            raise ValueError("its outputs are not numbers")
        if not _agree(self._output(self.embed(texts)), own):
            self._batch = 1
            if not _agree(self._output(self.embed(texts)), own):
                raise ValueError("its own forward pass gives another output than ours does")
        if not _agree(self._output(embedding), own[-1]):
            raise ValueError("its output does not follow from the embeddings of its tokens alone")

    @property
    def fingerprint(self) -> str:
        """A hash of the weights, which names the model in a record or a report."""
        return model_fingerprint(self.model)

    def token_ids(self, text: str) -> tuple[int, ...]:
        """Return the tokens of ``text``, special ones included. A text is never cut to fit."""
        if not isinstance(text, str) or not text.strip():
            raise ValueError(f"a text must be a non-empty string, not {text!r}")
        ids = self._tokenize(text)
        if len(ids) > self.max_tokens:
            raise ValueError(
                f"the text starting {text[:30]!r} has {len(ids)} tokens, "
                f"but {self.name} reads at most {self.max_tokens}"
            )
        if max(ids, default=0) >= len(self.table.weight):
            token = self.tokenizer.convert_ids_to_tokens(max(ids))
            raise ValueError(f"{self.name} has no embedding for its tokenizer's token {token!r}")
        return tuple(ids)

    def reads(self, text: str) -> bool:
        """Return whether ``text`` is neither blank nor too long."""
        return bool(text.strip()) and len(self._tokenize(text)) <= self.max_tokens

    def _tokenize(self, text: str) -> list[int]:
        return self.tokenizer(text, truncation=False, verbose=False)["input_ids"]

    @torch.no_grad()
    def embed(self, texts: Iterable[str]) -> Floats:
        """Return an embedding for each text. Texts with the same tokens get identical rows."""
        if isinstance(texts, str):
            raise ValueError("texts must be a list of strings, not one string")
        tokens = [self.token_ids(text) for text in texts]
        if not tokens:
            raise ValueError("texts is empty")
        rows: dict[tuple[int, ...], np.ndarray] = {}
        for batch in self._batches(dict.fromkeys(tokens)):
            with without_autocast():
                vectors = self._forward(self._template.inputs(batch, self.table.weight.device))
            rows.update(zip(batch, vectors.cpu().numpy(), strict=True))
        return np.array([rows[ids] for ids in tokens], dtype=np.float64)

    def _batches(self, tokens: Iterable[tuple[int, ...]]) -> Iterator[list[tuple[int, ...]]]:
        """Group the texts into batches of similar lengths, which need little padding.

        BART and T5 refuse a batch unless its texts have equally many end tokens, such as "</s>".
        """
        end = self.tokenizer.eos_token_id
        ordered = sorted(tokens, key=lambda ids: (ids.count(end), len(ids)))
        for _, group in groupby(ordered, key=lambda ids: ids.count(end)):
            alike = list(group)
            for start in range(0, len(alike), self._batch):
                yield alike[start : start + self._batch]

    def from_tokens(self, x: torch.Tensor, ids: Sequence[int] | None = None) -> torch.Tensor:
        """Return the embedding of one sequence of token embeddings, L × h, as a differentiable map.

        The tokens' ``ids`` matter only if the text itself holds a special one, such as "<pad>".
        """
        if ids is None:
            ids = self._template.filler(len(x))
        inputs = self._template.inputs([ids], x.device)
        with without_autocast(), Embedded(self.table.weight, inputs["input_ids"][0], x):
            return self._forward(inputs)[0]

    def jacobian(self, x: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        """Return the embedding at ``x`` (L × h), and its d × q derivative along q tangents."""
        point = torch.as_tensor(x).to(self.table.weight)
        directions = torch.as_tensor(tangents).to(self.table.weight)

        def push(direction: torch.Tensor) -> tuple[torch.Tensor, ...]:
            return torch.func.jvp(self.from_tokens, (point,), (direction,))

        value, columns = torch.func.vmap(push, chunk_size=BATCH)(directions)
        return as_floats(value[0]), as_floats(columns.T)


class Target(Encoder):
    """A Hugging Face sequence classifier, split into an embedding z and the logits Wz + b.

    The embedding is whatever the model's last linear layer reads, so ``W`` and ``b`` are the
    deployed head itself.

    Args:
        model: A Hub name, a folder, a loaded model, a pipeline, or the pair (model, tokenizer).
            What is already loaded is copied, and left as it is.
        device: Where to run it.
    """

    @torch.inference_mode(False)
    def __init__(self, model: Classifier = TARGET, device: str = "cpu") -> None:
        self.name = pretrained.name_of(model)
        self.tokenizer, self.model = pretrained.load_classifier(model, device)
        with loading(self.name), without_autocast():
            pretrained.check_task(self.model.config)
            texts = self._prepare(self.model)
            self.labels = pretrained.class_names(self.model.config)
            self._head = self._find_head(texts[0])
            self.W: Floats = as_floats(self._head.weight)
            self.b: Floats = as_floats(self._head(torch.zeros_like(self._head.weight[0])))

            x = self.table.weight[list(self.token_ids(texts[-1]))].requires_grad_()
            with torch.enable_grad():
                z = self.from_tokens(x)
            self._verify(texts, as_floats(z))
            _slopes(z, x, self.W[:1])  # not every model can be differentiated

    def _find_head(self, text: str) -> torch.nn.Linear:
        """Return the last linear layer that the model runs."""
        with last_linear_call(self.model) as calls:
            self._own_output(text)
        if not calls or calls[0][0].out_features != len(self.labels):
            raise ValueError("it does not end in a linear layer with a logit for each class")
        head, _ = calls[0]
        return head

    def _forward(self, inputs: Inputs) -> torch.Tensor:
        """Make the head pass its input on, so that the model returns z in place of its logits.

        Some models apply the head at every position, and then keep one or take the mean. In this
        way they do the same to z.
        """
        with self._head.register_forward_hook(lambda head, read, logits: read[0]):
            return self.model(**inputs, return_dict=True).logits

    def _own_output(self, text: str) -> Floats:
        inputs = self.tokenizer(text, return_tensors="pt")
        return as_floats(pretrained.run(self.model, inputs).logits[0])

    def _output(self, embeddings: Floats) -> Floats:
        return embeddings @ self.W.T + self.b

    def cache_key(self) -> list[Any]:
        """Return what a stored result of this model depends on."""
        return [model_key(self.model, self.tokenizer), self.max_tokens, self.labels, self.W, self.b]

    def logits(self, texts: Iterable[str]) -> Floats:
        """Return the logits Wz + b, with a row for each text."""
        return self._output(self.embed(texts))

    def predict(self, texts: Iterable[str]) -> list[str]:
        """Return the name of each text's class, in lower case."""
        return [self.labels[i] for i in self.logits(texts).argmax(axis=1)]

    @torch.inference_mode(False)
    def gradients(self, x: ArrayLike, ids: Sequence[int] | None = None) -> tuple[Floats, Floats]:
        """Return the logits at token embeddings ``x`` (L × h), and their gradients (C × L × h).

        Each is the gradient of a logit less the largest, and so takes one reverse pass.
        ``ids`` are as for :meth:`from_tokens`.
        """
        point = torch.as_tensor(x).to(self.table.weight).detach().clone().requires_grad_()
        with torch.enable_grad():
            z = self.from_tokens(point, ids)
        logits = self.W @ z.detach().cpu().numpy() + self.b
        gaps = self.W - self.W[logits.argmax()]
        slopes = np.zeros((len(logits), *point.shape))
        rivals = np.flatnonzero(gaps.any(axis=1))
        for start in range(0, len(rivals), RIVALS):
            some = rivals[start : start + RIVALS]
            slopes[some] = _slopes(z, point, gaps[some])
        return logits, slopes

    def readout(self, label: str, rival: str) -> tuple[Floats, float]:
        """Return a unit w and a bias b, with wᵀz + b positive where ``label`` beats ``rival``."""
        names = label.lower(), rival.lower()
        if names[0] == names[1] or not set(names) <= set(self.labels):
            raise ValueError(f"label and rival must be two of {self.labels}, not {names}")
        i, j = map(self.labels.index, names)
        normal = self.W[i] - self.W[j]
        length = np.linalg.norm(normal)
        return normal / length, float((self.b[i] - self.b[j]) / length)


class Proxy(Encoder):
    """A sentence-transformers model, with its embeddings scaled to unit length.

    Args:
        model: A Hub name, a folder, or a loaded model, which is copied and left as it is.
        device: Where to run it.
    """

    @torch.inference_mode(False)
    def __init__(self, model: Embedder = PROXY, device: str = "cpu") -> None:
        self.name = pretrained.name_of(model)
        usable(device)
        with loading(self.name), without_autocast():
            self.model = pretrained.load_sentence_transformer(model, device)
            self.tokenizer = self.model.tokenizer
            texts = self._prepare(self.model[0].auto_model)
            x = self.table.weight[list(self.token_ids(texts[-1]))]
            self._verify(texts, as_floats(self.from_tokens(x)))

    def cache_key(self) -> list[Any]:
        """Return what a stored result of this model depends on."""
        transformer, *later_stages = self.model
        key = model_key(transformer.auto_model, self.tokenizer)
        return [key, self.max_tokens, later_stages, self.model.truncate_dim]

    def _forward(self, inputs: Inputs) -> torch.Tensor:
        vectors = self.model(inputs)["sentence_embedding"][:, : self.model.truncate_dim]
        return torch.nn.functional.normalize(vectors, dim=-1)

    def _own_output(self, text: str) -> Floats:
        return self.model.encode(text, normalize_embeddings=True, show_progress_bar=False)


def as_floats(tensor: torch.Tensor) -> Floats:
    """Convert a tensor to float64, on the CPU because Apple's GPUs have no float64."""
    return tensor.detach().cpu().double().numpy()


def _agree(ours: Floats, own: Floats) -> bool:
    """Return whether two outputs are equal up to rounding."""
    if ours.shape != own.shape:
        return False
    return bool(np.abs(ours - own).max() <= TOLERANCE * np.abs(own).max())


def _slopes(z: torch.Tensor, x: torch.Tensor, readouts: Floats) -> Floats:
    """Return the gradient in ``x`` of each readout times ``z``, from one reverse pass."""
    weights = torch.tensor(readouts, dtype=z.dtype, device=z.device)
    with without_autocast():
        (slopes,) = torch.autograd.grad(z, x, weights, retain_graph=True, is_grads_batched=True)
    return as_floats(slopes)


def _align(model: torch.nn.Module) -> None:
    """Copy the weights out of their file. Rounding depends on their alignment in memory, and
    would otherwise differ on a worker, which gets a copy."""
    for weight in model.parameters():
        weight.data = weight.data.clone()


class Template:
    """What a tokenizer puts around a text: its special tokens, token types and attention mask.

    Args:
        tokenizer: The model's tokenizer.
        word: A word that it knows.
        padding: The id to pad with.
    """

    def __init__(self, tokenizer: Any, word: str, padding: int) -> None:
        self._padding = padding
        self._example = dict(tokenizer(word, return_special_tokens_mask=True))
        special = self._example.pop("special_tokens_mask")
        places = [place for place, is_special in enumerate(special) if not is_special]
        self._first = places[0]
        self._last = places[-1]

    def filler(self, length: int) -> list[int]:
        """Return the ids of a text of this length, with one token repeated between the specials."""
        return self._stretched("input_ids", length)

    def inputs(self, batch: Sequence[Sequence[int]], device: torch.device) -> Inputs:
        """Build the model's arguments. Padding on the right leaves each token in its place."""
        longest = max(map(len, batch))
        inputs = {}
        for name in self._example:
            if name == "input_ids":
                rows = [[*ids] + [self._padding] * (longest - len(ids)) for ids in batch]
            else:
                rows = [
                    self._stretched(name, len(ids)) + [0] * (longest - len(ids)) for ids in batch
                ]
            inputs[name] = torch.tensor(rows, device=device)
        return inputs

    def _stretched(self, name: str, length: int) -> list[int]:
        values = self._example[name]
        before = values[: self._first]
        after = values[self._last + 1 :]
        between = [values[self._first]] * (length - len(before) - len(after))
        return (before + between + after)[:length]


class Embedded(TorchFunctionMode):
    """While this is entered, a model that looks up ``ids`` in ``table`` gets the rows of ``x``."""

    def __init__(self, table: torch.Tensor, ids: torch.Tensor, x: torch.Tensor) -> None:
        super().__init__()
        self._table = table
        self._ids = ids
        self._x = x

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if func is torch.nn.functional.embedding and args[1] is self._table:
            return self._replaced(args[0].flatten(), result.flatten(0, -2)).view_as(result)
        return result

    def _replaced(self, asked: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """Put ``x`` in the text's rows, which a decoder reads one place later than an encoder."""
        length = len(self._ids)
        for shift in (0, 1):
            if torch.equal(asked[shift:length], self._ids[: length - shift]):
                return torch.cat([rows[:shift], self._x[: length - shift], rows[length:]])
        return rows
