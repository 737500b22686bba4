"""Loads and checks the Hugging Face text models, and gives each a key for the store."""

import copy
import json
import os
import tempfile
from collections import Counter
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
import transformers
from transformers.models.auto import modeling_auto

from advgeom._torch import check_loaded, from_pretrained, loading, located, one_line, usable
from advgeom.defaults import PROXY
from advgeom.store import fingerprint

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

ATTENTION = "eager"  # forward-mode differentiation is not implemented for the fused kernels
CLASSIFIER_TYPES = modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES
UNLIMITED = 10**9  # the length that a model without a table of positions can read
PARTIAL_MODELS = {
    "adapter_config.json": "it is an adapter, such as LoRA, which does not record its classes. "
    "Load it as you trained it, and save what `merge_and_unload()` returns in a new folder",
    "model_head.pkl": "it is a SetFit model, whose head is a pickle, and no pickle is opened. "
    "Load it in a module, and give a function that calls its `predict_proba` as module:name",
}

Classifier: TypeAlias = (
    "str | Path | transformers.PreTrainedModel | transformers.Pipeline | tuple[Any, Any]"
)
"""A Hub name, a folder, a loaded model, a pipeline, or the pair of a model and its tokenizer."""
Embedder: TypeAlias = "str | Path | SentenceTransformer"
"""A Hub name, a folder or a loaded model."""
PROBED_TOKENS = 100  # tokens that are looked at, spread over the vocabulary
PROBE_LENGTHS = (1, 5)  # in words. They differ, so that a batch of the two is padded


def name_of(model: Any) -> str:
    """Return the name that messages and reports give to a model."""
    if isinstance(model, str | os.PathLike):
        return str(model)
    if isinstance(model, tuple) and model:
        return name_of(model[0])
    return f"<{getattr(model, '__name__', type(model).__name__)}>"


def load_classifier(source: Classifier, device: str) -> tuple[Any, Any]:
    """Return a classifier's tokenizer and frozen float32 model. A loaded model is copied."""
    usable(device)
    with loading(name_of(source)):
        if isinstance(source, str | os.PathLike):
            model = _read_classifier(source)
            tokenizer = read_tokenizer(source)
        else:
            model, tokenizer = _copy_classifier(source)
        model.to(device).eval().requires_grad_(False)
        _check_vocabulary(tokenizer, model)

        short, _ = probe_texts(tokenizer)
        logits = getattr(run(model, tokenizer(short, return_tensors="pt")), "logits", None)
        if logits is None or logits.shape != (1, model.config.num_labels):
            raise ValueError("it is not a sequence classifier, which gives a logit for each class")
        if not logits.isfinite().all():
            raise ValueError("it gives logits that are not numbers")
    return tokenizer, model


def run(model: Any, inputs: Any) -> Any:
    """Run a model's own forward pass on its tokenizer's output."""
    return model(**inputs.to(model.device), return_dict=True)


def read_tokenizer(name: str | os.PathLike) -> Any:
    """Return the tokenizer in a folder or on the Hub."""
    try:
        tokenizer = from_pretrained(transformers.AutoTokenizer, name)
    except Exception as error:  # a missing file can raise nearly anything
        raise ValueError(
            f"its tokenizer's files are missing or cannot be read ({one_line(error)})"
        ) from error
    probe_texts(tokenizer)  # without its files, the library may make up one that knows no words
    return tokenizer


def _read_classifier(source: str | os.PathLike) -> Any:
    name, revision = located(source)
    settings, _ = transformers.PreTrainedConfig.get_config_dict(name, revision=revision)
    kind = settings.get("model_type")
    if kind in transformers.CONFIG_MAPPING and kind not in CLASSIFIER_TYPES:
        raise ValueError(f"transformers has no text classifier of its type, {kind}")
    is_classifier = "Classification" in str(settings.get("architectures"))
    if os.path.isdir(name) or not is_classifier:  # noqa: PTH112
        _check_is_whole(name, revision)
    model, report = from_pretrained(
        transformers.AutoModelForSequenceClassification,
        source,
        attn_implementation=ATTENTION,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,  # so that the report names them
        output_loading_info=True,
    )
    _check_weights(model, report)
    return model


def _check_is_whole(name: str, revision: str | None) -> None:
    """Refuse a model whose head or classes are in files that transformers does not read."""
    for file, cause in PARTIAL_MODELS.items():
        if transformers.utils.cached_file(
            name, file, revision=revision, _raise_exceptions_for_missing_entries=False
        ):
            raise ValueError(cause)


