"""What the text and vision code both need from torch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

LinearCall = tuple[nn.Linear, torch.Tensor]


@contextmanager
def last_linear_call(model: nn.Module) -> Iterator[list[LinearCall]]:
    """Yield a list that holds the latest linear layer to run and its input, if one has run.

    After a classifier's forward pass, these are its affine readout and the embedding it reads.
    """
    latest: list[LinearCall] = []

    def note(layer: nn.Linear, inputs: tuple[torch.Tensor, ...]) -> None:
        latest[:] = [(layer, inputs[0])]

    hooks = [m.register_forward_pre_hook(note) for m in model.modules() if isinstance(m, nn.Linear)]
    try:
        yield latest
    finally:
        for hook in hooks:
            hook.remove()


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put ``model`` in evaluation mode, and afterwards give each part its own mode back."""
    modes = [(part, part.training) for part in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for part, mode in modes:
            part.training = mode


def usable(device: str) -> str:
    """``device``, if torch can compute on it here."""
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"device {device!r} is not available: try cpu") from error
    return device


def fast_dtype(device: str) -> torch.dtype:
    """bfloat16 where the hardware has it, for work whose last digits do not matter."""
    if torch.device(usable(device)).type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
