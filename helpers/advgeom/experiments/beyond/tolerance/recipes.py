"""The tolerant detector beside its rivals on photographs, and beside that for a fixed source."""

import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import nn

from advgeom._checks import Arrays, Floats
from advgeom.data import Images, changes, fashion_sample
from advgeom.defaults import HARMLESS
from advgeom.experiments import registry
from advgeom.experiments.beyond.tolerance import design, photos, rivals
from advgeom.experiments.paper2 import attacks, tables
from advgeom.experiments.paper2.recipes import predictions, prepare, provenance
from advgeom.experiments.paper2.tables import Sets, Tables
from advgeom.experiments.records import Record
from advgeom.store import Store, model_fingerprint
from advgeom.theory import conformal
from advgeom.tools.detect.calibrated import CalibratedDetector
from advgeom.tools.detect.calibrated.detector import divide
from advgeom.tools.detect.calibrated.features import FeatureExtractor, joined
from advgeom.tools.detect.calibrated.stages import Compute, Plan
from advgeom.vision import Attacked, predict, small_cnn
from advgeom.vision.evasion import orthogonal_pgd

AIM = 0.9  # the quantile of the calibration scores that the adaptive attack must get below
TIMED = 40  # images
TIMINGS = 5


class PhotoSizes(NamedTuple):
    """How many photographs each use gets. The first 200 are those on which settings were chosen."""

    fitting: int
    sources: int
    costly_sources: int
    """Those that Carlini-Wagner and the adaptive attack are given."""
    evasion_steps: int


PHOTO_SIZES = {"quick": PhotoSizes(200, 20, 4, 3), "paper": PhotoSizes(400, 200, 30, 20)}


def on_photos(scale: str, device: str, store: Store) -> Record:
    """Against Feature Squeezing and ART. The quick scale takes the small CNN and its images."""
    sizes = PHOTO_SIZES[scale]
    model: nn.Module
    if scale == "quick":
        model, data, name = small_cnn().to(device), fashion_sample("test"), "a small CNN"
    else:
        model = hub = photos.classifier(device)
        data, name = photos.load(hub), photos.PHOTO_RESNET
    fitting, sources = data[: sizes.fitting], data[sizes.fitting :][: sizes.sources]
    few = sources[: sizes.costly_sources]

    suite = photos.suite(fitting)
    if scale == "quick":
        suite = attacks.among(suite, ("DDN", "PGD8", "FG8"))
    tasks = [(few if name == "CW" else sources, attack) for name, attack in suite.items()]
    attacked = dict(zip(suite, attacks.run_tasks(model, tasks, store), strict=True))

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
    """Against the detector for a fixed source, on Table 1's attacks, ``without`` some."""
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
    beside = tables.listed(sets, "set").assign(**{design.FIXED: tables.short(p_values)})
    found["p-values"] = found["p-values"].merge(beside, how="left")
    return Record(found, provenance(data, classifier) | {"fitted on": len(fitting)})


def _sets(sources: Images, attacked: Mapping[str, Attacked]) -> Sets:
    """The sources as they are, under each attack, and under each change."""
    rng = np.random.default_rng(0)
    changed = {text: changes.parse(text)(sources.images, rng) for text in design.CHANGES}
    return tables.versions(sources.images, attacked) | changed


def _fitted(
    model: nn.Module, data: Images, harmless: Collection[str], store: Store
) -> tuple[CalibratedDetector, dict[str, Arrays]]:
    """The detector as it ships, and the result of each step of its fit."""
    results: dict[str, Arrays] = {}

    def run(steps: Mapping[str, Compute]) -> dict[str, Arrays]:
        results.update(_computed(steps, store))
        return results

    detector = CalibratedDetector(model, harmless=harmless)
    return detector.fit(data.images, data.labels, run=run), results


def _refitted(model: nn.Module, data: Images, results: Mapping[str, Arrays]) -> CalibratedDetector:
    return CalibratedDetector(model).fit(data.images, data.labels, run=lambda _: results)


