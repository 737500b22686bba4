"""Every variant of Algorithm 1 that the book reports, as the rows of one table.

A row of ``VARIANTS`` says how its features are read and how they are scored, and :func:`scores`
runs any rows on a :class:`Bench`. Some rows are leaks, which tell the detector what it should not
know. Nothing shows that the paper's experiments had any of them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import nn

from advgeom._checks import Floats
from advgeom.data import Images
from advgeom.experiments.paper2 import protocol
from advgeom.experiments.paper2.later import LEVELS, SEEDS, SWEPT_K, noise
from advgeom.experiments.paper2.networks import DEVIATION, MEAN
from advgeom.experiments.paper2.protocol import Detector, Scorer, Sets, Trial, supervised
from advgeom.experiments.paper2.readings import Pixels, Reading, Readings
from advgeom.vision import embed
from advgeom.vision.attacks import corruptions
from advgeom.vision.attacks.gradient import ascend, total_loss
from advgeom.vision.inference import as_tensor, batches

SVM = supervised(SVC(kernel="rbf", C=1, gamma="scale"))
STANDARDISED_SVM = supervised(make_pipeline(StandardScaler(), SVC()))
Changes = dict[str, Any]
"""Changes are values for some fields of a ``Reading``."""


@dataclass(frozen=True)
class Bench:
    """A bench holds what a variant is tested on: a model, its references, and attacked images."""

    model: nn.Module
    references: Images
    embeddings: Floats
    """The references as points of Z."""
    sources: Images
    sets: Sets
    success: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each attack, the sources on which it succeeded."""

    @cached_property
    def readings(self) -> Readings:
        """All the variants share these searches around the stacked sets."""
        return Readings(self.model, self.references, self.embeddings, protocol.stacked(self.sets))

    def table(self, reading: Reading) -> pd.DataFrame:
        """Return the features of the stacked sets. Variants with one reading share them."""
        if reading not in self._tables:
            true_labels = protocol.stacked_labels(self.sets, self.sources)
            self._tables[reading] = self.readings.table(reading, true_labels)
        return self._tables[reading]

    @cached_property
    def _tables(self) -> dict[Reading, pd.DataFrame]:
        return {}  # as a cached property, it stays out of the bench's key in the store


class Variant(NamedTuple):
    """A variant differs from Algorithm 1 in some of these fields."""

    reading: Reading = Reading()
    scorer: Scorer = SVM
    columns: str = ""
    """Only the features whose names contain this text are used."""
    change: Callable[[Bench], Bench] | None = None
    """This function alters the test itself, as a leak does."""
    learns_from: Literal["other folds", "successes", "the scored images"] = "other folds"

    def detector(self, table: pd.DataFrame) -> Detector:
        """Make the detector from the table of the reading's features."""
        return Detector(
            table.loc[:, table.columns.str.contains(self.columns)].to_numpy(), self.scorer
        )


def scores(
    bench: Bench, variants: Mapping[str, Variant], trials: list[Trial] | None = None
) -> pd.DataFrame:
    """Return a column of scores for each variant. By default each attack has its own detector."""
    changes = {variant.change for variant in variants.values()}
    benches = {change: change(bench) if change else bench for change in changes}
    columns = []
    for name, variant in variants.items():
        test = benches[variant.change]
        detector = variant.detector(test.table(variant.reading))
        chosen = trials or protocol.own_trials(test.sets)
        column = protocol.trial_rows(test.sets, chosen)
        if variant.learns_from == "the scored images":
            column[name] = _training_scores(detector, test.sets, chosen)
        else:
            success = test.success if variant.learns_from == "successes" else None
            column[name] = protocol.trial_scores(detector, test.sets, chosen, success)
        columns.append(column)
    return protocol.side_by_side(columns)


def _training_scores(detector: Detector, sets: Sets, trials: list[Trial]) -> np.ndarray:
    features = protocol.unstacked(detector.features, sets)
    found = []
    for trial in trials:
        attacked = features[trial.attack]
        clean = features["clean"][: len(attacked)]
        found.append(detector.scorer(clean, [attacked], np.concatenate([clean, attacked])))
    return protocol.short(np.concatenate(found))


# The changes to the test. All but the last are leaks.


def _references_as_clean(bench: Bench) -> Bench:
    """Take the clean images from the references, in place of the attacked images' sources."""
    clean = bench.references.images[: len(bench.sources)]
    return replace(bench, sets=bench.sets | {"clean": clean})


def _attacks_standardised(bench: Bench) -> Bench:
    """Standardise the attacked images as a network would, and leave the clean ones alone."""
    standardised = {
        name: np.rint(255 * ((images / 255 - MEAN) / DEVIATION).clip(0, 1)).astype(np.uint8)
        for name, images in bench.sets.items()
    }
    return replace(bench, sets=standardised | {"clean": bench.sets["clean"]})


