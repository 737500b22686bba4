"""The search for neighbours, against whole arrays of floats."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from torch import nn

from advgeom import prime_quantize
from advgeom.theory.primes import make_key
from advgeom.vision import CrossSpaceFeatures, neighbourhoods
from advgeom.vision.neighbourhoods import QuantizedImages, Space, centroids

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(256, size=(70, 3, 4, 4), dtype=np.uint8)
LABELS = np.arange(70) % 4
KEY = make_key(IMAGES.shape[1:], 0)


@pytest.fixture
def small_blocks(monkeypatch):
    """Five references at a time, which is fewer than a neighbourhood, and three queries."""
    monkeypatch.setattr(neighbourhoods.blocks, "__defaults__", (5 * KEY.size,))
    monkeypatch.setattr(neighbourhoods, "QUERY_VALUES", 3 * KEY.size)


@pytest.mark.parametrize("images", [IMAGES, IMAGES / 255, RNG.random(IMAGES.shape, np.float32)])
def test_a_search_by_blocks_equals_one_over_all_the_floats(images, small_blocks):
    floats = prime_quantize(images, KEY, 2).reshape(len(images), -1)
    quantize = partial(prime_quantize, k=2)
    references, queries = (QuantizedImages(x, quantize, KEY) for x in (images[:62], images[62:]))
    found = Space(references, LABELS[:62], 8).around(queries)
    distances = cdist(floats[62:], floats[:62])
    assert (found.indices == distances.argsort()[:, :8]).all()
    assert found.radii == pytest.approx(np.sort(distances)[:, :8])
    assert found.distances[0] == pytest.approx(cdist(*[floats[found.indices[0]]] * 2))
    means = [floats[:62][LABELS[:62] == label].mean(axis=0) for label in range(4)]
    assert centroids(references, LABELS[:62]) == pytest.approx(np.array(means))


def test_references_take_memory_as_bytes():
    references = RNG.integers(256, size=(4000, 3, 64, 64), dtype=np.uint8)
    model = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 4))
    tracemalloc.start()
    features = CrossSpaceFeatures(model).fit(references, np.arange(4000) % 4)
    features.transform(references[:4])
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1.2 * references.nbytes
    assert peak < 3 * references.nbytes  # as floats they would take eight times as much


def test_the_references_are_not_the_callers_array():
    references = IMAGES.copy()
    model = nn.Sequential(nn.Flatten(), nn.Linear(KEY.size, 4))
    features = CrossSpaceFeatures(model).fit(references[:60], LABELS[:60])
    before = features.transform(IMAGES[60:])
    references[:] = 0
    assert (features.transform(IMAGES[60:]) == before).all()
