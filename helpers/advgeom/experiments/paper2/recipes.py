"""The measurements behind section 6.2, 6.3 and appendices L and M, for one data set."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from advgeom.data import Images
from advgeom.experiments.paper2.bench import Bench
from advgeom.experiments.paper2.controls import controls, grids
from advgeom.experiments.paper2.detectors import SVM, Detector, algorithm_1, baselines
from advgeom.experiments.paper2.protocol import out_of_fold
from advgeom.experiments.paper2.readings import Reading, Readings
from advgeom.vision import predict
from advgeom.vision.baselines import layer_means

UNSEEN, KNOWN = ("CW", "SQ8", "SA", "PT1/2"), ("FG4", "PGD8")  # Table 9
CONTROLLED = ("AA4", "CW", "PT1/2", "PGD8", "FG4", "FA", "GB", "noise")
VALIDATED = ("PGD8", "FG4", "GB")


class Trial(NamedTuple):
    """Train on the clean images and those under the attacks ``seen``, and score ``attack``."""

    attack: str
    seen: tuple[str, ...]


def detection(bench: Bench, extended: bool) -> dict[str, pd.DataFrame]:
    """Every detector's score for every image. ``extended`` adds transfer, grids and controls."""
    sources, model = bench.sources, bench.model
    attacked = {
        name: bench.attacked(name, sources)
        for name in tqdm(bench.attacks, disable=bench.quick or None)
    }
    trials = [Trial(name, (name,)) for name in attacked]
    trials += [Trial(name, ("PGD8",)) for name in attacked if name.startswith("C_")]
    tables = {
        "images": pd.DataFrame(
            {"label": sources.labels, "prediction": predict(model, sources.images)}
        )
    }
    classifiers = {"main": model}
    if extended:
        classifiers["FNet"] = bench.other_model
        trials += [Trial(name, KNOWN) for name in UNSEEN if name in attacked]
        for name in filter(attacked.__contains__, UNSEEN + KNOWN):
            attacked[f"FNet {name}"] = bench.attacked(name, sources, bench.other_model)
            trials.append(Trial(f"FNet {name}", (name,)))
    tables["classifiers"] = pd.DataFrame(
        {
            "model": name,
            "n": len(bench.test),
            "correct": np.sum(predict(m, bench.test.images) == bench.test.labels),
        }
        for name, m in classifiers.items()
    )
    tables["attacks"] = pd.concat(
        pd.DataFrame(
            {
                "attack": name,
                "image": range(len(done.images)),
                "success": done.success,
                "l2": _distances(done.images, sources.images),
            }
        )
        for name, done in attacked.items()
    )

    known = layer_means(model, bench.layers, bench.references.images)  # the last is the embedding
    sets = {"clean": sources.images} | {name: done.images for name, done in attacked.items()}

    def readings(images: Iterable[np.ndarray], of: Images) -> Readings:
        parts = list(images)
        labels = np.concatenate([of.labels[: len(part)] for part in parts])
        return Readings(
            model,
            bench.references,
            known[-1],
            replace(of, images=np.concatenate(parts), labels=labels),
        )

    main = readings(sets.values(), sources)
    detectors = algorithm_1(main) | baselines(bench, known, main.queries.images)
    tables["scores"] = _scores(detectors.items(), sets, trials)
    if not extended:
        return tables

    held = bench.validation
    tried = [held.images, *(bench.attacked(name, held).images for name in VALIDATED)]
    tables["grids"] = grids(readings(tried, held), len(held), bench.quick)
    sets = {name: images for name, images in sets.items() if name in ("clean", *CONTROLLED)}
    trials, main = (
        [Trial(name, (name,)) for name in list(sets)[1:]],
        readings(sets.values(), sources),
    )
    found = _scores(controls(main, tables["grids"], bench.quick), sets, trials)

    # Three protocols that leak, in case one of them gives the published numbers.
    standardised = ((x / 255 - 0.45) / 0.225 for x in list(sets.values())[1:])
    leaks = {
        "leak: clean images are references": {"clean": bench.references.images[: len(sources)]},
        "leak: attacked images are standardised": {
            name: np.rint(255 * x.clip(0, 1)).astype(np.uint8)
            for name, x in zip(list(sets)[1:], standardised, strict=True)
        },
    }
    for name, changed in leaks.items():
        features = readings((sets | changed).values(), sources).features(Reading())
        found[name] = _scores([(name, Detector(features, SVM))], sets, trials)[name]
    rows = _apart(main.features(Reading()), sets)
    pairs = ((rows["clean"][: len(rows[t.attack])], rows[t.attack]) for t in trials)
    own = [SVM(clean, [x], np.concatenate([clean, x])) for clean, x in pairs]
    found["leak: scored on the training data"] = _short(np.concatenate(own))
    return tables | {"controls": found}


def _scores(
    detectors: Iterable[tuple[str, Detector]], sets: dict[str, np.ndarray], trials: list[Trial]
) -> pd.DataFrame:
    """A row for each trial's clean and attacked images, and a column for each detector."""
    table = pd.DataFrame(
        [
            (trial.attack, "+".join(trial.seen), is_attacked, image)
            for trial in trials
            for is_attacked in (False, True)
            for image in range(len(sets[trial.attack]))
        ],
        columns=["attack", "seen", "attacked", "image"],
    )
    for name, (stacked, scorer) in detectors:
        rows = _apart(stacked, sets)
        scores = [
            out_of_fold(scorer, rows["clean"], [rows[s] for s in seen], rows[attack])
            for attack, seen in trials
        ]
        table[name] = _short(np.concatenate(scores))
    return table


def _apart(stacked: np.ndarray, sets: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    ends = np.cumsum([len(images) for images in sets.values()])
    return dict(zip(sets, np.split(stacked, ends[:-1]), strict=True))


def _short(values: np.ndarray) -> list[float]:
    """Four significant digits keep the sign and the order, and keep the record small."""
    return [float(f"{value:.4g}") for value in values]


def _distances(images: np.ndarray, clean: np.ndarray) -> list[float]:
    change = (images.astype(float) - clean[: len(images)]) / 255
    return _short(np.linalg.norm(change.reshape(len(images), -1), axis=1))
