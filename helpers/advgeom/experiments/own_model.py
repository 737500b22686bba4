"""Paper 2's recipe runs here on a user's classifier and images, and gives their own Table 1.

The attacks and the scores come from the recipe's stages. This module adds what a data set's row in
the registry would settle: how the images are divided, and which layers the detectors read.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import nn

from advgeom import _checks as check
from advgeom._torch import evaluating, last_linear_call
from advgeom.data import Images
from advgeom.data.images import distinct_rows, pixel_hashes
from advgeom.experiments import records, registry
from advgeom.experiments.paper2.analysis import METRICS, Outcomes
from advgeom.experiments.paper2.attacks import among, run, suite
from advgeom.experiments.paper2.detectors import measure
from advgeom.experiments.paper2.protocol import FOLDS, ROW, own_trials
from advgeom.experiments.paper2.readings import Reading
from advgeom.experiments.paper2.stages import SIZES, Classifier, Sizes, Splits, split
from advgeom.experiments.records import Record
from advgeom.experiments.statistics import Estimate, share
from advgeom.store import Store, fingerprint, model_fingerprint
from advgeom.vision import embed, predict
from advgeom.vision.attacks.base import Loss
from advgeom.vision.baselines import SMALLEST_SIDE
from advgeom.vision.inference import as_bytes, as_module, class_logits, logits
from advgeom.vision.sanity import require_deterministic, require_several_classes
from advgeom.workers import Workers

FEWEST_IMAGES = 200  # an eighth of them must fill one of MetaAdvDet's episodes, and set a threshold
FEWEST_SOURCES = 2 * FOLDS
TASK_IMAGES = 50  # a costly attack is stored this many images at a time, so that a stop loses few
PROBES = 16  # the images whose logits identify a model in the store
USES = {
    "source": "are attacked and scored",
    "reference": "are references",
    "calibration": "set thresholds",
    "spare": "teach the patch, the universal perturbation and MetaAdvDet",
    "unused": "are not needed",
    "repeat": "repeat another and are dropped",
}

MOST_HIDDEN = 5  # as many as the paper's recipe reads of ResNet-18
WIDEST = 4096  # features. Their covariance takes 134 MB, and a minute to invert
BY_LAYERS = "MD by layers"
MAHALANOBIS = ("MD", BY_LAYERS)

SUCCESS_RATE = "success rate"
UNDEFINED = Estimate(np.nan, np.nan, np.nan)
PARTS = (  # each has a title, a metric, and whether it keeps only the successful attempts
    ("(a) Detection accuracy, over every attempt", "accuracy", False),
    ("(b) End-to-end accuracy, over every attempt", "end-to-end", False),
    ("(c) Detection accuracy, over the successful attempts", "accuracy", True),
)
KEY = (
    "In per cent, with 95% intervals. The success rate is over the correctly classified sources.\n"
    "An accuracy's interval resamples the n sources, and is too narrow if they are few.\n"
    "Half of the scored images are clean, so guessing has a detection accuracy of 50."
)


@dataclass(frozen=True, repr=False)
class Table1:
    """This holds what :func:`table_1` found. Print it to see it all.

    ``Table1(Record.load(path))`` opens a saved one.
    """

    record: Record
    """It holds every score of every source image, clean and attacked, and each image's use."""

    @property
    def notes(self) -> list[str]:
        """These say how the images were divided, which layers were read, and what was left out."""
        return self.record.provenance["notes"]

    def table(self, metric: str = "accuracy", successful: bool = False) -> pd.DataFrame:
        """Tabulate each attack's success rate, its ``n`` scored sources, and each detector.

        A cell has a ``value`` in per cent, and its 95% interval from ``low`` to ``high``.

        Args:
            metric: "accuracy" for Table 1a, or "end-to-end" for Table 1b, where a clean image must
                also be classified correctly. Or "TPR", "FPR", "precision", "F1", "AUROC" or
                "TPR at 5% FPR".
            successful: Keep only the sources that were classified correctly and then fooled. An
                attack that fooled none has NaN.
        """
        check.choice("metric", metric, *METRICS)
        images = self.record["images"]
        is_correct = (images.label == images.prediction).to_numpy()
        detectors = self.record["scores"].columns.drop(ROW)
        rows = {}
        for attack, attempts in self.record["attacks"].groupby("attack", sort=False):
            success = attempts.success.to_numpy()
            n = int(success.sum()) if successful else len(success)
            outcomes = Outcomes(self.record, attack, successful=successful) if n else None
            row = {SUCCESS_RATE: share(success[is_correct], per=100), "n": n}
            for detector in detectors:
                found = outcomes.measure(detector, metric) if outcomes else UNDEFINED
                row[_title(registry.DETECTORS, detector)] = found
            rows[_title(registry.ATTACKS, attack)] = row
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("attack")

    def numbers(self) -> pd.DataFrame:
        """Return the printed cells as numbers, with a row for each part, attack and detector."""
        rows = []
        for _, metric, successful in PARTS:
            over = "successes" if successful else "attempts"
            for attack, cells in self.table(metric, successful).iterrows():
                rate = cells[SUCCESS_RATE]
                rates = {f"success_{name}": value for name, value in rate._asdict().items()}
                for detector, found in cells.drop([SUCCESS_RATE, "n"]).items():
                    cell = {"metric": metric, "over": over, "attack": attack, "detector": detector}
                    rows.append(cell | {"n": cells["n"]} | found._asdict() | rates)
        return pd.DataFrame(rows)

    def text(self) -> str:
        """Return the three parts as they are printed, without the notes."""
        parts = []
        for title, metric, successful in PARTS:
            cells = self.table(metric, successful).map(_written).rename_axis(None)
            parts.append(f"{title}\n{cells.to_string()}")
        return "\n\n".join([*parts, KEY])

    def __repr__(self) -> str:
        return "\n".join([*self.notes, "", self.text()])


