"""A published number beside ours, with a verdict by a rule that was fixed before the runs."""

from typing import NamedTuple

from advgeom.experiments.statistics import Estimate


class Published(NamedTuple):
    """A number in a paper."""

    source: str
    name: str
    printed: str
    """The number as printed, which also gives its precision. One without a point is a count."""
    supports: tuple[float, float] | None = None
    """The values that would support what the paper concludes from it, if it concludes anything."""

    def verdict(self, ours: Estimate) -> str:
        """Whether our interval holds a value that rounds to the paper's, or supports its point."""
        decimals = len(self.printed.partition(".")[2])
        rounding = 0.5 / 10**decimals if decimals else 0
        if ours.low - rounding <= float(self.printed) <= ours.high + rounding:
            return "reproduced"
        if self.supports and self.supports[0] <= ours.low and ours.high <= self.supports[1]:
            return "same direction"
        return "not reproduced"


class Score(NamedTuple):
    """One row of the scorecard."""

    paper: int
    published: Published
    ours: Estimate
    n: int
    note: str

    def row(self) -> dict[str, object]:
        """The row, flattened."""
        return {
            "paper": self.paper,
            "source": self.published.source,
            "name": self.published.name,
            "published": float(self.published.printed),
            "ours": self.ours.value,
            "low": self.ours.low,
            "high": self.ours.high,
            "n": self.n,
            "verdict": self.published.verdict(self.ours),
            "note": self.note,
        }
