"""The recipes that measure section 6.2, 6.3 and appendices L and M, and the later version's."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from torch import nn

from advgeom.data import Images
from advgeom.experiments import registry
from advgeom.experiments.paper2 import attacks, detectors, later, protocol, variants
from advgeom.experiments.paper2.attacks import Attack
from advgeom.experiments.paper2.later import MIX, SIZED
from advgeom.experiments.paper2.protocol import Tables, Trial
from advgeom.experiments.paper2.readings import Pixels, Reading
from advgeom.experiments.paper2.stages import (
    Classifier,
    Splits,
    fourier_net,
    predictions,
    prepare,
    provenance,
)
from advgeom.experiments.paper2.variants import VARIANTS, Bench, section
from advgeom.experiments.records import Record
from advgeom.store import Store
from advgeom.theory.primes import make_key
from advgeom.theory.separation import gw_envelope, gw_gap
from advgeom.vision import Attacked, predict
from advgeom.vision.attacks.corruptions import corrupt

KNOWN = ("FG4", "PGD8")  # Table 9's detectors learn from these
UNSEEN = ("CW", "SQ8", "SA", "PT1/2")  # and are tested on these
ADAPTIVE = "C_"  # how the names of appendix J's attacks begin
VALIDATED = ("PGD8", "FG4", "GB")  # the grids of Tables 7 and 8 are searched on these
CONTROLLED = ("AA4", "CW", "PT1/2", "PGD8", "FG4", "FA", "GB", "noise")  # the ablations meet these
K = Reading.n_local


def detection(data_set: str, scale: str, device: str, store: Store) -> Record:
    """Record every detector's score for every source image, clean and under each attack."""
    sizes, data, classifier, suite = prepare(data_set, scale, device, store)
    extended = registry.DATA_SETS[data_set].extended
    sources = data.sources
    models = {"main": classifier.model}

    attacked = attacks.run(suite, classifier.model, sources, store, sizes.costly_sources)
    trials = _trials(suite, extended)
    if extended:  # do the detectors notice attacks that were made on another model?
        models["FNet"] = fourier_net(data.train, sizes.epochs, device, store)
        some = attacks.among(suite, UNSEEN + KNOWN)
        transferred = attacks.run(some, models["FNet"], sources, store, sizes.costly_sources)
        attacked |= {f"FNet {name}": done for name, done in transferred.items()}
        trials += [Trial(f"FNet {name}", (name,)) for name in transferred]

    compared = registry.taking_part(registry.DETECTORS, scale)
    found = detectors.measure(compared, attacked, trials, classifier, data, suite, sizes, store)
    found["classifiers"] = store.call(_accuracies, models, data.test)
    if extended:
        validated = attacks.among(suite, VALIDATED)
        tried = attacks.run(validated, classifier.model, data.validation, store)
        validation = _bench(classifier, data, data.validation, tried, store)
        found["grids"] = store.call(variants.grids, validation, sizes.grid_stride)
        rows = {
            **VARIANTS["scorers"],
            "best of the grids": variants.best_of_the_grids(found["grids"]),
            **section("readings", sizes.reading_stride),
            **VARIANTS["slips"],
        }
        controlled = {name: done for name, done in attacked.items() if name in CONTROLLED}
        bench = _bench(classifier, data, sources, controlled, store)
        found["controls"] = store.call(variants.scores, bench, rows)
    return Record(found, provenance(data, classifier))


def _trials(names: Collection[str], with_unseen: bool) -> list[Trial]:
    """List the trials: each attack meets its own detector, and an adaptive one also PGD's."""
    trials = protocol.own_trials(names)
    trials += [Trial(name, ("PGD8",)) for name in names if name.startswith(ADAPTIVE)]
    if with_unseen:
        trials += [Trial(name, KNOWN) for name in UNSEEN if name in names]
    return trials


def _accuracies(models: Mapping[str, nn.Module], test: Images) -> pd.DataFrame:
    rows = []
    for name, model in models.items():
        correct = np.sum(predict(model, test.images) == test.labels)
        rows.append({"model": name, "n": len(test), "correct": correct})
    return pd.DataFrame(rows)