def _sources_as_references(bench: Bench) -> Bench:
    """Add the sources to the references, so that each finds itself at distance zero."""
    references, sources = bench.references, bench.sources
    both = replace(
        references,
        images=np.concatenate([references.images, sources.images]),
        labels=np.concatenate([references.labels, sources.labels]),
    )
    embeddings = np.concatenate([bench.embeddings, embed(bench.model, sources.images)])
    return replace(bench, references=both, embeddings=embeddings)


class _OwnReferences(Bench):
    """On this bench, each set's neighbours and centres are found within that set."""

    @classmethod
    def of(cls, bench: Bench) -> Bench:
        return cls(bench.model, bench.references, bench.embeddings, bench.sources, bench.sets)

    @cached_property
    def _by_set(self) -> list[Readings]:
        found = []
        for images in self.sets.values():
            references = replace(self.sources[: len(images)], images=images)
            z = embed(self.model, images)
            found.append(Readings(self.model, references, z, images, z))
        return found

    def table(self, reading: Reading) -> pd.DataFrame:
        return pd.concat([readings.table(reading) for readings in self._by_set])


def unrounded(bench: Bench) -> Bench:
    """Redo FGSM, PGD and the corruptions in floats, without rounding them to 8 bits."""
    model, sources = bench.model, bench.sources
    clean = (sources.images / 255).astype(np.float32)
    sets = {
        "clean": clean,
        "FG4": _climbed(model, sources, 4 / 255, steps=1, rng=None),
        "PGD8": _climbed(model, sources, 8 / 255, steps=20, rng=np.random.default_rng(0)),
    }
    for name, change in CORRUPTIONS.items():
        sets[name] = change(clean, np.random.default_rng(0)).clip(0, 1).astype(np.float32)
    return replace(bench, sets={name: sets[name] for name in sets if name in bench.sets})


CORRUPTIONS = {
    "FA": corruptions.with_fourier_noise,
    "GB": corruptions.blurred,
    "PF": corruptions.with_flipped_pixels,
    "SR": corruptions.rotated,
    "noise": corruptions.with_random_signs,
}


def _climbed(
    model: nn.Module, sources: Images, radius: float, steps: int, rng: np.random.Generator | None
) -> np.ndarray:
    loss = total_loss(model, "cross-entropy")
    found = []
    for rows in batches(sources.images, model):
        x = as_tensor(sources.images[rows], model)
        y = x.new_tensor(sources.labels[rows]).long()
        found.append(ascend(loss, x, y, radius, steps, rng).cpu().numpy())
    return np.concatenate(found)


def _noise_as_clean(bench: Bench) -> Bench:
    """Take the noisy images of the middle severity as the clean ones."""
    sets = dict(bench.sets)
    sets["clean"] = sets.pop(noise(3))
    return replace(bench, sets=sets)


# The table.


def _row(**changes: Any) -> Variant:
    return Variant(Reading(**changes))


def _k_means(clusters: int, nearest: int, centres: str = "k-means") -> Changes:
    return {
        "centres": centres,
        "clusters": clusters,
        "n_global": nearest,
        "global_masses": "softmax",
    }


