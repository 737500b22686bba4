"""What the text and vision code both need from torch and the Hub."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from advgeom.defaults import REVISIONS

LinearCall = tuple[nn.Linear, torch.Tensor]
CONFIGURATIONS = ("config.json", "modules.json", "adapter_config.json")  # a model's folder has one


@contextmanager
def last_linear_call(model: nn.Module) -> Iterator[list[LinearCall]]:
    """Yield a list that holds the latest linear layer to run and its input, if one has run.

    After a classifier's forward pass, these are its affine readout and the embedding it reads.
    """
    latest: list[LinearCall] = []

    def note(layer: nn.Linear, inputs: tuple[torch.Tensor, ...]) -> None:
        latest[:] = [(layer, inputs[0])]

    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    try:
        yield latest
    finally:
        for hook in hooks:
            hook.remove()


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put ``model`` in evaluation mode, and afterwards give each part its own mode back."""
    modes = [(part, part.training) for part in model.modules()]
    set_evaluation_mode(model)
    try:
        yield
    finally:
        for part, mode in modes:
            part.training = mode


def set_evaluation_mode(model: nn.Module) -> None:
    """Do as ``model.eval()``, even if it holds an exported program, whose mode is built in."""
    with suppress(NotImplementedError):
        model.eval()
    for part in model.modules():
        part.training = False


def usable(device: str) -> str:
    """Return ``device``, if torch can compute on it here."""
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause, _, _ = " ".join(str(error).split()).partition(". ")  # pages of backends may follow
        raise ValueError(f"device {device!r} is not available: try cpu ({cause})") from error
    return device


@contextmanager
def without_autocast() -> Iterator[None]:
    """Compute in the precision of the weights, even if the caller has asked for less."""
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


def fast_dtype(device: str) -> torch.dtype:
    """bfloat16 where the hardware has it, for work whose last digits do not matter."""
    if torch.device(usable(device)).type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device == "cpu" and hasattr(torch.cpu, "get_capabilities"):  # an older torch cannot say
        native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    else:
        native = False
    return torch.bfloat16 if native else torch.float32


def located(model: str | os.PathLike) -> tuple[str, str | None]:
    """Return the folder or Hub name of a model, and its revision, which follows "@" or is pinned by
    us.

    >>> located("some/model@v2"), located("some/model")
    (('some/model', 'v2'), ('some/model', None))
    """
    if os.path.exists(model):  # noqa: PTH110, since Path raises an error for a very long name
        return str(model), None
    name, _, revision = str(model).partition("@")
    return name, revision or REVISIONS.get(name)


def from_pretrained(kind: Any, model: str | os.PathLike, **options: Any) -> Any:
    """Load a transformers class at the model's revision, without running any remote code."""
    name, revision = located(model)
    return kind.from_pretrained(name, revision=revision, trust_remote_code=False, **options)


class ModelUnavailable(ValueError):
    """A name is no folder, and the Hub cannot supply it. Other failures are plain ValueErrors."""


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Load a model without progress bars or notices, and give a failure's cause in one line."""
    import huggingface_hub  # these take seconds to import, and only pretrained models need them
    import transformers

    logs = (transformers.logging, huggingface_hub.logging)
    levels = [log.get_verbosity() for log in logs]
    had_bars = transformers.logging.is_progress_bar_enabled()
    for log in logs:
        log.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # a damaged file can raise nearly anything
        raise _explained(name, error) from error
    finally:
        for log, level in zip(logs, levels, strict=True):
            log.set_verbosity(level)
        if had_bars:
            transformers.logging.enable_progress_bar()


def _explained(name: str, error: BaseException) -> ValueError:
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
    from safetensors import SafetensorError

    failure = f"cannot load the model {name}"
    # Path's own tests raise an error for a name that is too long.
    if os.path.isfile(name):  # noqa: PTH113
        return ValueError(f"{failure}: it is a file, so give the folder that holds the model")
    if os.path.isdir(name):  # noqa: PTH112
        if not any(Path(name, file).exists() for file in CONFIGURATIONS):
            return ValueError(f"{failure}: the folder has no config.json")
    else:
        for cause in _causes(error):
            if isinstance(cause, HFValidationError):  # no model on the Hub could have this name
                return ModelUnavailable(f"{failure}: there is no such folder")
            if isinstance(cause, HfHubHTTPError | LocalEntryNotFoundError):
                wanted = " --revision ".join(filter(None, located(name)))
                return ModelUnavailable(
                    f"{failure}: it is no folder, and cannot be downloaded. Check the name, and if "
                    f"you are offline, run `hf download {wanted}` when online ({one_line(cause)})"
                )
    if "trust_remote_code" in str(error):  # the library's remedy, for which there is no option
        return ValueError(
            f"{failure}: it needs code of its own, and no remote code is run. "
            "If you trust it, load it yourself in Python and pass the loaded model"
        )
    if isinstance(error, SafetensorError):
        return ValueError(
            f"{failure}: its weights are damaged or incomplete. Fetch them again, "
            f"with `git lfs pull` in a clone ({one_line(error)})"
        )
    return ValueError(f"{failure}: {one_line(error)}")


def check_loaded(report: dict[str, Any]) -> None:
    """Refuse a classifier if, by transformers' report, some of its weights were drawn at random."""
    if report["missing_keys"]:
        raise ValueError(f"it is not a trained classifier: it lacks {min(report['missing_keys'])}")
    if report["mismatched_keys"]:
        key, saved, expected = min(report["mismatched_keys"])
        raise ValueError(
            f"its weights do not fit its config.json: {key} has the shape {tuple(saved)}, "
            f"and not {tuple(expected)}"
        )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, the one that led to it, and so on."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def one_line(error: BaseException) -> str:
    """Return an error's message on one line.

    Its kind is named too, unless it is meant for users.
    """
    message = " ".join(str(error).split())
    if isinstance(error, ValueError | OSError | ImportError):
        return message
    return f"{type(error).__name__}: {message}"
