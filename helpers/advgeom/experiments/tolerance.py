"""The recipes that test our detector: on photographs beside its rivals, and on small images.

The rivals are Feature Squeezing and two detectors of the Adversarial Robustness Toolbox (ART).
ART's detectors take their architecture from the user, and learn from the same images as ours.
"""

import time
from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import nn

from advgeom._checks import Arrays, Floats
from advgeom._torch import last_linear_call
from advgeom.data import Images, fashion_sample
from advgeom.data.datasets import Unavailable, local_file
from advgeom.defaults import HARMLESS, PHOTO_RESNET
from advgeom.experiments import registry
from advgeom.experiments import tolerance_results as design
from advgeom.experiments.paper2 import attacks, protocol
from advgeom.experiments.paper2.attacks import Attack
from advgeom.experiments.paper2.protocol import Sets, Tables
from advgeom.experiments.paper2.stages import predictions, prepare, provenance
from advgeom.experiments.records import Record
from advgeom.store import Store, digest, model_fingerprint
from advgeom.tools import changes
from advgeom.tools.detect import conformal
from advgeom.tools.detect.design import Features, joined
from advgeom.tools.detect.detector import CalibratedDetector, Plan, Step, divide
from advgeom.tools.detect.tolerant import HIDDEN_UNITS
from advgeom.tools.readers.labels import ClassNames
from advgeom.tools.readers.pictures import Pictures
from advgeom.vision import Attacked, HubClassifier, embed, fgsm, pgd, predict, small_cnn
from advgeom.vision.attacks import apgd, carlini_wagner, patch
from advgeom.vision.attacks.libraries import ddn
from advgeom.vision.baselines import feature_squeezing
from advgeom.vision.evasion import orthogonal_pgd

AIM = 0.9  # the quantile of the calibration scores that the adaptive attack must get below
TIMED = 40  # images
TIMINGS = 5

PHOTOS_FILE = "photos.zip"
STEPS = 10  # of PGD and Auto-PGD
DDN_STEPS = 20

# The training of ART's detectors.
BATCH = 32
EPOCHS = 15
RATE = 1e-3  # Adam's
Score = Callable[[np.ndarray], Floats]


class PhotoSizes(NamedTuple):
    """These are the numbers of photographs for each use. Settings were chosen on the first 200."""

    fitting: int
    sources: int
    costly_sources: int
    """Carlini-Wagner and the adaptive attack are given only this many images."""
    evasion_steps: int


PHOTO_SIZES = {"quick": PhotoSizes(200, 20, 4, 3), "paper": PhotoSizes(400, 200, 30, 20)}


def on_photos(scale: str, device: str, store: Store) -> Record:
    """Compare the detector with its rivals. The quick scale uses the small CNN and its images."""
    sizes = PHOTO_SIZES[scale]
    model: nn.Module
    if scale == "quick":
        model, data, name = small_cnn().to(device), fashion_sample("test"), "a small CNN"
    else:
        model = hub = HubClassifier(PHOTO_RESNET, device)
        hub.preparation = "done"  # its processor resizes and crops each photograph as it is read
        data, name = load_photos(hub), PHOTO_RESNET
    fitting, sources = data[: sizes.fitting], data[sizes.fitting :][: sizes.sources]
    few = sources[: sizes.costly_sources]

    suite = photo_attacks(fitting)
    if scale == "quick":
        suite = attacks.among(suite, ("DDN", "PGD8", "FG8"))
    tasks = {name: [(few if name == "CW" else sources, attack)] for name, attack in suite.items()}
    attacked = attacks.run_tasks(model, tasks, store)

    sets = _sets(sources, attacked)
    found = _tolerant(model, fitting, sources, attacked, few, sizes.evasion_steps, store)
    found["p-values"] = found["p-values"].merge(_rivals(model, fitting, sets, store), how="left")
    about = {
        "seed": "0 for the division, the attacks, the noise and the networks",
        "data": data.source,
        "target": name,
        "target fingerprint": model_fingerprint(model),
        "fitted on": len(fitting),
    }
    return Record(found, about)


def on_small_images(
    data_set: str, scale: str, device: str, store: Store, without: Collection[str] = ()
) -> Record:
    """Compare the two designs on Table 1's attacks, except those named in ``without``."""
    sizes, data, classifier, suite = prepare(data_set, scale, device, store)
    model = classifier.model
    fitting, sources = data.unused[: sizes.fitting], data.sources
    suite = attacks.among(suite, [name for name in registry.TABLE_1 if name not in without])
    attacked = attacks.run(suite, model, sources, store, sizes.costly_sources)

    few = sources[: sizes.evasion_sources]
    found = _tolerant(model, fitting, sources, attacked, few, sizes.evasion_steps, store)
    fixed, _ = _fitted(model, fitting, (), store)
    sets = _sets(sources, attacked)
    p_values = np.concatenate(store.map(fixed.p_values, list(sets.values()), "scores"))
    beside = protocol.listed(sets, "set").assign(**{design.FIXED: protocol.short(p_values)})
    found["p-values"] = found["p-values"].merge(beside, how="left")
    return Record(found, provenance(data, classifier) | {"fitted on": len(fitting)})


