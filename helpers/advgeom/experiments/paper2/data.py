"""The first stage: a data set's images, divided so that none has two uses."""

from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from advgeom.data import Images, fashion_sample
from advgeom.data.datasets import Unavailable
from advgeom.experiments.paper2.sizes import Sizes
from advgeom.experiments.registry import DataSet


class Splits(NamedTuple):
    """The training and the test images, and the parts of each (section 6.2)."""

    train: Images
    spare: Images
    """Training images on which attacks and MetaAdvDet learn."""
    references: Images
    """Training images among which detectors look for neighbours."""
    test: Images
    sources: Images
    """Test images that are attacked and scored."""
    validation: Images
    """Test images on which settings are chosen."""
    calibration: Images
    """Test images that set the baselines' thresholds."""
    unused: Images
    """The other test images."""


def load(data_set: DataSet, scale: str) -> tuple[Images, Images]:
    """The training and the test images, each shuffled. The quick scale takes the built-in ones."""
    if scale == "quick":
        return fashion_sample("train"), fashion_sample("test")
    read = data_set.load.bind()
    test = shuffled(read("test"))
    try:
        return shuffled(read("train")), test
    except Unavailable:
        if not data_set.test_file_suffices:
            raise
    whole = replace(test, source=f"{test.source}, divided four to one")
    fifth = len(whole) // 5
    return whole[fifth:], whole[:fifth]


def shuffled(images: Images) -> Images:
    """The same images, in an order drawn with seed 0."""
    return images[np.random.default_rng(0).permutation(len(images))]


def split(train: Images, test: Images, sizes: Sizes) -> Splits:
    """Each use takes the next images of its split."""
    spare, references, _ = _parts(train, sizes.spare, sizes.references)
    sources, validation, calibration, unused = _parts(
        test, sizes.sources, sizes.validation, sizes.calibration
    )
    return Splits(train, spare, references, test, sources, validation, calibration, unused)


def _parts(images: Images, *lengths: int) -> list[Images]:
    """Consecutive parts of these lengths, and then the rest. None is a copy."""
    ends = [0, *accumulate(lengths), len(images)]
    return [images[start:stop] for start, stop in pairwise(ends)]