def _written(cell: Estimate | int) -> str:
    if not isinstance(cell, Estimate):
        return str(cell)
    return "-" if np.isnan(cell.value) else f"{cell:.1f}"


def _title(table: Mapping[str, registry.Method], name: str) -> str:
    """Spell out a name. A record from elsewhere may hold one that this registry lacks."""
    return table[name].title if name in table else name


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
    """Measure paper 2's Table 1 on your classifier: each detector's accuracy for each attack.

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
    attack_names = registry.chosen_attacks(attacks)
    detector_names = registry.chosen_detectors(detectors)
    check.choice("loss", loss, "scale-free", "cross-entropy")
    workers = Workers(jobs)

    with _frozen(as_module(model)):
        data, sizes, uses = divide(_labelled(model, images, labels), sources)
        notes = _notes_on_the_images(model, data.sources, uses)
        classifier, compared, remarks = _plan(model, data, detector_names)
        notes += remarks
        if say:
            for note in notes:
                say(note)

        # A key sees the model's weights and source, but not a global variable that it reads.
        behaviour = fingerprint(logits(model, data.spare.images[:PROBES]))
        store = Store(Path(cache or Store().folder, behaviour), workers)
        offered = suite(data.spare, loss=loss)
        chosen = among(offered, attack_names)
        attacked = run(chosen, model, data.sources, store, costly_task=TASK_IMAGES)
        trials = own_trials(attacked)
        found = measure(compared, attacked, trials, classifier, data, offered, sizes, store)

    set_up = {
        "command": "advgeom.experiments.table_1",
        "seed": "0 for the shuffle, the training, the key and the attacks",
        "data": f"{len(uses)} images of the user's",
        "data checksum": fingerprint([data.train, data.test]),
        "target": classifier.description,
        "target fingerprint": model_fingerprint(model),
        "references": len(data.references),
        "loss": loss,
        "notes": notes,
    }
    return Table1(Record({"uses": uses} | found, set_up | records.provenance(store)))


@contextmanager
def _frozen(model: nn.Module) -> Iterator[None]:
    """Hold a model in evaluation mode, with weights that gather no gradient from an attack."""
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


def divide(given: Images, most_sources: int) -> tuple[Splits, Sizes, pd.DataFrame]:
    """Shuffle the distinct images, and deal them out. Their given order does not matter.

    It returns the parts, their sizes, and a table of each given image's ``row`` and ``use``.
    """
    by_label = np.argsort(given.labels, kind="stable")  # of two copies, the lower label is kept
    _, firsts = np.unique(pixel_hashes(given.images)[by_label], return_index=True)
    rows = np.random.default_rng(0).permutation(by_label[firsts])
    if len(rows) < FEWEST_IMAGES:
        raise ValueError(f"Table 1 needs at least {FEWEST_IMAGES} distinct images, not {len(rows)}")
    sizes = _proportional_sizes(len(rows), most_sources)

    counts = {
        "spare": sizes.spare,
        "reference": sizes.references,
        "source": sizes.sources,
        "calibration": sizes.calibration,
    }
    used = given[rows[: sum(counts.values())]]
    training = sizes.spare + sizes.references
    data = split(used[:training], used[training:], sizes)
    if len(np.unique(data.references.labels)) < 2:
        raise ValueError("Table 1 needs images of several classes, but the references are of one")

    repeats = np.setdiff1d(np.arange(len(given)), rows)
    counts |= {"unused": len(rows) - len(used), "repeat": len(repeats)}
    names = np.repeat(list(counts), list(counts.values()))
    uses = pd.DataFrame({"row": np.concatenate([rows, repeats]), "use": names})
    return data, sizes, uses


def _proportional_sizes(count: int, most_sources: int) -> Sizes:
    """A quarter are sources, an eighth calibrate, an eighth are spare, and the rest are references.

    No part is larger than the paper's, but for the sources, whose limit is given.
    """
    paper = SIZES["paper"]
    sources = min(count // 4, check.integer("sources", most_sources, FEWEST_SOURCES))
    calibration = min(count // 8, paper.calibration)
    spare = min(count // 8, paper.spare)
    references = min(count - sources - calibration - spare, paper.references)
    return replace(
        paper,
        sources=sources,
        validation=0,  # nothing is tuned
        calibration=calibration,
        spare=spare,
        references=references,
        epochs=math.ceil(paper.epochs * paper.references / references),  # MagNet sees as many
    )


def _notes_on_the_images(model: nn.Module, sources: Images, uses: pd.DataFrame) -> list[str]:
    """Say how the images are used and how many the model gets right, which must be some."""
    correct = np.sum(predict(model, sources.images) == sources.labels)
    if correct == 0:
        raise ValueError(
            f"the model is wrong on all {len(sources)} source images, so no attack can succeed: "
            "do the labels number the classes as it does?"
        )
    counts = uses.use.value_counts()
    parts = [f"{counts[use]} {words}" for use, words in USES.items() if use in counts]
    return [
        f"Of {len(uses)} images, {'; '.join(parts)}.",
        f"The model is right on {correct} of the {len(sources)} sources.",
    ]


def _plan(
    model: nn.Module, data: Splits, names: list[str]
) -> tuple[Classifier, dict[str, registry.Method], list[str]]:
    """Find the layers to read and the detectors that can run, with notes that explain both."""
    references = data.references.images
    width = embed(model, references[:2]).shape[1]
    hidden = hidden_layers(model, references) if BY_LAYERS in names else ()
    obstacles = _obstacles(width, hidden, min(references.shape[2:]))
    kept = {name: registry.DETECTORS[name] for name in names if name not in obstacles}
    notes = [
        f"{registry.DETECTORS[name].title} is left out: {obstacles[name]}."
        for name in names
        if name in obstacles
    ]
    if not kept:
        raise ValueError(f"no detector can run. {' '.join(notes)}")
    notes += _reading_notes(model, kept, width, hidden, data)

    layers = (*(f"model.{name}" for name in hidden), "embedding")
    description = str(getattr(model, "name", type(model).__name__))
    return Classifier(Tapped(model), layers, description), kept, notes


def _obstacles(width: int, hidden: tuple[str, ...], side: int) -> dict[str, str]:
    """Give the reason for each detector that cannot run."""
    found = {}
    if not hidden:
        found[BY_LAYERS] = "no convolutional stages or transformer blocks were found"
    if width > WIDEST:
        reason = f"the embedding has {width} values, and at most {WIDEST} are allowed"
        found |= dict.fromkeys(MAHALANOBIS, reason)
    if side < SMALLEST_SIDE:
        found["MAD"] = f"it needs images of at least {SMALLEST_SIDE} pixels a side"
    return found


def _reading_notes(
    model: nn.Module,
    detectors: Mapping[str, registry.Method],
    width: int,
    hidden: tuple[str, ...],
    data: Splits,
) -> list[str]:
    """Say what the detectors read, and what weakens them."""
    labels = data.references.labels
    classes = len(np.unique(labels))
    has_algorithm_1 = any(name == "Algorithm 1" or row.ablation for name, row in detectors.items())
    has_mahalanobis = any(name in detectors for name in MAHALANOBIS)
    has_linear = any(isinstance(layer, nn.Linear) for layer in model.modules())
    origin = "the last linear layer's input" if has_linear else "the logits, as no layer is linear"
    notes = [f"The embedding has {width} values: {origin}."]
    if BY_LAYERS in detectors:
        notes.append(f"Mahalanobis by layers also reads {', '.join(hidden)}.")
    if has_mahalanobis and len(labels) < width + classes:
        notes.append(
            f"Mahalanobis is weakened: its covariance is singular with fewer than "
            f"{width + classes} references."
        )
    if has_algorithm_1 and classes <= Reading.n_global:
        notes.append(
            f"Algorithm 1 is weakened: with {classes} classes every image has the same nearest "
            "centroids, so its global features are constant."
        )
    strangers = np.isin(data.sources.labels, labels, invert=True).sum()
    if (has_algorithm_1 or has_mahalanobis) and strangers:
        notes.append(
            f"Algorithm 1 and Mahalanobis are weakened: {strangers} sources are of a class that "
            "has no reference."
        )
    return notes


class Tapped(nn.Module):
    """This model has one more layer, ``embedding``, so that a detector can read that by name.

    The embedding is the input of the last linear layer, or the logits if there is none.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.embedding = nn.Identity()
        self.input_shape = getattr(model, "input_shape", ())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        with last_linear_call(self.model) as calls:
            output = self.model(x)
        embedding = calls[0][1] if calls else output
        self.embedding(embedding.reshape(len(x), -1))
        return output


