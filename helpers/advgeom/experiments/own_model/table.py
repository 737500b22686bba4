"""A record of a user's run, laid out as the paper's Table 1."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from advgeom import _checks as check
from advgeom.experiments.paper2.analysis import METRICS, Outcomes
from advgeom.experiments.paper2.protocol import ROW
from advgeom.experiments.records import Record
from advgeom.experiments.registry import ATTACK_NAMES, DETECTOR_NAMES
from advgeom.experiments.statistics import Estimate, share

SUCCESS_RATE = "success rate"
UNDEFINED = Estimate(np.nan, np.nan, np.nan)
PARTS = (  # each has a title, a metric, and whether it keeps only the successful attempts
    ("(a) Detection accuracy, over every attempt", "accuracy", False),
    ("(b) End-to-end accuracy, over every attempt", "end-to-end", False),
    ("(c) Detection accuracy, over the successful attempts", "accuracy", True),
)
KEY = (
    "In per cent, with 95% intervals. The success rate is over the correctly classified sources.\n"
    "An accuracy's interval resamples the n sources, and is too narrow if they are few.\n"
    "Half of the scored images are clean, so guessing has a detection accuracy of 50."
)


@dataclass(frozen=True, repr=False)
class Table1:
    """What :func:`table_1` found. Print it to see it all.

    ``Table1(Record.load(path))`` opens a saved one.
    """

    record: Record
    """Each detector's score for each source image, clean and attacked, and each image's use."""

    @property
    def notes(self) -> list[str]:
        """How the images were divided, which layers were read, and what was left out."""
        return self.record.provenance["notes"]

    def table(self, metric: str = "accuracy", successful: bool = False) -> pd.DataFrame:
        """A row for each attack: its success rate, the ``n`` sources scored, and each detector.

        A cell has a ``value`` in per cent, and its 95% interval from ``low`` to ``high``.

        Args:
            metric: "accuracy" for Table 1a, or "end-to-end" for Table 1b, where a clean image must
                also be classified correctly. Or "TPR", "FPR", "precision", "F1", "AUROC" or
                "TPR at 5% FPR".
            successful: Keep only the sources that were classified correctly and then fooled. An
                attack that fooled none has NaN.
        """
        check.choice("metric", metric, *METRICS)
        images = self.record["images"]
        is_correct = (images.label == images.prediction).to_numpy()
        detectors = self.record["scores"].columns.drop(ROW)
        rows = {}
        for attack, attempts in self.record["attacks"].groupby("attack", sort=False):
            success = attempts.success.to_numpy()
            n = int(success.sum()) if successful else len(success)
            outcomes = Outcomes(self.record, attack, successful=successful) if n else None
            row = {SUCCESS_RATE: share(success[is_correct], per=100), "n": n}
            for detector in detectors:
                found = outcomes.measure(detector, metric) if outcomes else UNDEFINED
                row[DETECTOR_NAMES[detector]] = found
            rows[ATTACK_NAMES[attack]] = row
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("attack")

    def numbers(self) -> pd.DataFrame:
        """All that is printed, as plain numbers: a row for each part, attack and detector."""
        rows = []
        for _, metric, successful in PARTS:
            over = "successes" if successful else "attempts"
            for attack, cells in self.table(metric, successful).iterrows():
                rate = cells[SUCCESS_RATE]
                rates = {f"success_{name}": value for name, value in rate._asdict().items()}
                for detector, found in cells.drop([SUCCESS_RATE, "n"]).items():
                    cell = {"metric": metric, "over": over, "attack": attack, "detector": detector}
                    rows.append(cell | {"n": cells["n"]} | found._asdict() | rates)
        return pd.DataFrame(rows)

    def text(self) -> str:
        """The three parts as they are printed, without the notes."""
        parts = []
        for title, metric, successful in PARTS:
            cells = self.table(metric, successful).map(_written).rename_axis(None)
            parts.append(f"{title}\n{cells.to_string()}")
        return "\n\n".join([*parts, KEY])

    def __repr__(self) -> str:
        return "\n".join([*self.notes, "", self.text()])


def _written(cell: Estimate | int) -> str:
    if not isinstance(cell, Estimate):
        return str(cell)
    return "-" if np.isnan(cell.value) else f"{cell:.1f}"