def _check_weights(model: Any, report: dict[str, Any]) -> None:
    """Refuse a model that is not the one that was saved."""
    saved_as = _saved_as(model.config)
    if saved_as.endswith("ForTokenClassification"):
        raise ValueError("it is not a sequence classifier: it gives each token a class")
    check_loaded(report)
    # The library's own classes often leave weights unused, such as a pooler's, and no harm is done.
    if report["unexpected_keys"] and saved_as and not hasattr(transformers, saved_as):
        raise ValueError(
            f"it was saved as a {saved_as}, and without that class's code "
            f"{min(report['unexpected_keys'])} would go unused: "
            "load it yourself in Python and pass the loaded model"
        )


def _saved_as(config: Any) -> str:
    """Return the name of the class that saved a model, if its configuration gives one."""
    return config.architectures[0] if config.architectures else ""


def _copy_classifier(source: Any) -> tuple[Any, Any]:
    """Copy a loaded model and its tokenizer, so that the caller's stay as they are."""
    match source:
        case (transformers.PreTrainedModel() as model, tokenizer):
            pass
        case transformers.PreTrainedModel() as model:
            tokenizer = _tokenizer_beside(model)
        case transformers.Pipeline(model=model, tokenizer=tokenizer):
            pass
        case object(model=model, tokenizer=tokenizer) if type(source).__name__ == "CrossEncoder":
            pass
        case (torch.nn.Module(), _) | torch.nn.Module():
            raise ValueError(
                "it is no transformers model. If it wraps one, give the pair (model, tokenizer) "
                "with that one, which an adapter's `merge_and_unload` returns"
            )
        case _:
            raise ValueError(
                "give a Hub name, a folder, a transformers classifier, a pipeline, "
                "or the pair (model, tokenizer)"
            )
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        raise ValueError("it comes without a transformers tokenizer: give (model, tokenizer)")
    model = copy.deepcopy(model).float()
    model.set_attn_implementation(ATTENTION)
    return model, copy.deepcopy(tokenizer)


def _tokenizer_beside(model: Any) -> Any:
    """Return the tokenizer in the place that a model was loaded from."""
    advice = "give the pair (model, tokenizer)"
    if not model.name_or_path:
        raise ValueError(f"it does not say where its tokenizer is: {advice}")
    try:
        return read_tokenizer(model.name_or_path)
    except ValueError as error:
        raise ValueError(f"{advice}, for in {model.name_or_path} {error}") from error


def is_multi_label(config: Any) -> bool:
    """Return whether a model's configuration says that a text can have several labels."""
    return config.problem_type == "multi_label_classification" or "MultiLabel" in _saved_as(config)


def check_task(config: Any) -> None:
    """Refuse a model that does not give each text exactly one of several classes."""
    if is_multi_label(config):
        raise ValueError(
            "its configuration says that it is multi-label, so its largest logit is not its "
            "answer: use a classifier that gives each text exactly one class"
        )
    if config.problem_type == "regression" or config.num_labels < 2:
        raise ValueError(
            "it gives a score (one logit, or a regression): use a classifier of two or more classes"
        )


def class_names(config: Any) -> tuple[str, ...]:
    """Return the name of each class, in lower case."""
    numbers = range(config.num_labels)
    if set(config.id2label) != set(numbers):
        raise ValueError(f"its id2label must number the classes from 0 to {numbers[-1]}")
    names = tuple(str(config.id2label[number]).lower() for number in numbers)
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"its id2label calls {count} classes {name!r}: give each its own name")
    return names


def load_sentence_transformer(source: Embedder, device: str) -> Any:
    """Return a frozen sentence-transformers model in float32. A loaded model is copied."""
    from sentence_transformers import SentenceTransformer  # takes seconds

    if isinstance(source, str | os.PathLike):
        model = _read_sentence_transformer(str(source), device)
    elif isinstance(source, SentenceTransformer):
        model = copy.deepcopy(source).float().to(device)
    else:
        raise ValueError("give a Hub name, a folder or a SentenceTransformer")
    transformer = getattr(model[0], "auto_model", None)
    if not isinstance(transformer, transformers.PreTrainedModel):
        raise ValueError(
            f"it starts with a {type(model[0]).__name__}, and a proxy must start with a "
            f"transformer: use one such as {PROXY}"
        )
    if model.prompts.get(model.default_prompt_name):
        raise ValueError("it puts a prompt before each text, which is not supported")
    transformer.set_attn_implementation(ATTENTION)
    _check_vocabulary(model.tokenizer, transformer)
    if model.tokenizer.pad_token is None:  # `encode` asks for one, even for a single text
        model.tokenizer.pad_token = model.tokenizer.eos_token
    return model.eval().requires_grad_(False)


