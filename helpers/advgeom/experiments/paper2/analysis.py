"""A detector's performance, computed from a record. Intervals resample the source images."""

import numpy as np
import pandas as pd

from advgeom import _checks as check
from advgeom._checks import Floats
from advgeom.experiments.records import Record
from advgeom.experiments.statistics import Estimate, counts, estimate, resamples

METRICS = ("accuracy", "end-to-end", "TPR", "FPR", "precision", "AUROC", "TPR at 5% FPR")


class Outcomes:
    """The scores of one trial's clean and attacked images.

    Args:
        attack: The attack that is scored.
        seen: The attacks that the detectors learned from, joined by "+". By default, the same one.
        successful: Keep only the sources that were classified correctly and then fooled.
    """

    def __init__(
        self, record: Record, attack: str, seen: str | None = None, successful: bool = False
    ) -> None:
        scores, keys = record["scores"], ["attack", "seen", "attacked", "image"]
        rows = scores[(scores.attack == attack) & (scores.seen == (seen or attack))]
        if rows.empty:
            raise ValueError(f"the record has no trial of {attack!r} after {seen or attack!r}")
        if "controls" in record.tables:
            rows = rows.merge(record["controls"], "left", keys).dropna(axis=1)
        attempts = record["attacks"][record["attacks"].attack == attack].set_index("image")
        self.success = attempts.success
        kept = attempts.index[attempts.success | (not successful)]
        if kept.empty:
            raise ValueError(f"{attack} fooled the classifier on none of the images")
        self.clean, self.attacked = (
            rows[rows.attacked == side].set_index("image").loc[kept].drop(columns=keys[:3])
            for side in (False, True)
        )
        self._right = (record["images"].label == record["images"].prediction)[kept].to_numpy()

    def __len__(self) -> int:
        return len(self.clean)

    def draws(self, detector: str, metric: str = "accuracy") -> Floats:
        """A metric in per cent, on the sample and then on each resample. Differences are paired."""
        check.choice("metric", metric, *METRICS)
        check.choice("detector", detector, *self.clean.columns)
        rows = resamples(len(self))
        clean, attacked = self.clean[detector].to_numpy(), self.attacked[detector].to_numpy()
        if metric == "AUROC":
            wins = (np.sign(attacked[:, None] - clean) + 1) / 2
            weights = counts(len(self)) / len(self)
            return 100 * np.sum(weights @ wins * weights, axis=1)
        if metric == "TPR at 5% FPR":
            threshold = np.quantile(clean[rows], 0.95, axis=1, method="inverted_cdf")
            return 100 * np.mean(attacked[rows] > threshold[:, None], axis=1)
        hits, alarms, served = (
            event[rows].mean(axis=1)
            for event in (attacked > 0, clean > 0, (clean <= 0) & self._right)
        )
        values = {
            "accuracy": (hits + 1 - alarms) / 2,
            "end-to-end": (hits + served) / 2,
            "TPR": hits,
            "FPR": alarms,
            "precision": hits / np.where(hits + alarms > 0, hits + alarms, np.nan),
        }
        return 100 * values[metric]

    def measure(self, detector: str, metric: str = "accuracy") -> Estimate:
        """A metric in per cent, with its 95% interval."""
        return estimate(self.draws(detector, metric))


def table(
    record: Record,
    attacks: list[str],
    detectors: list[str],
    metric: str = "accuracy",
    successful: bool = False,
) -> pd.DataFrame:
    """A metric's estimate for each attack and detector, trained on the attack that it faces."""
    trials = {attack: Outcomes(record, attack, successful=successful) for attack in attacks}
    cells = {d: {a: trial.measure(d, metric) for a, trial in trials.items()} for d in detectors}
    return pd.DataFrame(cells)


def assistant_is_right(record: Record) -> pd.DataFrame:
    """For each image, clean and under each attack, whether the assistant named its class."""
    named = record["assistant"].pivot(index="image", columns="attack", values="prediction")
    return named.eq(record["images"].label, axis=0)
