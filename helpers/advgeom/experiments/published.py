"""A published number beside ours, with a verdict by a rule that was fixed before the runs."""

import math
from typing import NamedTuple

from advgeom.experiments.statistics import Estimate


class Published(NamedTuple):
    """A number in a paper."""

    source: str
    name: str
    printed: str
    """The number as printed, which also gives its precision."""
    supports: tuple[float, float] | None = None
    """The values that would support what the paper concludes from it, if it concludes anything."""

    def verdict(self, ours: Estimate | None) -> str:
        """Whether our interval holds a value that rounds to the paper's, or supports its point."""
        if ours is None:
            return "not run"
        rounding = 0.5 / 10 ** len(self.printed.partition(".")[2])
        if ours.low - rounding <= float(self.printed) <= ours.high + rounding:
            return "reproduced"
        if self.supports and self.supports[0] <= ours.low and ours.high <= self.supports[1]:
            return "same direction"
        return "not reproduced"


class Score(NamedTuple):
    """One row of the scorecard."""

    paper: int
    published: Published
    ours: Estimate | None
    n: int
    note: str

    def row(self) -> dict[str, object]:
        """The row, flattened."""
        value, low, high = self.ours or (math.nan,) * 3
        return {
            "paper": self.paper,
            "source": self.published.source,
            "name": self.published.name,
            "published": float(self.published.printed),
            "ours": value,
            "low": low,
            "high": high,
            "n": self.n,
            "verdict": self.published.verdict(self.ours),
            "note": self.note,
        }