K_MEANS = {  # the later version's fixed centres, weighted by their distances from the query
    "3 k-means centres": _k_means(3, nearest=3),
    "10 k-means centres": _k_means(10, nearest=10),
    "3 of 10 k-means centres": _k_means(10, nearest=3),
    "3 of 100 k-means centres": _k_means(100, nearest=3),
    "3 of Z's 10 centres": _k_means(10, nearest=3, centres="k-means in Z"),
    "3 of Z's 100 centres": _k_means(100, nearest=3, centres="k-means in Z"),
}
QUANTIZERS = {
    "no quantizer": Pixels("none"),
    **{f"{levels}, key {seed}": Pixels(levels, key=seed) for levels in LEVELS for seed in SEEDS},
    **{f"primes, k = {k}": Pixels(k=k) for k in (1, 2, *SWEPT_K)},
    **{f"{levels}, k = 2": Pixels(levels, k=2) for levels in ("uniform", "logarithmic")},
}
VARIANTS: dict[str, dict[str, Variant]] = {
    # Every data set has these rows, but only the zero-shot test has the oracle.
    "main": {
        "Algorithm 1": Variant(),
        "local only": Variant(columns="local"),
        "global only": Variant(columns="global"),
        "no quantizer": _row(pixels=Pixels("none")),
        "true label (an oracle)": _row(label="true"),
    },
    # The recipe "cifar10" runs the next three sections.
    "scorers": {
        "GW alone": Variant(columns="GW"),
        "entropy alone": Variant(columns="entropy"),
        "standardised": Variant(scorer=STANDARDISED_SVM),
        "boosted trees": Variant(scorer=supervised(HistGradientBoostingClassifier())),
    },
    "readings": {
        "k-means centres": _row(centres="k-means"),
        "all centroids, weighted": _row(centres="weighted"),
        "query included": _row(query=True),
        "raw distances": _row(scaling="raw"),
        "raw distances, query included": _row(scaling="raw", query=True),
        "one scale for each space": _row(scaling="median"),
        "ε = 0.05": _row(epsilon=0.05),
        "ε = 0.005": _row(epsilon=0.005),
        "ε = 1000, the product plan": _row(epsilon=1000),
        "predicted label": _row(label="predicted"),
        "true label (an oracle)": _row(label="true"),
        "semantic: centroid distances": _row(semantic="centroid distances"),
        "semantic: total variation": _row(semantic="total variation"),
        "semantic: overlap": _row(semantic="overlap"),
        "semantic: fused": _row(semantic="fused"),
        "entropy: sum": _row(entropy="sum"),
        "entropy: difference": _row(entropy="difference"),
        "entropy: mixture": _row(entropy="mixture"),
        "entropy: cross": _row(entropy="cross"),
        "entropy: plan": _row(entropy="plan"),
        "uniform levels": _row(pixels=Pixels("uniform")),
        "logarithmic levels": _row(pixels=Pixels("logarithmic")),
        "Fibonacci levels": _row(pixels=Pixels("Fibonacci")),
        **{f"k = {k}": _row(pixels=Pixels(k=k)) for k in (1, 2, 3, 5, 6, 7, 8)},
        "another key": _row(pixels=Pixels(key=1)),
        "P through the network": _row(pixels=Pixels(embedded=True)),
    },
    "slips": {
        "leak: clean images are references": Variant(change=_references_as_clean),
        "leak: attacked images are standardised": Variant(change=_attacks_standardised),
        "leak: scored on the training data": Variant(learns_from="the scored images"),
    },
    # The recipe "search-cifar10" runs the next three. The residuals are tiny beside the other
    # features, so a row that has them is standardised.
    "k-means": {name: _row(**changes) for name, changes in K_MEANS.items()},
    "residuals": {
        "with statistics of T(x) − x": Variant(Reading(residuals=True), STANDARDISED_SVM)
    },
    "leaks": {
        "sources are references": Variant(change=_sources_as_references),
        "sources are references, query included": Variant(
            Reading(query=True), change=_sources_as_references
        ),
        "sources are references, masses of 1/distance": Variant(
            Reading(local_masses="1/distance"), change=_sources_as_references
        ),
        "each set is its own references": Variant(change=_OwnReferences.of),
        "each set is its own references, k-means": Variant(
            Reading(**K_MEANS["3 k-means centres"]), change=_OwnReferences.of
        ),
        "unrounded": Variant(scorer=STANDARDISED_SVM, change=unrounded),
        "unrounded, with statistics of T(x) − x": Variant(
            Reading(residuals=True), STANDARDISED_SVM, change=unrounded
        ),
    },
    # The recipe "later-cifar10" runs the rest.
    "quantizers": {name: _row(pixels=pixels) for name, pixels in QUANTIZERS.items()},
    "sizes": {
        **{f"k_local = {n}": _row(n_local=n) for n in (8, 10, 12, 15)},
        **{f"k_global = {n}": _row(n_global=n) for n in (3, 5, 7, 10)},
        **{f"k_global = {n}, k-means": _row(n_global=n, centres="k-means") for n in (3, 5, 7)},
    },
    "noise": {"trained to pass noise": Variant(change=_noise_as_clean)},
}


def section(name: str, stride: int) -> dict[str, Variant]:
    """Return every nth row of a section of the table, where n is the ``stride``."""
    return dict(list(VARIANTS[name].items())[::stride])


# Two more variants are chosen on the validation images: the best of the paper's grids, and the
# best combination of fair readings.

