"""What a batch of rows adds up to: its counts, its worst images, and any sign of drift."""

import bisect
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from advgeom.theory.conformal import drift
from advgeom.tools.detect.lines import percent
from advgeom.tools.detect.rows import Row

DRIFT = 0.001  # a count of low p-values that has less than this chance brings a warning
SHOWN_FLAGGED = 36
SHOWN_UNLIKE = 12
SHOWN_UNSCORED = 20


class Example(NamedTuple):
    """A row, and the pixels that were scored."""

    row: Row
    pixels: np.ndarray | None


class Shortlist:
    """Counts examples, and keeps the few with the least ``key``. In a tie, the earlier stays."""

    def __init__(self, most: int, key: Callable[[Row], float]) -> None:
        self.count = 0
        self.kept: list[Example] = []
        self._most = most
        self._key = key

    def add(self, example: Example) -> None:
        self.count += 1
        bisect.insort(self.kept, example, key=lambda example: self._key(example.row))
        del self.kept[self._most :]


class Batch:
    """Takes the rows one at a time, in constant memory.

    Args:
        level: The p-value at or below which an image is flagged, or is unlike.
        calibration: How many images the detector was calibrated on.
    """

    def __init__(self, level: float, calibration: int) -> None:
        self.level = level
        self.calibration = calibration
        self.images = 0
        self.converted = 0
        self.unlike: int | None = None
        """How many are unlike the calibration images, if the detector can tell."""
        self.flagged = Shortlist(SHOWN_FLAGGED, lambda row: -(row.score or 0))
        self.only_unlike = Shortlist(SHOWN_UNLIKE, lambda row: row.unlike_p_value or 0)
        self.unscored = Shortlist(SHOWN_UNSCORED, lambda row: 0)

    def counted(self, row: Row, pixels: np.ndarray | None) -> Row:
        """Add a row, and give it back."""
        example = Example(row, pixels)
        if pixels is None:
            self.unscored.add(example)
            return row
        self.images += 1
        self.converted += bool(row.note)
        if row.unlike is not None:
            self.unlike = (self.unlike or 0) + row.unlike
        if row.flagged:
            self.flagged.add(example)
        elif row.unlike:
            self.only_unlike.add(example)
        return row

    def warnings(self) -> Iterator[str]:
        """One for each kind of p-value that is low too often for chance."""
        usual = f"where about {percent(self.level)} or fewer would be by chance"
        if self._is_too_many(self.flagged.count):
            yield (
                f"{self.flagged.count:,} of {self.images:,} images are flagged, {usual}. "
                "This may be an attack, or a new source of images. Look at the flagged ones, "
                "and if the source has changed, run `advgeom detect calibrate` on clean images "
                "from it"
            )
        if self.unlike and self._is_too_many(self.unlike):
            yield (
                f"{self.unlike:,} of {self.images:,} images are unlike the calibration images, "
                f"{usual}. The false-alarm rate is not promised for such a batch. If the camera, "
                "the processing or the subject has changed, run `advgeom detect calibrate` on "
                "images from the new source that you know to be clean"
            )

    def _is_too_many(self, low: int) -> bool:
        return low > 0 and drift(low, self.images, self.calibration, self.level) < DRIFT