def _computed(steps: Mapping[str, Compute], store: Store) -> dict[str, Arrays]:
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
    """Its p-values, also with each family unseen. An attack that knows it is tried on a ``few``."""
    detector, results = _fitted(model, fitting, HARMLESS, store)
    enough = np.quantile(detector.calibration_, AIM)
    adaptive = partial(
        orthogonal_pgd, suspicion=detector.differentiable, enough=enough, steps=evasion_steps
    )
    (aware,) = attacks.run_tasks(model, [(few, adaptive)], store)
    attacked = {**attacked, design.ADAPTIVE: aware}

    sets = _sets(sources, attacked)
    read = store.map(detector.features_.predictions_and_rows, list(sets.values()), "features")
    rows = np.concatenate([joined(groups) for _, groups in read])
    table = tables.listed(sets, "set")
    table["prediction"] = np.concatenate([classes for classes, _ in read])
    table[design.TOLERANT] = _p_values(detector.calibration_, detector.score_.scores(rows))
    table[design.UNLIKE] = tables.short(detector.novelty_.p_values(rows))

    for family in design.FAMILIES:
        other = _refitted(model, fitting, results | {name: {} for name in family.trained})
        tested = table["set"].isin(family.tested).to_numpy()
        p_values = _p_values(other.calibration_, other.score_.scores(rows))
        table.loc[tested, design.FAMILY_UNSEEN] = p_values[tested]

    self_test = pd.DataFrame.from_dict(detector.self_test(), "index", columns=["flagged", "n"])
    return {
        "images": predictions(model, sources),
        "attacks": tables.attempts(attacked, sources.images),
        "p-values": table,
        "self-test": self_test.reset_index(names="attack"),
        "seconds": store.call(_seconds, detector, sources.images[:TIMED]),
    }


def _p_values(calibration: Floats, scores: Floats) -> Floats:
    return tables.short(conformal.p_values(calibration, scores))


def _seconds(detector: CalibratedDetector, images: np.ndarray) -> pd.DataFrame:
    """The processor time for an image, of the classifier and of the detector, taken in turn."""

    def timed(work: Callable[[np.ndarray], object]) -> float:
        start = time.process_time()
        work(images)
        return (time.process_time() - start) / len(images)

    classify = partial(predict, detector.model)
    return pd.DataFrame(
        {"classifier": timed(classify), "detector": timed(detector.examine)} for _ in range(TIMINGS)
    )


class _Pixels(FeatureExtractor):
    """Takes the place of the features, so that a plan's steps give the images themselves."""

    def predictions_and_rows(self, images: np.ndarray) -> tuple[np.ndarray, Arrays]:
        return predict(self.model, images), {"images": images}

    def rows(self, images: np.ndarray) -> Arrays:
        return {"images": images}


def _rivals(model: nn.Module, fitting: Images, sets: Sets, store: Store) -> pd.DataFrame:
    """Each rival's p-values: calibrated as ours is, and on the clean images alone."""
    held_out, training = (fitting[rows] for rows in divide(len(fitting), 0))
    plan = Plan(_Pixels(model, np.empty(0)), HARMLESS, 0)

    def made(steps: Mapping[str, Compute]) -> Sets:
        return {name: found["images"] for name, found in _computed(steps, store).items() if found}

    negatives = tables.stacked(made(plan.negatives(training.images)))
    answers = predict(model, training.images)
    positives = tables.stacked(made(plan.attacks(training.images, answers)))
    calibration = made(plan.calibration(held_out.images))
    images = np.concatenate([negatives, positives])
    is_attacked = np.arange(len(images)) >= len(negatives)

    score = partial(rivals.scores, model, images, is_attacked, calibration | sets)
    table = tables.listed(sets, "set")
    for name, scores in zip(design.RIVALS, store.map(score, design.RIVALS, "rivals"), strict=True):
        tested = np.concatenate([scores[key] for key in sets])
        envelope = conformal.upper_envelope([scores[key] for key in calibration])
        table[name] = _p_values(envelope, tested)
        table[name + design.CLEAN_ONLY] = _p_values(scores["calibration"], tested)
    return table
