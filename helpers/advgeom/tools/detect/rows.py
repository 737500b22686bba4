"""The rows of a table of scores, from a stream of pictures."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from advgeom.tools.detect.lines import conversions
from advgeom.tools.readers.pictures import Picture, Unreadable
from advgeom.workers import Workers

if TYPE_CHECKING:
    from advgeom.store import Store
    from advgeom.tools.detect.calibrated import CalibratedDetector
    from advgeom.tools.detect.models import Classifier

CHUNK = 64  # images that are scored and stored together
NOT_FINITE = "the model gives NaN or an infinite value for it"


class Row(NamedTuple):
    """One line of the table. None is an empty cell."""

    image: str
    prediction: str | None = None
    p_value: float | None = None
    flagged: bool | None = None
    note: str = ""
    score: float | None = None
    reason: str | None = None
    unlike_p_value: float | None = None
    unlike: bool | None = None


COLUMNS = Row._fields


class Converted(NamedTuple):
    """A picture at the detector's shape, and a note of what that took."""

    name: str
    note: str
    pixels: np.ndarray | None = None
    """None for a file that is unreadable, and the note then says why."""
    own_class: int | None = None
    """The model's answer for the picture as it was, if the conversion may have changed it."""


def scored(
    entries: Iterable[Picture | Unreadable],
    detector: "CalibratedDetector",
    classifier: "Classifier",
    level: float,
    store: "Store",
    workers: Workers,
) -> Iterator[tuple[Row, np.ndarray | None]]:
    """Each entry's row, in order, and the pixels that were scored."""
    from advgeom.store import StoredFunction  # these import pandas and torch
    from advgeom.vision.inference import NotFinite

    examine = StoredFunction(store, detector.examine)

    def findings_for(images: list[np.ndarray]) -> list[tuple | None]:
        try:
            columns = examine(np.stack(images)) if images else ()
        except NotFinite as error:
            (row,) = error.args
            return [*findings_for(images[:row]), None, *findings_for(images[row + 1 :])]
        return list(zip(*(column.tolist() for column in columns), strict=True))

    def findings_of(chunk: list[Converted]) -> list[tuple | None]:
        examine.store.seconds.clear()  # nothing reports them, and they would grow with the input
        return findings_for([image.pixels for image in chunk if image.pixels is not None])

    # Each picture is converted as it is read, so that only one is ever held at its full size.
    converted = (_converted(entry, classifier, detector.shape_) for entry in entries)
    for chunk, findings in workers.in_order(findings_of, _chunks(converted)):
        remaining = iter(findings)
        for image in chunk:
            if image.pixels is None:
                yield Row(image.name, note=image.note), None
            elif finding := next(remaining):
                yield _row(image, finding, classifier.classes, level), image.pixels
            else:
                yield Row(image.name, note=NOT_FINITE), None


def _converted(
    entry: Picture | Unreadable, classifier: "Classifier", shape: tuple[int, ...]
) -> Converted:
    from advgeom.tools.detect.models import own_class  # this imports torch

    if isinstance(entry, Unreadable):
        return Converted(entry.name, entry.cause)
    name, _, image = entry
    pixels = classifier.pixels(image, shape)
    return Converted(name, conversions(image, shape), pixels, own_class(classifier, image, shape))


def _chunks(images: Iterator[Converted]) -> Iterator[list[Converted]]:
    while chunk := list(islice(images, CHUNK)):
        yield chunk


def _row(image: Converted, finding: tuple, classes: list[str], level: float) -> Row:
    prediction, score, p_value, unlike_p_value, reason = finding
    if image.own_class is not None:
        prediction = image.own_class
    row = Row(image.name, classes[prediction], p_value, p_value <= level, image.note, score, reason)
    if math.isnan(unlike_p_value):  # an older file has no calibration for it
        return row
    return row._replace(unlike_p_value=unlike_p_value, unlike=unlike_p_value <= level)
