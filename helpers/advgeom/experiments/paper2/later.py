"""The experiments that the later version adds: its Tables 17 to 19 and 30, and its Figure 10."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from torch import nn

from advgeom._checks import Floats
from advgeom.data import Images
from advgeom.experiments import registry
from advgeom.experiments.paper2 import attacks, scoring, tables
from advgeom.experiments.paper2.detectors import SVM
from advgeom.experiments.paper2.geometry import K, geometry, shared
from advgeom.experiments.paper2.later_design import (
    KNOWN_SHARES,
    LEVELS,
    MIX,
    MIXED,
    NOISES,
    PENALTIES,
    SEEDS,
    SIZED,
    SWEPT_K,
    key_attack,
    noise,
)
from advgeom.experiments.paper2.protocol import Detector
from advgeom.experiments.paper2.readings import Readings, unlabelled
from advgeom.experiments.paper2.recipes import predictions, prepare, provenance
from advgeom.experiments.paper2.suite import Attack
from advgeom.experiments.paper2.tables import Sets, Tables, Trial
from advgeom.experiments.records import Record
from advgeom.store import Store
from advgeom.theory.primes import make_key
from advgeom.vision import Attacked
from advgeom.vision.attacks.corruptions import corrupt
from advgeom.vision.cross_space.options import Pixels, Reading

QUANTIZERS = {
    "no quantizer": Pixels("none"),
    **{f"{levels}, key {seed}": Pixels(levels, key=seed) for levels in LEVELS for seed in SEEDS},
    **{f"primes, k = {k}": Pixels(k=k) for k in (1, 2, *SWEPT_K)},
    **{f"{levels}, k = 2": Pixels(levels, k=2) for levels in ("uniform", "logarithmic")},
}
SIZES = {
    **{f"k_local = {n}": Reading(n_local=n) for n in (8, 10, 12, 15)},
    **{f"k_global = {n}": Reading(n_global=n) for n in (3, 5, 7, 10)},
    **{f"k_global = {n}, k-means": Reading(n_global=n, centres="k-means") for n in (3, 5, 7)},
}
TRAINING_NOISE = noise(3)


def later(data_set: str, scale: str, device: str, store: Store) -> Record:
    """The quantizers, the neighbourhoods' sizes, benign noise, a leaked key, and the theory."""
    sizes, data, classifier, suite = prepare(data_set, scale, device, store)
    model, sources = classifier.model, data.sources
    known = model, data.references, scoring.reference_embeddings(classifier, data.references, store)
    stride = sizes.reading_stride

    def run(chosen: Mapping[str, Attack]) -> dict[str, Attacked]:
        return attacks.run(chosen, model, sources, store, sizes.costly_sources)

    table_1 = run(attacks.among(suite, registry.TABLE_1))
    own = {name: done for name, done in table_1.items() if name in (SIZED, "FA", "GB")}
    own[MIX] = _mixed(list(run(attacks.among(suite, MIXED)).values()))
    own |= run(dict(list(_with_a_leaked_key(sources).items())[::stride]))
    noisy = run({noise(n): partial(corrupt, change=partial(_noisy, s)) for n, s in NOISES.items()})
    sets = tables.versions(sources.images, own | noisy)

    trials = tables.own_trials(own | noisy)
    trials += [Trial(name, (MIX,)) for name in (*noisy, "GB")]
    trials += [Trial(name, ("FA",)) for name in noisy if "FA" in own]
    sized = SIZED if SIZED in own else MIX
    quantizers = store.call(_quantizers, *known, _only(sets, MIX), stride)
    in_noise = {"clean": sets[TRAINING_NOISE], MIX: sets[MIX]}
    controls = [
        quantizers.pop("scores"),
        store.call(_scores, *known, _only(sets, sized), dict(list(SIZES.items())[::stride])),
        store.call(_scores, *known, in_noise, {"trained to pass noise": Reading()}),
    ]
    measured = store.call(geometry, *known, tables.versions(sources.images, table_1))
    successes = tables.attempts(table_1, sources.images).drop(columns="l2")
    found = {
        "images": predictions(model, sources),
        "attacks": tables.attempts(own | noisy, sources.images),
        "scores": store.call(_scores, *known, sets, {"Algorithm 1": Reading()}, trials),
        "controls": tables.side_by_side(controls),
        "geometry": measured.merge(successes),
    }
    return Record(found | quantizers, provenance(data, classifier))


def _only(sets: Sets, attack: str) -> Sets:
    return {"clean": sets["clean"], attack: sets[attack]}


def _mixed(parts: list[Attacked]) -> Attacked:
    """The sources take the attacks in turn."""
    sources = np.arange(len(parts[0].images))
    turns = sources % len(parts)
    images = np.stack([part.images for part in parts])
    success = np.stack([part.success for part in parts])
    return Attacked(images[turns, sources], success[turns, sources])


def _noisy(deviation: float, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return x + rng.normal(scale=deviation, size=x.shape)


def _with_a_leaked_key(sources: Images) -> dict[str, Attack]:
    """C_cross, by attackers who know more and more of the detector's key."""
    key = make_key(sources.images.shape[1:], Pixels().key)
    order_of_leaking = 100 * np.random.default_rng(1).random(key.shape)
    return {
        key_attack(penalty, share): registry.ATTACKS[f"C_cross {penalty}"].bind(
            known_bits=np.where(order_of_leaking < share, key, np.nan)
        )
        for penalty in PENALTIES
        for share in KNOWN_SHARES
    }


def _scores(
    model: nn.Module,
    references: Images,
    embeddings: Floats,
    sets: Sets,
    variants: Mapping[str, Reading],
    trials: list[Trial] | None = None,
) -> pd.DataFrame:
    """The scores of some variants. By default each attack meets its own detector."""
    readings = Readings(model, references, embeddings, unlabelled(tables.stacked(sets)))
    detectors = ((name, Detector(readings.features(r), SVM)) for name, r in variants.items())
    return tables.scores(detectors, sets, trials or tables.own_trials(sets))


def _quantizers(
    model: nn.Module, references: Images, embeddings: Floats, sets: Sets, stride: int
) -> Tables:
    """Each quantizer's scores, how many of raw pixels' neighbours it keeps, and a key's effect."""
    readings = Readings(model, references, embeddings, unlabelled(tables.stacked(sets)))
    trials = tables.own_trials(sets)
    scores = tables.trial_rows(sets, trials)
    neighbours = tables.listed(sets, "attack")
    raw = readings.neighbours(Pixels("none"), K).indices
    for name, pixels in list(QUANTIZERS.items())[::stride]:
        detector = Detector(readings.features(Reading(pixels)), SVM)
        scores[name] = tables.trial_scores(detector, sets, trials)
        neighbours[name] = shared(raw, readings.neighbours(pixels, K).indices)

    both = Pixels(), Pixels(key=SEEDS[0])
    ours, another = (readings.features(Reading(pixels)) for pixels in both)
    keys = tables.listed(sets, "attack")
    keys["shared"] = shared(*(readings.neighbours(pixels, K).indices for pixels in both))
    keys["change"] = tables.short(abs(ours - another).max(axis=1))
    return {"scores": scores, "neighbours": neighbours, "keys": keys}
