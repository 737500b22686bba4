"""The third stage attacks the images. Each attack is one or more tasks, stored on their own."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import gen_batches
from torch import nn

from advgeom._checks import Arrays
from advgeom.data import Images
from advgeom.experiments import registry
from advgeom.store import Store
from advgeom.vision.attacks.base import Attacked, Loss

Attack = Callable[[nn.Module, np.ndarray, np.ndarray], Attacked]
Task = tuple[Images, Attack]


def prepared(name: str, loss: Loss = "cross-entropy", **inputs: Any) -> Attack:
    """Return one of the registry's attacks, by default with the paper's loss."""
    return registry.ATTACKS[name].bind(loss=loss, tempered=loss == "scale-free", **inputs)


def suite(spare: Images, run: str = "paper", loss: Loss = "cross-entropy") -> dict[str, Attack]:
    """Return the attacks of a kind of run. Those that learn a change do so on ``spare``."""
    return {
        name: prepared(name, loss, spare_images=spare.images, spare_labels=spare.labels)
        for name in registry.taking_part(registry.ATTACKS, run)
    }


def among(attacks: Mapping[str, Attack], names: Iterable[str]) -> dict[str, Attack]:
    """Select those of the ``names`` that are among the attacks, in the order of the names."""
    return {name: attacks[name] for name in names if name in attacks}


def run(
    attacks: Mapping[str, Attack],
    model: nn.Module,
    sources: Images,
    store: Store,
    costly_sources: int | None = None,
    costly_task: int | None = None,
) -> dict[str, Attacked]:
    """Run each attack on the sources.

    Args:
        costly_sources: The most grey images that a costly attack is given.
        costly_task: The most images in one stored task of a costly attack.
    """
    is_grey = sources.images.shape[1] == 1
    tasks = {}
    for name, attack in attacks.items():
        is_costly = name in registry.ATTACKS and registry.ATTACKS[name].costly
        given = sources[:costly_sources] if is_costly and is_grey else sources
        size = costly_task if is_costly and costly_task else len(given)
        tasks[name] = [(given[rows], attack) for rows in gen_batches(len(given), size)]
    return run_tasks(model, tasks, store)


def run_tasks(
    model: nn.Module, tasks: Mapping[str, list[Task]], store: Store
) -> dict[str, Attacked]:
    """Share all the tasks among the workers, and join the results that have the same name."""
    queue = [task for some in tasks.values() for task in some]
    results = iter(store.map(partial(_attempt, model), queue, "attacks"))
    found = {}
    for name, some in tasks.items():
        parts = [next(results) for _ in some]
        images = np.concatenate([part["images"] for part in parts])
        found[name] = Attacked(images, np.concatenate([part["success"] for part in parts]))
    return found


def _attempt(model: nn.Module, task: Task) -> Arrays:
    sources, attack = task
    attacked = attack(model, sources.images, sources.labels)
    return {"images": attacked.images, "success": attacked.success}
