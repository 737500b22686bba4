"""A published number beside ours, with a verdict by a rule that was fixed before the runs."""

import itertools
import math
from typing import NamedTuple

from advgeom.experiments.statistics import Estimate


class Published(NamedTuple):
    """This is a number that a paper reports."""

    source: str
    name: str
    printed: str
    """The number as printed, which also gives its precision."""
    supports: tuple[float, float] | None = None
    """The values that would support what the paper concludes from it, if it concludes anything."""

    @property
    def decimals(self) -> int:
        return len(self.printed.partition(".")[2])

    def verdict(self, ours: Estimate | None) -> str:
        """Judge whether our interval holds the paper's rounded value, or supports its point."""
        if ours is None:
            return "not run"
        rounding = 0.5 / 10**self.decimals
        if ours.low - rounding <= float(self.printed) <= ours.high + rounding:
            return "reproduced"
        if self.supports and self.supports[0] <= ours.low and ours.high <= self.supports[1]:
            return "same direction"
        return "not reproduced"


class Score(NamedTuple):
    """A score is one row of the scorecard."""

    paper: int
    published: Published
    ours: Estimate | None
    n: int
    note: str

    @property
    def verdict(self) -> str:
        return self.published.verdict(self.ours)

    def written(self) -> tuple[str, str, str]:
        """Write our value and interval with enough decimals for a reader to reach our verdict."""
        if self.ours is None:
            return "", "", ""
        whole = all(map(float.is_integer, self.ours))
        for decimals in itertools.count(0 if whole else self.published.decimals + 1):
            value, low, high = (f"{number:.{decimals}f}" for number in self.ours)
            rounded = Estimate(float(value), float(low), float(high))
            if self.published.verdict(rounded) == self.verdict:
                break
        return value, low, high

    def row(self) -> dict[str, object]:
        """Flatten the score into a row of a table."""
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
            "verdict": self.verdict,
            "note": self.note,
        }
