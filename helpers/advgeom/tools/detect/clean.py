"""A user's clean images, as one array that suits their classifier."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from advgeom.data.formats import check_size, reading
from advgeom.data.images import distinct_rows
from advgeom.tools.detect.lines import conversions, counts
from advgeom.tools.readers.pictures import LabelError, Pictures

if TYPE_CHECKING:
    from advgeom.tools.detect.models import Classifier, Size

Say = Callable[[str], object]


class Header(NamedTuple):
    """All that is known of a picture but its pixels."""

    name: str
    label: str
    size: "Size"
    is_grey: bool


class Clean(NamedTuple):
    """A classifier, and images of one shape in order of class and then of name."""

    classifier: "Classifier"
    images: np.ndarray
    labels: np.ndarray | None


def read_clean(
    pictures: Pictures,
    model: str | Path,
    device: str,
    say: Say,
    size: "Size | None" = None,
    needs_labels: bool = False,
) -> Clean:
    """Read the pictures and ``say`` what was read, and only then load the model."""
    headers = read_headers(pictures)
    labelled = needs_labels or pictures.has_labels
    for header in headers:
        if labelled and not header.label:
            raise _unlabelled(header.name, pictures, "it has none")
    for line in pictures.description:
        say(line)

    from advgeom.tools.detect.models import load_classifier, settle_shape  # this imports torch

    classifier = load_classifier(model, device)
    sizes = {header.size for header in headers}
    all_grey = all(header.is_grey for header in headers)
    shape = settle_shape(classifier, sizes, all_grey, size)
    labels = [_class_of(header, pictures, classifier) if labelled else 0 for header in headers]
    # By class and name, so that a folder and its archive give the same result.
    order = sorted(range(len(headers)), key=lambda row: (labels[row], headers[row].name))
    images = read_pixels(pictures, classifier, shape, order, say)
    return Clean(classifier, images, np.take(labels, order) if labelled else None)


def read_headers(pictures: Pictures) -> list[Header]:
    """One for each picture. A damaged one shows here."""
    return [
        Header(name, label, (image.height, image.width), image.mode == "L")
        for name, label, image in pictures
    ]


def read_pixels(
    pictures: Pictures, classifier: "Classifier", shape: tuple[int, ...], order: list[int], say: Say
) -> np.ndarray:
    """The pictures at ``shape`` and in ``order``. ``say`` is told of conversions and repeats."""
    with reading(pictures.path):
        check_size(len(order) * math.prod(shape))
    images = np.empty((len(order), *shape), np.uint8)
    converted = 0
    names = {}
    for row, picture in zip(np.argsort(order), pictures, strict=True):
        images[row] = classifier.pixels(picture.image, shape)
        names[row] = picture.name
        if conversions(picture.image, shape):
            converted += 1
    for line in counts(pictures, len(images), converted, shape):
        say(line)

    from advgeom.vision.inference import NotFinite, logits  # this imports torch

    try:
        logits(classifier, images)
    except NotFinite as error:
        raise ValueError(
            f"the model gives NaN or an infinite value for {names[error.args[0]]} in "
            f"{pictures.path}: remove that image, or correct the model"
        ) from error
    if repeats := len(images) - len(distinct_rows(images)):
        say(f"repeats of another image, which are left out: {repeats}")
    return images


def _class_of(header: Header, pictures: Pictures, classifier: "Classifier") -> int:
    try:
        return classifier.class_of(header.label)
    except ValueError as error:
        raise _unlabelled(header.name, pictures, str(error)) from error


def _unlabelled(name: str, pictures: Pictures, cause: str) -> LabelError:
    remedy = "" if pictures.labels else ". Use one folder for each class, or give --labels"
    return LabelError(f"cannot read the label of {name} in {pictures.path}: {cause}{remedy}")
