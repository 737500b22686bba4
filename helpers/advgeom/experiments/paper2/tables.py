"""The tables that all of paper 2's records share."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from advgeom.experiments.paper2.protocol import Detector, out_of_fold
from advgeom.vision import Attacked

Tables = dict[str, pd.DataFrame]
Sets = dict[str, np.ndarray]
"""The source images, under "clean" and under the name of each attack."""


class Trial(NamedTuple):
    """Train on the clean images and those under the attacks ``seen``, and score ``attack``."""

    attack: str
    seen: tuple[str, ...]


def versions(clean: np.ndarray, attacked: dict[str, Attacked]) -> Sets:
    """The source images, as they are and under each attack."""
    return {"clean": clean} | {name: done.images for name, done in attacked.items()}


def own_trials(attacks: Iterable[str]) -> list[Trial]:
    """The paper's protocol: one detector for each attack."""
    return [Trial(name, (name,)) for name in attacks if name != "clean"]


def attempts(attacked: dict[str, Attacked], clean: np.ndarray) -> pd.DataFrame:
    """Whether each attempt succeeded, and how far it moved the image."""

    def rows(name: str, done: Attacked) -> pd.DataFrame:
        n = len(done.images)
        change = (done.images.astype(float) - clean[:n]).reshape(n, -1) / 255
        l2 = short(np.linalg.norm(change, axis=1))
        return pd.DataFrame({"attack": name, "image": range(n), "success": done.success, "l2": l2})

    return pd.concat(rows(*item) for item in attacked.items())


def scores(
    detectors: Iterable[tuple[str, Detector]], sets: Sets, trials: list[Trial]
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
        rows = apart(stacked, sets)
        found = [
            out_of_fold(scorer, rows["clean"], [rows[s] for s in seen], rows[attack])
            for attack, seen in trials
        ]
        table[name] = short(np.concatenate(found))
    return table


def apart(stacked: np.ndarray, sets: Sets) -> dict[str, np.ndarray]:
    """Rows for all the sets, one after another, divided again."""
    ends = np.cumsum([len(images) for images in sets.values()])
    return dict(zip(sets, np.split(stacked, ends[:-1]), strict=True))


def short(values: np.ndarray) -> list[float]:
    """Four significant digits keep the sign and the order, and keep the record small."""
    return [float(f"{value:.4g}") for value in values]