def _read_sentence_transformer(source: str, device: str) -> Any:
    """Load a proxy, and refuse it if the library silently drew missing weights at random."""
    from sentence_transformers import SentenceTransformer

    options = {
        "attn_implementation": ATTENTION,
        "dtype": torch.float32,
        "ignore_mismatched_sizes": True,
    }
    name, revision = located(source)
    load = partial(
        SentenceTransformer, name, revision=revision, device=device, model_kwargs=options
    )
    before = torch.get_rng_state()
    model = load()
    if not torch.equal(torch.get_rng_state(), before):
        again = load().state_dict()
        for key, weight in model.state_dict().items():
            if ".pooler." not in key and not torch.equal(weight, again[key]):  # which is not used
                raise ValueError(f"it is not a trained model: it lacks weights that fit {key}")
    return model


def _check_vocabulary(tokenizer: Any, model: Any) -> None:
    """Refuse a tokenizer whose ordinary tokens run beyond the model's table."""
    rows = len(model.get_input_embeddings().weight)
    if tokenizer.vocab_size > rows:
        raise ValueError(
            f"its tokenizer has {tokenizer.vocab_size:,} tokens, but it has embeddings for "
            f"{rows:,}: use the tokenizer that it was trained with"
        )


def token_limit(tokenizer: Any, model: Any) -> int:
    """Return the most tokens that a model reads."""
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if positions is None or positions < 0:  # XLNet writes "no limit" as -1
        positions = UNLIMITED
    embeddings = getattr(model.base_model, "embeddings", None)
    table = getattr(embeddings, "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    if padding is not None:  # RoBERTa's positions start after its padding index
        positions -= padding + 1
    return min(tokenizer.model_max_length, positions)


def model_key(model: Any, tokenizer: Any) -> list[Any]:
    """List all that decides a model's output, which leaves out where it was loaded from."""
    settings = model.config.to_dict()
    settings.pop("_name_or_path", None)
    return [model, json.dumps(settings, sort_keys=True, default=str), _tokenizer_key(tokenizer)]


def _tokenizer_key(tokenizer: Any) -> list[Any]:
    if hasattr(tokenizer, "backend_tokenizer"):
        parts = json.loads(tokenizer.backend_tokenizer.to_str())
        del parts["padding"], parts["truncation"]  # each call sets these afresh
        rules = json.dumps(parts)
    else:  # one that is written in Python shows its rules only in its files
        with tempfile.TemporaryDirectory() as folder:
            tokenizer.save_pretrained(folder)
            rules = fingerprint(Path(folder))
    return [
        type(tokenizer),
        rules,
        tokenizer.model_max_length,
        tokenizer.model_input_names,
        tokenizer.padding_side,
        tokenizer.pad_token_id,
    ]


def probe_texts(tokenizer: Any) -> list[str]:
    """Return a short and a longer text to try a model on, in its tokenizer's own words."""
    words = _known_words(tokenizer)
    if len(words) < 2:
        raise ValueError(
            "its tokenizer knows no words, as happens when the tokenizer's files are missing: "
            "save them beside the weights with `tokenizer.save_pretrained`"
        )
    return [" ".join(islice(cycle(words), length)) for length in PROBE_LENGTHS]


def _known_words(tokenizer: Any) -> list[str]:
    """List words that the tokenizer can read back, with those of fewest tokens first."""
    special = set(tokenizer.all_special_ids)  # the unknown token is one of them
    stride = max(tokenizer.vocab_size // PROBED_TOKENS, 1)
    lengths = {}
    for token in reversed(range(0, tokenizer.vocab_size, stride)):
        word = tokenizer.decode([token]).strip()
        ids = tokenizer.encode(word, add_special_tokens=False, verbose=False)
        if word.isalpha() and ids and special.isdisjoint(ids):
            lengths[word] = len(ids)
    return sorted(lengths, key=lambda word: lengths[word])
