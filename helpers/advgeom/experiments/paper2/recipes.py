"""The measurements behind section 6.2, 6.3 and appendices L and M, for one data set."""

import numpy as np
import pandas as pd

from advgeom.experiments.paper2 import tables
from advgeom.experiments.paper2.bench import Bench
from advgeom.experiments.paper2.controls import controls
from advgeom.experiments.paper2.detectors import algorithm_1, baselines
from advgeom.experiments.paper2.tables import Tables, Trial
from advgeom.vision import predict

UNSEEN, KNOWN = ("CW", "SQ8", "SA", "PT1/2"), ("FG4", "PGD8")  # Table 9


def detection(bench: Bench, extended: bool) -> Tables:
    """Every detector's score for every image. ``extended`` adds transfer, grids and controls."""
    sources, test, classifiers = bench.sources, bench.test, {"main": bench.model}
    attacked = bench.attacked(bench.attacks, sources)
    trials = tables.own_trials(attacked)
    trials += [Trial(name, ("PGD8",)) for name in attacked if name.startswith("C_")]
    if extended:
        classifiers["FNet"] = bench.other_model
        trials += [Trial(name, KNOWN) for name in UNSEEN if name in attacked]
        names = [name for name in UNSEEN + KNOWN if name in attacked]
        for name, done in bench.attacked(names, sources, bench.other_model).items():
            attacked[f"FNet {name}"] = done
            trials.append(Trial(f"FNet {name}", (name,)))

    sets = tables.versions(sources.images, attacked)

    def scores() -> Tables:
        readings = bench.readings(sets.values(), sources)
        detectors = algorithm_1(readings) | baselines(bench, readings.queries.images)
        return {"scores": tables.scores(detectors.items(), sets, trials)}

    found = {
        "images": pd.DataFrame(
            {"label": sources.labels, "prediction": predict(bench.model, sources.images)}
        ),
        "classifiers": pd.DataFrame(
            {
                "model": name,
                "n": len(test),
                "correct": np.sum(predict(m, test.images) == test.labels),
            }
            for name, m in classifiers.items()
        ),
        "attacks": tables.attempts(attacked, sources.images),
    } | bench.tables("image-scores-1", sets.values(), scores)
    if extended:
        found |= bench.tables("image-controls-1", sets.values(), lambda: controls(bench, sets))
    return found
