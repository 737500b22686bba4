"""One training loop for the networks of paper 2's experiments, and their weights in the store."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR
from tqdm import tqdm

from advgeom._checks import Arrays
from advgeom._torch import fast_dtype
from advgeom.data import Images
from advgeom.store import Store, fingerprint
from advgeom.vision.inference import as_tensor

BATCH = 128
WEIGHT_DECAY = 0.05
SAVE_EVERY = 200  # steps
Loss = Callable[[Any, torch.Tensor, torch.Tensor], torch.Tensor]
Network = TypeVar("Network", bound=nn.Module)


def cross_entropy(model: nn.Module, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Return the usual loss of a classifier."""
    return nn.functional.cross_entropy(model(x), y)


def trained(make: Callable[[], Network], fit: Callable[[Network], object], store: Store) -> Network:
    """Make a network with seed 0, fit it unless the store has its weights, and freeze it."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = make()
        weights = store.call(_fitted_weights, model, fit)
    model.load_state_dict(_to_tensors(weights))
    return model.eval().requires_grad_(False)


def _fitted_weights(model: Network, fit: Callable[[Network], object]) -> Arrays:
    fit(model)
    return _to_arrays(model.state_dict())


@torch.enable_grad()
def train(
    model: nn.Module,
    data: Images,
    epochs: int,
    rate: float,
    shift: int = 0,
    mirror: bool = False,
    loss: Loss = cross_entropy,
    store: Store | None = None,
) -> nn.Module:
    """Train with AdamW on a one-cycle schedule, drawing from torch's generator, and then freeze.

    Each batch is moved by up to ``shift`` pixels, and with ``mirror`` half of it is reflected.
    A run that is stopped resumes from its checkpoint in ``store``, which is removed at the end.
    """
    device = next(model.parameters()).device
    half_precision = fast_dtype(str(device)) == torch.bfloat16
    steps = [rows for _ in range(epochs) for rows in torch.randperm(len(data)).split(BATCH)]
    optimiser = torch.optim.AdamW(model.train().parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    schedule = OneCycleLR(optimiser, rate, total_steps=len(steps))
    if store:
        settings = [epochs, rate, shift, mirror, loss]
        key = fingerprint([train, model, data, settings, torch.get_rng_state()])
        _resume(store, key, model, optimiser, schedule)

    for rows in tqdm(steps[schedule.last_epoch :], "training", leave=False, disable=None):
        batch = data[rows.numpy()]
        x = _augmented(as_tensor(batch.images, model), shift, mirror)
        y = torch.as_tensor(batch.labels, device=device)
        with torch.autocast(device.type, torch.bfloat16, enabled=half_precision):
            value = loss(model, x, y)
        value.backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        if store and schedule.last_epoch % SAVE_EVERY == 0:
            store[key] = _checkpoint(model, optimiser, schedule)

    if store:
        store.discard(key)
    return model.eval().requires_grad_(False)


def _augmented(x: torch.Tensor, shift: int, mirror: bool) -> torch.Tensor:
    if mirror:
        x[::2] = x[::2].flip(-1)
    right, down = torch.randint(-shift, shift + 1, (2,)).tolist()
    return nn.functional.pad(x, (right, -right, down, -down), mode="replicate")


def _checkpoint(model: nn.Module, optimiser: Optimizer, schedule: LRScheduler) -> dict[str, Any]:
    state = {
        "generator": torch.get_rng_state(),
        "model": model.state_dict(),
        "optimiser": optimiser.state_dict(),
        "schedule": schedule.state_dict(),
    }
    return _to_arrays(state)


def _resume(
    store: Store, key: str, model: nn.Module, optimiser: Optimizer, schedule: LRScheduler
) -> None:
    try:
        state = _to_tensors(store[key])
    except KeyError:  # there is no checkpoint, or it is damaged
        return
    torch.set_rng_state(state["generator"])
    model.load_state_dict(state["model"])
    optimiser.load_state_dict(state["optimiser"])
    schedule.load_state_dict(state["schedule"])
    # An array forgets its layout in memory, and fused AdamW assumes that of the weight.
    for weight, moments in optimiser.state.items():
        for name in ("exp_avg", "exp_avg_sq"):
            moments[name] = torch.empty_like(weight).copy_(moments[name])


def _to_arrays(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _to_arrays(part) for name, part in state.items()}
    return state.cpu().numpy() if isinstance(state, torch.Tensor) else state


def _to_tensors(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _to_tensors(part) for name, part in state.items()}
    return torch.from_numpy(state) if isinstance(state, np.ndarray) else state
