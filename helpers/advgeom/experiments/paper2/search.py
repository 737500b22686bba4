"""A search for Table 1's accuracy: more readings, their best combination, and leaks."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from torch import nn

from advgeom._checks import Floats
from advgeom.data import Images
from advgeom.experiments import registry
from advgeom.experiments.paper2 import attacks, combination, leaks, scoring, tables
from advgeom.experiments.paper2.detectors import STANDARDISED_SVM, SVM
from advgeom.experiments.paper2.protocol import Detector
from advgeom.experiments.paper2.readings import Readings, unlabelled
from advgeom.experiments.paper2.recipes import predictions, prepare, provenance
from advgeom.experiments.paper2.tables import Sets
from advgeom.experiments.records import Record
from advgeom.store import Store
from advgeom.vision.cross_space.options import Reading

COMBINATION = "best combination"
ON_SUCCESSES = ", trained on successes"


def search(data_set: str, scale: str, device: str, store: Store) -> Record:
    """Table 1's attacks and harmless noise, under each reading and each faulty test.

    The combination is chosen on the validation images, and then scored once.
    """
    sizes, data, classifier, suite = prepare(data_set, scale, device, store)
    model, references, sources = classifier.model, data.references, data.sources
    embeddings = scoring.reference_embeddings(classifier, references, store)

    validated = attacks.among(suite, registry.VALIDATED_ATTACKS)
    tried = attacks.run(validated, model, data.validation, store, sizes.costly_sources)
    validation = tables.versions(data.validation.images, tried)
    stride = sizes.reading_stride
    combinations = store.call(combination.ascend, model, references, embeddings, validation, stride)
    best = combination.combined(combination.winner(combinations))

    tested = attacks.among(suite, [*registry.TABLE_1, "noise"])
    attacked = attacks.run(tested, model, sources, store, sizes.costly_sources)
    sets = tables.versions(sources.images, attacked)
    success = {name: done.success for name, done in attacked.items()}
    shared = model, references, embeddings, sources, sets
    fair = store.call(_fair, *shared, best, stride)
    controls = [
        store.call(_on_successes, *shared, best, success),
        store.call(_leaking, *shared),
        store.call(_unrounded, *shared),
    ]
    found = {
        "images": predictions(model, sources),
        "attacks": tables.attempts(attacked, sources.images),
        "combinations": combinations,
        "scores": fair,
        "controls": tables.side_by_side(controls),
    }
    return Record(found, provenance(data, classifier))


def _fair(
    model: nn.Module,
    references: Images,
    embeddings: Floats,
    sources: Images,
    sets: Sets,
    best: Reading,
    stride: int,
) -> pd.DataFrame:
    """The readings that a deployed detector could use."""
    readings = Readings(model, references, embeddings, unlabelled(tables.stacked(sets)))

    def detectors() -> Iterator[tuple[str, Detector]]:
        default = readings.table(Reading())
        yield "Algorithm 1", Detector(default.to_numpy(), SVM)
        yield "global only", Detector(default.filter(like="global").to_numpy(), SVM)
        for name in list(combination.K_MEANS)[::stride]:
            table = readings.table(Reading(**combination.K_MEANS[name]))
            yield name, Detector(table.to_numpy(), SVM)
            yield f"{name}, global only", Detector(table.filter(like="global").to_numpy(), SVM)
        with_residuals = readings.features(Reading(residuals=True))
        yield "with statistics of T(x) − x", Detector(with_residuals, STANDARDISED_SVM)
        yield COMBINATION, Detector(readings.features(best), STANDARDISED_SVM)

    return tables.scores(detectors(), sets, tables.own_trials(sets))


def _on_successes(
    model: nn.Module,
    references: Images,
    embeddings: Floats,
    sources: Images,
    sets: Sets,
    best: Reading,
    success: Mapping[str, np.ndarray],
) -> pd.DataFrame:
    """Detectors that learn from the successful attacks alone, and one told the true label."""
    labels = tables.stacked_labels(sets, sources)
    queries = replace(sources, images=tables.stacked(sets), labels=labels)
    readings = Readings(model, references, embeddings, queries)
    oracle = Detector(readings.features(Reading(label="true")), SVM)
    trials = tables.own_trials(sets)
    table = tables.scores([("true label", oracle)], sets, trials)
    for name, detector in {
        "Algorithm 1": Detector(readings.features(Reading()), SVM),
        COMBINATION: Detector(readings.features(best), STANDARDISED_SVM),
        "true label": oracle,
    }.items():
        table[name + ON_SUCCESSES] = tables.trial_scores(detector, sets, trials, success)
    return table


def _leaking(
    model: nn.Module, references: Images, embeddings: Floats, sources: Images, sets: Sets
) -> pd.DataFrame:
    variants = [
        *leaks.sources_among_references(model, references, embeddings, sources, sets),
        *leaks.own_references(model, sources, sets),
    ]
    detectors = [(name, Detector(features, SVM)) for name, features in variants]
    return tables.scores(detectors, sets, tables.own_trials(sets))


def _unrounded(
    model: nn.Module, references: Images, embeddings: Floats, sources: Images, sets: Sets
) -> pd.DataFrame:
    """The residuals are tiny beside the other features, so all are standardised."""
    floats = {name: x for name, x in leaks.unrounded(model, sources).items() if name in sets}
    variants = leaks.without_rounding(model, references, embeddings, floats)
    detectors = [(name, Detector(features, STANDARDISED_SVM)) for name, features in variants]
    return tables.scores(detectors, floats, tables.own_trials(floats))