def load_photos(model: HubClassifier) -> Images:
    """Load the photographs as the network sees them, in the order of their random names."""
    path = local_file(PHOTOS_FILE)
    if path is None:
        raise Unavailable(
            f"put {PHOTOS_FILE} in the folder ADVGEOM_DATA: the manual says what it holds"
        )
    class_of = ClassNames(model.classes).class_of
    rows = [
        (name.rpartition("/")[2], class_of(label), model.pixels(image, model.input_shape))
        for name, label, image in Pictures(path)
    ]
    _, labels, pixels = zip(*sorted(rows, key=lambda row: row[0]), strict=True)
    images = np.stack(pixels)
    source = f"NIPS 2017 photographs, JPEG copy, {digest([images.tobytes()])}"
    return Images(images, np.array(labels), tuple(model.classes), source)


def photo_attacks(spare: Images) -> dict[str, Attack]:
    """Return the attacks on photographs, the slowest first. The patch is learned on ``spare``."""
    attacks: dict[str, Attack] = {
        "PT1/4": partial(patch, spare_images=spare.images, side=Fraction(1, 4)),
        "CW": carlini_wagner,
        "DDN": partial(ddn, steps=DDN_STEPS),
        "AP4": partial(apgd, epsilon=4 / 255, steps=STEPS, loss="cross-entropy"),
    }
    for levels in (2, 4, 8):
        attacks[f"PGD{levels}"] = partial(pgd, epsilon=levels / 255, steps=STEPS)
    for levels in (2, 4, 8):
        attacks[f"FG{levels}"] = partial(fgsm, epsilon=levels / 255, loss="cross-entropy")
    return attacks


def _sets(sources: Images, attacked: Mapping[str, Attacked]) -> Sets:
    """Collect the sources as they are, under each attack, and under each change."""
    rng = np.random.default_rng(0)
    changed = {text: changes.parse(text)(sources.images, rng) for text in design.CHANGES}
    return protocol.versions(sources.images, attacked) | changed


def _fitted(
    model: nn.Module, data: Images, harmless: Collection[str], store: Store
) -> tuple[CalibratedDetector, dict[str, Arrays]]:
    """Fit the detector as it ships, and return it with the result of each step of its fit."""
    results: dict[str, Arrays] = {}

    def run(steps: Mapping[str, Step]) -> dict[str, Arrays]:
        results.update(_computed(steps, store))
        return results

    detector = CalibratedDetector(model, harmless=harmless)
    return detector.fit(data.images, data.labels, run=run), results


def _refitted(model: nn.Module, data: Images, results: Mapping[str, Arrays]) -> CalibratedDetector:
    return CalibratedDetector(model).fit(data.images, data.labels, run=lambda _: results)


def _computed(steps: Mapping[str, Step], store: Store) -> dict[str, Arrays]:
    results = store.map(lambda name: steps[name](), list(steps), "fitting")
    return dict(zip(steps, results, strict=True))


def _tolerant(
    model: nn.Module,
    fitting: Images,
    sources: Images,
    attacked: Mapping[str, Attacked],
    few: Images,
    evasion_steps: int,
    store: Store,
) -> Tables:
    """Record the p-values, also with each family unseen, and attack a ``few`` adaptively."""
    detector, results = _fitted(model, fitting, HARMLESS, store)
    enough = np.quantile(detector.calibration_, AIM)
    adaptive = partial(
        orthogonal_pgd, suspicion=detector.differentiable, enough=enough, steps=evasion_steps
    )
    attacked = {**attacked, **attacks.run({design.ADAPTIVE: adaptive}, model, few, store)}

    sets = _sets(sources, attacked)
    read = store.map(detector.features_.predictions_and_rows, list(sets.values()), "features")
    rows = np.concatenate([joined(groups) for _, groups in read])
    table = protocol.listed(sets, "set")
    table["prediction"] = np.concatenate([classes for classes, _ in read])
    table[design.TOLERANT] = _p_values(detector.calibration_, detector.score_.scores(rows))
    table[design.UNLIKE] = protocol.short(detector.novelty_.p_values(rows))

    for family in design.FAMILIES:
        other = _refitted(model, fitting, results | {name: {} for name in family.trained})
        tested = table["set"].isin(family.tested).to_numpy()
        p_values = _p_values(other.calibration_, other.score_.scores(rows))
        table.loc[tested, design.FAMILY_UNSEEN] = p_values[tested]

    self_test = pd.DataFrame.from_dict(detector.self_test(), "index", columns=["flagged", "n"])
    return {
        "images": predictions(model, sources),
        "attacks": protocol.attempts(attacked, sources.images),
        "p-values": table,
        "self-test": self_test.reset_index(names="attack"),
        "seconds": store.call(_seconds, detector, sources.images[:TIMED]),
    }


def _p_values(calibration: Floats, scores: Floats) -> Floats:
    return protocol.short(conformal.p_values(calibration, scores))