class Call(NamedTuple):
    """A call names a layer that ran, with the shape of its output for one image."""

    name: str
    layer: nn.Module
    shape: tuple[int, ...]


def hidden_layers(model: nn.Module, images: np.ndarray) -> tuple[str, ...]:
    """Name up to five layers, evenly spread in depth.

    They are among the ends of a convolutional network's stages, and a transformer's blocks. A
    layer that runs twice has no one output, and is passed over.
    """
    calls = _calls(model, images[:2])
    runs = Counter(call.name for call in calls)
    wanted = {*_stage_ends(calls, runs), *_blocks(model, calls)}
    names = [call.name for call in calls if call.name in wanted and runs[call.name] == 1]
    if len(names) < 2:  # a first convolution alone says nothing of the network's depth
        return ()
    spread = np.linspace(0, len(names) - 1, min(len(names), MOST_HIDDEN))
    return tuple(names[position] for position in spread.round().astype(int))


def _stage_ends(calls: list[Call], runs: Counter[str]) -> list[str]:
    """For each grid that a convolution gives, name the last layer whose output is a map on it."""
    grids = {call.shape[1:] for call in calls if isinstance(call.layer, nn.Conv2d)}
    grids.discard((1, 1))  # such a map is already pooled
    last = {}
    for name, _, shape in calls:
        if shape[1:] in grids and shape[0] <= WIDEST and runs[name] == 1:
            last[shape[1:]] = name
    return list(last.values())


def _blocks(model: nn.Module, calls: list[Call]) -> Iterator[str]:
    """Name the members of a stack of like layers, whose output is tokens × width."""
    stacks = [part for part in model.modules() if isinstance(part, nn.ModuleList | nn.Sequential)]
    alike = [stack for stack in stacks if len({type(layer) for layer in stack}) == 1]
    members = {layer for stack in alike for layer in stack}
    for name, layer, shape in calls:
        if layer in members and len(shape) == 2 and shape[1] <= WIDEST:
            yield name


def _calls(model: nn.Module, images: np.ndarray) -> list[Call]:
    """List the calls that give a tensor with a row for each image, in the order that they end."""
    names = {layer: name for name, layer in model.named_modules()}
    calls = []

    def note(layer: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, torch.Tensor) and output.shape[:1] == (len(images),):
            calls.append(Call(names[layer], layer, tuple(output.shape[1:])))

    with ExitStack() as hooks:
        for layer in names:
            if not isinstance(layer, torch.jit.ScriptModule):  # which takes no hook
                hooks.enter_context(layer.register_forward_hook(note))
        logits(model, images)
    return calls
