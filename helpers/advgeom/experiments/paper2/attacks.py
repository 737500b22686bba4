"""The third stage: images under each attack. An attack is one task, stored on its own."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np
from torch import nn

from advgeom._checks import Arrays
from advgeom.data import Images
from advgeom.experiments import registry
from advgeom.store import Store
from advgeom.vision.attacks import Attacked, universal
from advgeom.vision.attacks.losses import Loss

Attack = Callable[[nn.Module, np.ndarray, np.ndarray], Attacked]


def suite(spare: Images, names: Iterable[str] | None = None) -> dict[str, Attack]:
    """Return the registry's attacks, or those of some ``names``.

    A number is a budget in 255ths, and a fraction is a patch's share of the side. Patches and
    universal perturbations are learned on ``spare``.
    """
    names = registry.ATTACKS if names is None else names
    return {name: registry.ATTACKS[name].bind(spare=spare) for name in names}


def patch(
    model: nn.Module,
    images: np.ndarray,
    labels: np.ndarray,
    spare: Images,
    share: float,
    loss: Loss = "cross-entropy",
) -> Attacked:
    """Run the patch attack, with a square that spans a ``share`` of the images' shorter side."""
    side = int(share * min(spare.images.shape[2:]))
    return universal.patch(model, images, labels, spare, side, loss=loss)


def among(attacks: Mapping[str, Attack], names: Iterable[str]) -> dict[str, Attack]:
    """Select those of the ``names`` that are among the attacks, in the order of the names."""
    return {name: attacks[name] for name in names if name in attacks}


def run(
    attacks: Mapping[str, Attack],
    model: nn.Module,
    sources: Images,
    store: Store,
    costly_sources: int | None = None,
) -> dict[str, Attacked]:
    """Run each attack. A costly one gets only the first ``costly_sources`` grey images."""
    grey = sources.images.shape[1] == 1
    tasks = []
    for name, attack in attacks.items():
        fewer = grey and name in registry.COSTLY_ATTACKS
        tasks.append((sources[:costly_sources] if fewer else sources, attack))
    return dict(zip(attacks, run_tasks(model, tasks, store), strict=True))


def run_tasks(model: nn.Module, tasks: list[tuple[Images, Attack]], store: Store) -> list[Attacked]:
    """Run each task, which is a pair of some images and an attack."""
    return [Attacked(**arrays) for arrays in store.map(partial(_attempt, model), tasks, "attacks")]


def _attempt(model: nn.Module, task: tuple[Images, Attack]) -> Arrays:
    sources, attack = task
    attacked = attack(model, sources.images, sources.labels)
    return {"images": attacked.images, "success": attacked.success}
