"""How a detector is trained and scored, and the tables in which every image record holds that.

The source images fall into five folds. Each fold is scored once, by a detector that was trained
on the other four.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from advgeom._checks import Floats
from advgeom.data import Images
from advgeom.vision import Attacked

FOLDS = 5
ROW = ["attack", "seen", "attacked", "image"]
Tables = dict[str, pd.DataFrame]
Sets = dict[str, np.ndarray]
"""The sets hold the source images, under "clean" and under the name of each attack."""
Scorer = Callable[[Floats, Sequence[Floats], Floats], Floats]
"""A scorer learns from the features of clean images and of each attack, and scores test ones."""


class Detector(NamedTuple):
    """A detector has features for each image, and a scorer. A score above zero means attacked."""

    features: np.ndarray
    scorer: Scorer


class Trial(NamedTuple):
    """A trial trains on the clean images and the attacks ``seen``, and scores ``attack``."""

    attack: str
    seen: tuple[str, ...]


def supervised(classifier: BaseEstimator) -> Scorer:
    """Make a scorer that trains a classifier on as many clean images as attacked ones."""

    def scorer(clean: Floats, seen: Sequence[Floats], test: Floats) -> Floats:
        X = np.concatenate([clean] * len(seen) + list(seen))
        is_attacked = np.arange(len(X)) >= len(X) / 2
        return clone(classifier).fit(X, is_attacked).decision_function(test)

    return scorer


def thresholded(calibration: Floats, false_alarms: float) -> Scorer:
    """Make a scorer that learns from no attack, and subtracts a quantile of the clean scores."""
    threshold = np.quantile(calibration, 1 - false_alarms)
    return lambda clean, seen, test: test - threshold


def out_of_fold(
    scorer: Scorer,
    clean: Floats,
    seen: Sequence[Floats],
    attacked: Floats,
    learned: np.ndarray | bool = True,
) -> Floats:
    """Score the clean images, and then the ``attacked`` ones, after training on ``seen``.

    Row i of every array comes from source image i, and no fold trains on a source that it scores.

    Args:
        learned: The sources that may be trained on. A fold that is left with none scores NaN.
    """
    n = len(attacked)  # a costly attack has only the first sources
    clean = clean[:n]
    scores = np.full((2, n), np.nan)
    for fold in range(FOLDS):
        held = np.arange(n) % FOLDS == fold
        rows = ~held & learned
        if rows.any():
            training = [features[:n][rows] for features in seen]
            test = np.concatenate([clean[held], attacked[held]])
            scores[:, held] = scorer(clean[rows], training, test).reshape(2, -1)
    return scores.ravel()


def versions(clean: np.ndarray, attacked: Mapping[str, Attacked]) -> Sets:
    """Collect the source images, as they are and under each attack."""
    return {"clean": clean} | {name: done.images for name, done in attacked.items()}


def stacked(sets: Sets) -> np.ndarray:
    """Join the images of all the sets, one set after another."""
    return np.concatenate(list(sets.values()))


def stacked_labels(sets: Sets, sources: Images) -> np.ndarray:
    """Return the true label of each of the :func:`stacked` images."""
    return np.concatenate([sources.labels[: len(images)] for images in sets.values()])


def unstacked(values: np.ndarray, sets: Sets) -> dict[str, np.ndarray]:
    """Divide the values for the :func:`stacked` images by set again."""
    ends = np.cumsum([len(images) for images in sets.values()])
    return dict(zip(sets, np.split(values, ends[:-1]), strict=True))


def listed(sets: Sets, column: str) -> pd.DataFrame:
    """Make a row for each of the :func:`stacked` images, with its set's name in ``column``."""
    rows = [(name, image) for name in sets for image in range(len(sets[name]))]
    return pd.DataFrame(rows, columns=[column, "image"])


def own_trials(attacks: Iterable[str]) -> list[Trial]:
    """Give each attack a detector of its own, as the paper does."""
    return [Trial(name, (name,)) for name in attacks if name != "clean"]


def attempts(attacked: Mapping[str, Attacked], clean: np.ndarray) -> pd.DataFrame:
    """Tabulate whether each attempt succeeded, and how far it moved the image."""
    parts = []
    for name, done in attacked.items():
        n = len(done.images)
        changes = ((done.images[i].astype(float) - clean[i]) / 255 for i in range(n))
        l2 = short(np.array([np.linalg.norm(change) for change in changes]))
        parts.append(
            pd.DataFrame({"attack": name, "image": range(n), "success": done.success, "l2": l2})
        )
    return pd.concat(parts, ignore_index=True)


def trial_rows(sets: Sets, trials: list[Trial]) -> pd.DataFrame:
    """Make a row for each trial's clean and attacked images."""
    rows = [
        (trial.attack, "+".join(trial.seen), is_attacked, image)
        for trial in trials
        for is_attacked in (False, True)
        for image in range(len(sets[trial.attack]))
    ]
    return pd.DataFrame(rows, columns=ROW)


def trial_scores(
    detector: Detector,
    sets: Sets,
    trials: list[Trial],
    success: Mapping[str, np.ndarray] | None = None,
) -> np.ndarray:
    """Return one detector's score for each of the :func:`trial_rows`.

    Args:
        success: Where each attack succeeded, for a detector that learns from those sources alone.
    """
    features = unstacked(detector.features, sets)
    scores = []
    for trial in trials:
        seen = [features[name] for name in trial.seen]
        attacked = features[trial.attack]
        learned = success[trial.attack] if success else True
        scores.append(out_of_fold(detector.scorer, features["clean"], seen, attacked, learned))
    return short(np.concatenate(scores))


def side_by_side(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Join several tables of scores. A detector has no value in a trial that it lacks."""
    return pd.concat([part.set_index(ROW) for part in parts], axis=1).reset_index()


def short(values: np.ndarray) -> np.ndarray:
    """Round to four significant digits, which keep the sign and keep the record small."""
    return np.array([float(f"{value:.4g}") for value in values])