def _seconds(detector: CalibratedDetector, images: np.ndarray) -> pd.DataFrame:
    """Time the classifier and the detector in turn, in processor seconds for an image."""

    def timed(work: Callable[[np.ndarray], object]) -> float:
        start = time.process_time()
        work(images)
        return (time.process_time() - start) / len(images)

    classify = partial(predict, detector.model)
    return pd.DataFrame(
        {"classifier": timed(classify), "detector": timed(detector.examine)} for _ in range(TIMINGS)
    )


class _Pixels(Features):
    """This takes the place of the features, so that a plan's steps give the images themselves."""

    def predictions_and_rows(self, images: np.ndarray) -> tuple[np.ndarray, Arrays]:
        return predict(self.model, images), {"images": images}

    def rows(self, images: np.ndarray) -> Arrays:
        return {"images": images}


def _rivals(model: nn.Module, fitting: Images, sets: Sets, store: Store) -> pd.DataFrame:
    """Record each rival's p-values, calibrated both as ours is and on the clean images alone."""
    held_out, training = (fitting[rows] for rows in divide(np.arange(len(fitting)), 0))
    plan = Plan(_Pixels(model, np.empty(0)), HARMLESS, 0)

    def made(steps: Mapping[str, Step]) -> Sets:
        return {name: found["images"] for name, found in _computed(steps, store).items() if found}

    negatives = protocol.stacked(made(plan.negatives(training.images)))
    answers = predict(model, training.images)
    positives = protocol.stacked(made(plan.attacks(training.images, answers)))
    calibration = made(plan.calibration(held_out.images))
    images = np.concatenate([negatives, positives])
    is_attacked = np.arange(len(images)) >= len(negatives)

    score = partial(_rival_scores, model, images, is_attacked, calibration | sets)
    table = protocol.listed(sets, "set")
    for name, scores in zip(design.RIVALS, store.map(score, design.RIVALS, "rivals"), strict=True):
        tested = np.concatenate([scores[key] for key in sets])
        envelope = conformal.upper_envelope([scores[key] for key in calibration])
        table[name] = _p_values(envelope, tested)
        table[name + design.CLEAN_ONLY] = _p_values(scores["calibration"], tested)
    return table


def _rival_scores(
    model: nn.Module, images: np.ndarray, is_attacked: np.ndarray, sets: Sets, name: str
) -> dict[str, Floats]:
    """Train one rival on the ``images``, and score each of the ``sets``."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        score = LEARNERS[name](model, images, is_attacked)
    return {key: score(part) for key, part in sets.items()}


def _squeezing(model: nn.Module, images: np.ndarray, is_attacked: np.ndarray) -> Score:
    return partial(feature_squeezing, model)


def _on_activations(model: nn.Module, images: np.ndarray, is_attacked: np.ndarray) -> Score:
    """Train a network as wide as ours on the classifier's last hidden layer."""
    width = embed(model, images[:1]).shape[1]
    head = nn.Sequential(nn.Linear(width, HIDDEN_UNITS), nn.ReLU(), nn.Linear(HIDDEN_UNITS, 2))
    body = _wrapped(nn.Sequential(_Embedding(model)), images.shape[1:], trained=False)
    detector = _art().defences.detector.evasion.BinaryActivationDetector(
        body, _wrapped(head, (width,)), layer=0
    )
    return _trained(detector, images, is_attacked)


def _on_inputs(model: nn.Module, images: np.ndarray, is_attacked: np.ndarray) -> Score:
    """Train a small CNN on the pixels."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((images.shape[1], 16), (16, 32), (32, 32)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride=2), nn.BatchNorm2d(outputs), nn.ReLU()]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 2))
    wrapped = _wrapped(network, images.shape[1:])
    detector = _art().defences.detector.evasion.BinaryInputDetector(wrapped)
    return _trained(detector, images, is_attacked)


def _trained(detector: Any, images: np.ndarray, is_attacked: np.ndarray) -> Score:
    one_hot = np.eye(2)[is_attacked.astype(int)]
    detector.fit(images / np.float32(255), one_hot, batch_size=BATCH, nb_epochs=EPOCHS)

    def log_odds(batch: np.ndarray) -> Floats:
        report, _ = detector.detect(batch / np.float32(255), batch_size=BATCH)
        harmless, attacked = report["predictions"].T
        return attacked - harmless

    return log_odds


def _wrapped(network: nn.Module, shape: tuple[int, ...], trained: bool = True) -> Any:
    optimiser = torch.optim.Adam(network.parameters(), RATE) if trained else None
    device = "gpu" if any(weight.is_cuda for weight in network.parameters()) else "cpu"
    return _art().estimators.classification.PyTorchClassifier(
        network, nn.CrossEntropyLoss(), shape, 2, optimiser, device_type=device
    )


def _art() -> Any:
    try:
        import art.defences.detector.evasion
    except ImportError:
        raise ValueError("this recipe needs ART: install advgeom[test]") from None
    return art


class _Embedding(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    @torch.no_grad()
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        with last_linear_call(self.model) as calls:
            self.model(x)
        ((_, embeddings),) = calls
        return embeddings.flatten(1)


LEARNERS = {
    "Feature Squeezing": _squeezing,
    "ART, activations": _on_activations,
    "ART, inputs": _on_inputs,
}
