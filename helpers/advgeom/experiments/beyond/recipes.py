"""The measurements of our detector on one data set."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd
from torch import nn

from advgeom.data import Images
from advgeom.data.images import jpeg
from advgeom.experiments import registry
from advgeom.experiments.beyond import evasion, features, shifts
from advgeom.experiments.beyond.analysis import ATTACKS, OURS
from advgeom.experiments.beyond.variants import Sample, Variant, all_variants, deployed, per_attack
from advgeom.experiments.paper2 import attacks, scoring, tables
from advgeom.experiments.paper2.data import Splits
from advgeom.experiments.paper2.recipes import predictions, prepare, provenance
from advgeom.experiments.paper2.sizes import Sizes
from advgeom.experiments.paper2.suite import Attack
from advgeom.experiments.paper2.tables import Sets, Tables
from advgeom.experiments.records import Record
from advgeom.store import Store
from advgeom.tools.detect.calibrated import CalibratedDetector
from advgeom.vision import Attacked

CHEAP = ("PGD8", "FG4", "FA", "GB", "PF", "SR")
JPEG_QUALITY = 75  # Pillow's default


def calibrated(
    data_set: str, scale: str, device: str, store: Store, compression: bool = False
) -> Record:
    """Accuracy, false alarms, ablations and evasion. ``compression`` adds the test of JPEG.

    The detector and the attacker's copy are fitted on test images that have no other use.
    """
    sizes, data, classifier, suite = prepare(data_set, scale, device, store)
    model = classifier.model

    tested = attacks.among(suite, ATTACKS)
    attacked = attacks.run(tested, model, data.sources, store, sizes.costly_sources)
    validated = attacks.among(tested, registry.VALIDATED_ATTACKS)
    tried = attacks.run(validated, model, data.validation, store, sizes.costly_sources)

    learned = features.training_images(model, data.unused[: sizes.fitting], 0, store)
    own = store.call(features.own_training, model, learned)
    rivals = store.call(
        features.rivals, classifier, data.references, tables.stacked(learned), store
    )
    training = features.extended(own, learned, rivals)
    variants = all_variants(list(own["clean"]))

    def sample(sets: Sets) -> Sample:
        images = tables.stacked(sets)
        groups = store.call(features.own, model, learned["clean"], images)
        groups |= store.call(features.rivals, classifier, data.references, images, store)
        return Sample(sets, groups)

    validation = sample(tables.versions(data.validation.images, tried))
    test = sample(tables.versions(data.sources.images, attacked))
    p_validation, p_test = store.call(deployed, variants, training, [validation, test])

    found = _judged(model, data.validation, tried, variants, validation, store)
    found = _prefixed("validation", found | {"deployed": p_validation})
    found |= _judged(model, data.sources, attacked, variants, test, store) | {"deployed": p_test}

    offered = scoring.inputs(tables.stacked(test.sets), classifier, data, suite, sizes, store)
    others = {"Algorithm 1": registry.ALGORITHM_1["Algorithm 1"]} | registry.DETECTORS
    scores = scoring.scores(others, offered, test.sets, tables.own_trials(test.sets), store)
    found["scores"] = found["scores"].join(scores[list(others)])

    shifted = sample(shifts.shifted(data.calibration.images))
    found["shifts"] = store.call(shifts.verdicts, model, variants, training, shifted)
    found["evasion"] = _evasion(model, data, suite["PGD8"], sizes, store)
    if compression and sizes.photograph_sources:
        untouched = data.unused[2 * sizes.fitting :]
        found |= _compression(model, untouched, attacks.among(suite, CHEAP), sizes, store)
    return Record(found, provenance(data, classifier))


def _judged(
    model: nn.Module,
    sources: Images,
    attacked: Mapping[str, Attacked],
    variants: Mapping[str, Variant],
    sample: Sample,
    store: Store,
) -> Tables:
    """The sources, the attacks on them, and each variant's scores by the paper's protocol."""
    return {
        "images": predictions(model, sources),
        "attacks": tables.attempts(attacked, sources.images),
        "scores": store.call(per_attack, variants, sample),
    }


def _prefixed(prefix: str, found: Tables) -> Tables:
    return {f"{prefix} {name}": table for name, table in found.items()}


def _detector(model: nn.Module, data: Images, seed: int, store: Store) -> CalibratedDetector:
    learned = features.training_images(model, data, seed, store)
    return features.fitted(model, data, seed, store.call(features.own_training, model, learned))


def _evasion(
    model: nn.Module, data: Splits, pgd: Attack, sizes: Sizes, store: Store
) -> pd.DataFrame:
    """PGD, then the attacks that know each detector. Algorithm 1 is trained on PGD."""
    sources = data.sources[: sizes.evasion_sources]
    held = data.validation
    plain, on_held = attacks.run_tasks(model, [(sources, pgd), (held, pgd)], store)
    attempts = evasion.Attempts(sources, plain, held.images, sizes.evasion_steps)

    real = _detector(model, data.unused[: sizes.fitting], 0, store)
    copy = _detector(model, data.unused[sizes.fitting : 2 * sizes.fitting], 1, store)
    ours = store.call(evasion.against_ours, real, copy, attempts)
    theirs = store.call(
        evasion.against_algorithm_1,
        model,
        data.references,
        tables.versions(held.images, {"PGD8": on_held}),
        data.calibration.images,
        attempts,
    )
    both = pd.concat({OURS: ours, "Algorithm 1": theirs}, names=["detector"])
    return both.reset_index("detector").reset_index(drop=True)


def _compression(
    model: nn.Module, originals: Images, suite: Mapping[str, Attack], sizes: Sizes, store: Store
) -> Tables:
    """The same images as they are, and saved as JPEG before anything else happens to them."""
    originals = originals[: sizes.photograph_sources + sizes.photograph_fitting]
    compressed = replace(originals, images=jpeg(originals.images, JPEG_QUALITY))
    found: Tables = {}
    for name, data in {"lossless": originals, "JPEG": compressed}.items():
        sources = data[: sizes.photograph_sources]
        attacked = attacks.run(suite, model, sources, store)

        learned = features.training_images(model, data[sizes.photograph_sources :], 0, store)
        training = store.call(features.own_training, model, learned)
        variants = {OURS: Variant(list(training["clean"]))}
        sets = tables.versions(sources.images, attacked)
        groups = store.call(features.own, model, learned["clean"], tables.stacked(sets))
        sample = Sample(sets, groups)

        judged = _judged(model, sources, attacked, variants, sample, store)
        (judged["deployed"],) = store.call(deployed, variants, training, [sample])
        found |= _prefixed(name, judged)
    return found
