"""The stages of paper 2's recipe, on a user's classifier and images."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import gen_batches
from torch import nn
from tqdm import tqdm

from advgeom import _checks as check
from advgeom._torch import evaluating
from advgeom.data import Images
from advgeom.data.images import distinct_rows
from advgeom.experiments import registry
from advgeom.experiments.own_model import choices
from advgeom.experiments.own_model.division import FEWEST_IMAGES, Division, divide
from advgeom.experiments.own_model.plan import Plan, make_plan
from advgeom.experiments.own_model.table import Table1
from advgeom.experiments.paper2 import protocol
from advgeom.experiments.paper2.attacks import Attack, run_tasks, suite
from advgeom.experiments.paper2.detectors import META_TASKS, inputs, scores
from advgeom.experiments.paper2.stages import predictions
from advgeom.experiments.records import Record, provenance
from advgeom.store import Store, fingerprint, model_fingerprint
from advgeom.vision import Attacked
from advgeom.vision.attacks.losses import Loss
from advgeom.vision.inference import as_bytes, as_module, class_logits
from advgeom.vision.sanity import require_deterministic, require_several_classes
from advgeom.workers import Workers

TASK_IMAGES = 50  # a costly attack is stored this many images at a time, so that a stop loses few


def table_1(
    model: nn.Module,
    images: ArrayLike,
    labels: ArrayLike,
    attacks: Iterable[str] | None = None,
    detectors: Iterable[str] | None = None,
    *,
    sources: int = 500,
    loss: Loss = "scale-free",
    cache: str | Path | None = None,
    jobs: int = 1,
    say: Callable[[str], object] | None = None,
) -> Table1:
    """Paper 2's Table 1 for your classifier: each detector's accuracy against each attack.

    The whole takes hours. If it is stopped, the same call resumes.

    Args:
        model: A torch module from N × C × H × W images in [0, 1] to logits, on any device.
        images: Clean images that it was not trained on, as bytes or floats in [0, 1]. At least
            200 are needed.
        labels: Their classes, as indices into the logits.
        attacks: Names such as "PGD8" or "PGD (8/255)". By default, the paper's thirteen.
        detectors: Names such as "MD" or "Mahalanobis". By default Algorithm 1, the paper's four
            baselines, and Mahalanobis by layers.
        sources: The most images to attack.
        loss: "scale-free" does not depend on the scale of the logits. "cross-entropy" is the
            paper's, under which a very confident model looks robust.
        cache: The folder for the progress, which includes attacked images. By default, one in
            the package's cache.
        jobs: The number of processes that share the attacks.
        say: Is given each note before the long work begins. ``print`` serves.
    """
    attack_names = choices.chosen_attacks(attacks)
    detector_names = choices.chosen_detectors(detectors)
    check.choice("loss", loss, "scale-free", "cross-entropy")
    store = Store(Path(cache) if cache else None, Workers(jobs))

    with _frozen(as_module(model)):
        division = divide(_labelled(model, images, labels), sources)
        data = division.data
        predicted = predictions(model, data.sources)
        plan = make_plan(model, division, predicted, detector_names)
        if say:
            for note in plan.notes:
                say(note)

        attacked = _attacked(_suite(attack_names, data.spare, loss), model, data.sources, store)
        sets = protocol.versions(data.sources.images, attacked)
        found = {
            "uses": division.uses,
            "images": predicted,
            "attacks": protocol.attempts(attacked, data.sources.images),
            "scores": _scores(plan, division, sets, loss, store),
        }

    set_up: dict[str, Any] = {
        "command": "advgeom.experiments.table_1",
        "seed": "0 for the shuffle, the training, the key and the attacks",
        "data": f"{len(division.uses)} images of the user's",
        "data checksum": fingerprint([data.train, data.test]),
        "target": plan.classifier.description,
        "target fingerprint": model_fingerprint(model),
        "references": len(data.references),
        "loss": loss,
        "notes": plan.notes,
    }
    return Table1(Record(found, set_up | provenance(store)))


@contextmanager
def _frozen(model: nn.Module) -> Iterator[None]:
    """For a while, a model in evaluation mode whose weights gather no gradient from an attack."""
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    for weight in trainable:  # TorchScript has no requires_grad_ of its own
        weight.requires_grad_(False)
    try:
        with evaluating(model):
            yield
    finally:
        for weight in trainable:
            weight.requires_grad_()


def _labelled(model: nn.Module, images: ArrayLike, labels: ArrayLike) -> Images:
    pixels = np.ascontiguousarray(as_bytes(images))  # or a model that calls view() would fail
    require_deterministic(model, pixels)
    outputs = class_logits(model, pixels)
    count = outputs.shape[1]
    indices = check.classes("labels", labels, len(pixels), count).astype(np.int64)
    distinct = distinct_rows(pixels)
    if len(distinct) >= FEWEST_IMAGES:  # the division refuses fewer, with the better reason
        require_several_classes(outputs[distinct], indices[distinct])
    return Images(pixels, indices, tuple(map(str, range(count))), "the user's")


def _suite(names: Iterable[str], spare: Images, loss: Loss) -> dict[str, Attack]:
    """The registry's attacks, with this loss in place of the paper's wherever they have one."""
    return {
        name: registry.Entry(attack).bind(loss=loss, tempered=loss == "scale-free")
        for name, attack in suite(spare, names).items()
    }


def _attacked(
    attacks: Mapping[str, Attack], model: nn.Module, sources: Images, store: Store
) -> dict[str, Attacked]:
    """Each attack's attempts on all the sources."""
    tasks = []
    owners = []
    for name, attack in attacks.items():
        size = TASK_IMAGES if name in registry.COSTLY_ATTACKS else len(sources)
        for rows in gen_batches(len(sources), size):
            tasks.append((sources[rows], attack))
            owners.append(name)
    parts: dict[str, list[Attacked]] = {name: [] for name in attacks}
    for name, part in zip(owners, run_tasks(model, tasks, store), strict=True):
        parts[name].append(part)
    return {name: _joined(parts[name]) for name in attacks}


def _joined(parts: list[Attacked]) -> Attacked:
    images = np.concatenate([part.images for part in parts])
    return Attacked(images, np.concatenate([part.success for part in parts]))


def _scores(
    plan: Plan, division: Division, sets: protocol.Sets, loss: Loss, store: Store
) -> pd.DataFrame:
    """Each detector's scores. MetaAdvDet learns from the same attacks, whichever are scored."""
    data, sizes, _ = division
    meta_tasks = _suite(META_TASKS if "MAD" in plan.detectors else (), data.spare, loss)
    offered = inputs(protocol.stacked(sets), plan.classifier, data, meta_tasks, sizes, store)
    trials = protocol.own_trials(sets)
    return protocol.side_by_side(
        scores({name: choices.DETECTORS[name]}, offered, sets, trials, store)
        for name in tqdm(plan.detectors, "detectors", leave=False, disable=None)
    )