GW_GRID: list[dict[str, Any]] = [
    {"n_local": n_local, "n_global": n_global, "epsilon": epsilon}
    for n_local in (8, 10, 12, 15)
    for n_global in (3, 5, 7)
    for epsilon in (0.2, 0.5, 0.8)
]
SVM_GRID = [
    {"kernel": kernel, "C": C, "gamma": gamma}
    for kernel in ("linear", "rbf", "poly")
    for C in (0.1, 1, 10, 100)
    for gamma in ("scale", "auto", 0.01, 0.001)
]
DEFAULT_SVM = {"kernel": "rbf", "C": 1, "gamma": "scale"}
PASSES = 2
DEFAULT = "the default"
PIXELS = {
    "k = 2": Pixels(k=2),
    **{f"k = {k}, through the network": Pixels(k=k, embedded=True) for k in (1, 2, 4)},
}
CHOICES: dict[str, dict[str, Changes]] = {
    "label": {"predicted label": {"label": "predicted"}},
    "global scale": {"all class centroids": {"centres": "weighted"}} | K_MEANS,
    "masses": {
        "query included": {"query": True},
        "softmax masses": {"local_masses": "softmax"},
        "masses of 1/distance": {"local_masses": "1/distance"},
    },
    "scaling": {
        "raw distances": {"scaling": "raw"},
        "one scale for each space": {"scaling": "median"},
    },
    "semantic": {
        name: {"semantic": name} for name in ("centroid distances", "total variation", "overlap")
    },
    "entropy": {name: {"entropy": name} for name in ("sum", "difference", "mixture", "cross")},
    "neighbours": {f"{K} neighbours": {"n_local": K} for K in (12, 15)},
    "entropic weight": {f"weight {weight}": {"epsilon": weight} for weight in (0.2, 0.8)},
    "P": {name: {"pixels": pixels} for name, pixels in PIXELS.items()},
    "residuals": {"statistics of T(x) − x": {"residuals": True}},
}
"""Each open choice has these alternatives to the default."""


def accuracy(bench: Bench, variant: Variant) -> float:
    """Return the mean accuracy of a variant, when each attack has a detector of its own."""
    stacked, scorer = variant.detector(bench.table(variant.reading))
    features = protocol.unstacked(stacked, bench.sets)
    accuracies = []
    for trial in protocol.own_trials(bench.sets):
        attacked = features[trial.attack]
        flags = protocol.out_of_fold(scorer, features["clean"], [attacked], attacked) > 0
        accuracies.append(np.mean(flags == np.repeat([False, True], len(attacked))))
    return float(np.mean(accuracies))


def grids(bench: Bench, stride: int) -> pd.DataFrame:
    """Try every nth point of Table 7's grid, and then of Table 8's at the best of those."""

    def row(number: int, gw: Changes, svm: Changes) -> dict[str, Any]:
        found = accuracy(bench, Variant(Reading(**gw), supervised(SVC(**svm))))
        return {"table": number, **gw, **svm, "accuracy": found}

    points = GW_GRID[::stride]
    rows = [row(7, gw, DEFAULT_SVM) for gw in points]
    best = points[np.argmax([found["accuracy"] for found in rows])]
    rows += [row(8, best, svm) for svm in SVM_GRID[::stride]]
    return pd.DataFrame(rows)


def best_of_the_grids(tried: pd.DataFrame) -> Variant:
    """Return the most accurate of the variants that :func:`grids` tried."""
    best = tried.loc[tried.accuracy.idxmax()]
    reading = Reading(n_local=int(best.n_local), n_global=int(best.n_global), epsilon=best.epsilon)
    return Variant(reading, supervised(SVC(kernel=best.kernel, C=best.C, gamma=best.gamma)))


def combinations(bench: Bench, stride: int) -> pd.DataFrame:
    """Search every nth of the ``CHOICES`` by coordinate ascent, and list each combination tried.

    The choices are taken in turn. Each alternative is tried with the best of the other choices so
    far, and the features are standardised.
    """
    tried: dict[Reading, dict[str, Any]] = {}

    def measure(options: dict[str, str]) -> float:
        try:
            variant = combined(options)
        except ValueError:  # the query cannot be one of the weighted points
            return 0
        if variant.reading not in tried:
            tried[variant.reading] = options | {"accuracy": accuracy(bench, variant)}
        return tried[variant.reading]["accuracy"]

    best = dict.fromkeys(CHOICES, DEFAULT)
    for choice in PASSES * list(CHOICES)[::stride]:
        alternatives = [best | {choice: option} for option in (DEFAULT, *CHOICES[choice])]
        best = max([best, *alternatives], key=measure)
    return pd.DataFrame(tried.values())


def combined(options: dict[str, str]) -> Variant:
    """Return the variant that takes the named option for each of the ``CHOICES``."""
    reading = Reading()
    for choice, alternatives in CHOICES.items():
        if options[choice] != DEFAULT:
            reading = replace(reading, **alternatives[options[choice]])
    return Variant(reading, STANDARDISED_SVM)


def winner(tried: pd.DataFrame) -> dict[str, str]:
    """Return the options of the most accurate combination."""
    return tried.loc[tried.accuracy.idxmax(), list(CHOICES)].to_dict()