def _bench(
    classifier: Classifier,
    data: Splits,
    sources: Images,
    attacked: Mapping[str, Attacked],
    store: Store,
) -> Bench:
    embeddings = detectors.reference_embeddings(classifier, data.references, store)
    sets = protocol.versions(sources.images, attacked)
    success = {name: done.success for name, done in attacked.items()}
    return Bench(classifier.model, data.references, embeddings, sources, sets, success)


def search(data_set: str, scale: str, device: str, store: Store) -> Record:
    """Search for Table 1's accuracy, among more readings, their best combination, and leaks.

    The combination is chosen on the validation images, and then scored once.
    """
    sizes, data, classifier, suite = prepare(data_set, scale, device, store)
    model, sources = classifier.model, data.sources

    # AutoAttack is costly, and most of its successes are Auto-PGD's.
    validated = attacks.among(suite, [name for name in registry.TABLE_1 if name != "AA4"])
    tried = attacks.run(validated, model, data.validation, store, sizes.costly_sources)
    validation = _bench(classifier, data, data.validation, tried, store)
    combinations = store.call(variants.combinations, validation, sizes.reading_stride)
    best = variants.combined(variants.winner(combinations))

    main = VARIANTS["main"]
    fair = {name: main[name] for name in ("Algorithm 1", "global only")}
    for name, variant in section("k-means", sizes.reading_stride).items():
        fair[name] = variant
        fair[f"{name}, global only"] = variant._replace(columns="global")
    fair |= VARIANTS["residuals"] | {"best combination": best}
    controls = {"true label": main["true label (an oracle)"]}
    for name in ("Algorithm 1", "best combination", "true label"):
        variant = (fair | controls)[name]
        controls[f"{name}, trained on successes"] = variant._replace(learns_from="successes")
    controls |= VARIANTS["leaks"]

    tested = attacks.among(suite, [*registry.TABLE_1, "noise"])
    attacked = attacks.run(tested, model, sources, store, sizes.costly_sources)
    bench = _bench(classifier, data, sources, attacked, store)
    found = {
        "images": predictions(model, sources),
        "attacks": protocol.attempts(attacked, sources.images),
        "combinations": combinations,
        "scores": store.call(variants.scores, bench, fair),
        "controls": store.call(variants.scores, bench, controls),
    }
    return Record(found, provenance(data, classifier))


def later_version(data_set: str, scale: str, device: str, store: Store) -> Record:
    """Record the later version's Tables 17 to 19 and 30, its Figure 10, and its theorems' terms."""
    sizes, data, classifier, suite = prepare(data_set, scale, device, store)
    model, sources = classifier.model, data.sources
    stride = sizes.reading_stride

    def run(chosen: Mapping[str, Attack]) -> dict[str, Attacked]:
        return attacks.run(chosen, model, sources, store, sizes.costly_sources)

    table_1 = run(attacks.among(suite, registry.TABLE_1))
    own = {name: done for name, done in table_1.items() if name in (SIZED, "FA", "GB")}
    own[MIX] = _mixed(list(run(attacks.among(suite, later.MIXED)).values()))
    own |= run(dict(list(_with_a_leaked_key(sources).items())[::stride]))
    noisy = run(_gaussian_noises())
    bench = _bench(classifier, data, sources, own | noisy, store)

    def only(*names: str) -> Bench:
        return replace(bench, sets={name: bench.sets[name] for name in ("clean", *names)})

    trials = protocol.own_trials(own | noisy)
    trials += [Trial(name, (MIX,)) for name in (*noisy, "GB")]
    trials += [Trial(name, ("FA",)) for name in noisy if "FA" in own]
    mixed = only(MIX)
    controls = [
        store.call(variants.scores, mixed, section("quantizers", stride)),
        store.call(
            variants.scores, only(SIZED) if SIZED in own else mixed, section("sizes", stride)
        ),
        store.call(variants.scores, only(MIX, later.noise(3)), VARIANTS["noise"]),
    ]
    measured = store.call(geometry, _bench(classifier, data, sources, table_1, store))
    successes = protocol.attempts(table_1, sources.images).drop(columns="l2")
    found = {
        "images": predictions(model, sources),
        "attacks": protocol.attempts(own | noisy, sources.images),
        "scores": store.call(variants.scores, bench, {"Algorithm 1": variants.Variant()}, trials),
        "controls": protocol.side_by_side(controls),
        "geometry": measured.merge(successes),
    }
    found |= store.call(_quantizer_effects, mixed, stride)
    return Record(found, provenance(data, classifier))


def _mixed(parts: list[Attacked]) -> Attacked:
    """Mix several attacks, which the sources take in turn."""
    sources = np.arange(len(parts[0].images))
    turns = sources % len(parts)
    images = np.stack([part.images for part in parts])
    success = np.stack([part.success for part in parts])
    return Attacked(images[turns, sources], success[turns, sources])


def _gaussian_noises() -> dict[str, Attack]:
    return {
        later.noise(severity): partial(corrupt, change=partial(_noisy, deviation))
        for severity, deviation in later.NOISES.items()
    }


def _noisy(deviation: float, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return x + rng.normal(scale=deviation, size=x.shape)


def _with_a_leaked_key(sources: Images) -> dict[str, Attack]:
    """Return C_cross for attackers who know more and more of the detector's key."""
    key = make_key(sources.images.shape[1:], Pixels().key)
    order_of_leaking = 100 * np.random.default_rng(1).random(key.shape)
    return {
        later.key_attack(penalty, share): attacks.prepared(
            f"C_cross {penalty}", known_bits=np.where(order_of_leaking < share, key, np.nan)
        )
        for penalty in later.PENALTIES
        for share in later.KNOWN_SHARES
    }


def _quantizer_effects(bench: Bench, stride: int) -> Tables:
    """Count the raw pixels' neighbours that each quantizer keeps, and measure a key's effect."""

    def nearest(pixels: Pixels) -> np.ndarray:
        return bench.readings.neighbours(pixels, K).indices

    neighbours = protocol.listed(bench.sets, "attack")
    for name, variant in section("quantizers", stride).items():
        neighbours[name] = shared(nearest(Pixels("none")), nearest(variant.reading.pixels))

    ours, another = Pixels(), Pixels(key=later.SEEDS[0])
    change = bench.table(Reading(ours)) - bench.table(Reading(another))
    keys = protocol.listed(bench.sets, "attack")
    keys["shared"] = shared(nearest(ours), nearest(another))
    keys["change"] = protocol.short(abs(change.to_numpy()).max(axis=1))
    return {"neighbours": neighbours, "keys": keys}


def geometry(bench: Bench) -> pd.DataFrame:
    """Compare each attacked image's neighbours with its source's, in the terms of the theorems.

    ``tau`` is Theorem 3's gap. ``ratio`` is the widest gap γ between either query's neighbours in
    Z, over the other's radius. The later version's hypothesis (17) asks that ``spacing``, from
    the clean query's Kth neighbour to the next, exceed twice the ``move`` in Z.
    """
    readings = bench.readings
    z = readings.query_z
    wider = readings.neighbours(None, K + 1)
    radii = wider.radii[:, :K]
    in_Z = wider.indices[:, :K]
    P = readings.neighbours(Pixels(), K)
    envelopes = list(map(gw_envelope, radii, P.radii))
    gamma = np.diff(radii).max(axis=1)
    radius = radii[:, -1]

    table = protocol.listed(bench.sets, "attack").query("attack != 'clean'")
    attacked = table.index.to_numpy()
    clean = table.image.to_numpy()  # the clean images come first
    pairs = zip(clean, attacked, strict=True)
    ratio = np.maximum(gamma[attacked] / radius[clean], gamma[clean] / radius[attacked])
    table["tau"] = [gw_gap(envelopes[i], envelopes[j]) for i, j in pairs]
    table["ratio"] = protocol.short(ratio)
    table["spacing"] = protocol.short(wider.radii[clean, K] - radius[clean])
    table["move"] = protocol.short(np.linalg.norm(z[attacked] - z[clean], axis=1))
    table["kept in Z"] = shared(in_Z[clean], in_Z[attacked])
    table["kept in P"] = shared(P.indices[clean], P.indices[attacked])
    return table.reset_index(drop=True)


def shared(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Count the neighbours that two arrays have in common, row by row."""
    return np.sum(first[:, :, None] == second[:, None, :], axis=(1, 2))
