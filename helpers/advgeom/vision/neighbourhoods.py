"""The search for a query's nearest points in one space (paper 2, Definition 5)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist, squareform
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import gen_batches

from advgeom._checks import Floats

# Copies of one image differ by float32 rounding, which normalising would magnify. So a distance
# below this share of the longest point's length is taken to be zero.
RESOLUTION = 1e-5
QUERY_VALUES = 2**25  # in one block of queries, for each of which the references are read again
LEVELS = 256  # of a byte


class QuantizedImages:
    """An N × d array of quantized pixels, whose rows are computed when they are indexed.

    As floats, the rows would take eight times the memory of 8-bit images. ``quantize`` maps pixels
    and the key's ``bits`` to the quantized pixels.
    """

    def __init__(
        self, images: np.ndarray, quantize: Callable[..., Floats], bits: np.ndarray
    ) -> None:
        self.images = images
        self.shape = len(images), math.prod(images.shape[1:])
        self._quantize = quantize
        self._bits = bits
        every_byte = np.tile(np.arange(LEVELS, dtype=np.uint8), 2)
        self._table = quantize(every_byte, np.repeat([False, True], LEVELS))
        self._offsets = LEVELS * bits.astype(np.uint16)  # to the table's half for each pixel's bit

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | np.ndarray) -> Floats:
        images = self.images[rows]
        if images.dtype == np.uint8:
            quantized = self._table.take(images + self._offsets)
        else:
            quantized = self._quantize(images, self._bits).astype(float)
        return quantized.reshape(*images.shape[: -self._bits.ndim], -1)


Points = Floats | QuantizedImages


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    """The K points nearest to each of N queries, in one space, nearest first."""

    indices: np.ndarray
    """N × K, into the references (or the classes, at the global scale)."""
    radii: Floats
    """N × K distances from the query."""
    distances: Floats
    """N × K × K distances among the neighbours."""
    histograms: Floats
    """N × classes: the share of the neighbours in each class."""
    labels: np.ndarray
    """N × K classes of the neighbours."""


class Space:
    """A space holds labelled points, among which each query has K neighbours.

    Args:
        classes: The number of classes, if the last of them may have no point.
    """

    def __init__(
        self, points: Points, labels: np.ndarray, K: int, *, classes: int | None = None
    ) -> None:
        self.points = points
        self.labels = labels
        self.K = K
        self.one_hot = np.eye(classes or labels.max() + 1)
        longest = max(np.linalg.norm(points[rows], axis=1).max() for rows in blocks(points))
        self.resolution = RESOLUTION * longest

    def around(self, queries: Points) -> Neighbourhoods:
        """Find the neighbourhood of each query."""
        found = [self.nearest(queries[rows], self.K) for rows in blocks(queries, QUERY_VALUES)]
        radii, indices = map(np.concatenate, zip(*found, strict=True))
        distances = np.stack([squareform(pdist(self.points[row])) for row in indices])
        distances[distances < self.resolution] = 0
        labels = self.labels[indices]
        histograms = self.one_hot[labels].mean(axis=1)
        return Neighbourhoods(indices, radii, distances, histograms, labels)

    def nearest(self, queries: Floats, K: int) -> tuple[Floats, np.ndarray]:
        """Return the distances from each query to its K nearest points, and their indices."""
        if len(self.points) < K:
            raise ValueError(f"{K} neighbours cannot be found among {len(self.points)} points")
        radii = np.empty((len(queries), 0))
        indices = np.empty((len(queries), 0), int)
        for rows in blocks(self.points):
            block = self.points[rows]
            search = NearestNeighbors(n_neighbors=min(K, len(block)), algorithm="brute")
            block_radii, block_indices = search.fit(block).kneighbors(queries)
            radii = np.hstack([radii, block_radii])
            indices = np.hstack([indices, rows.start + block_indices])
            best = np.argsort(radii, axis=1, kind="stable")[:, :K]
            radii = np.take_along_axis(radii, best, axis=1)
            indices = np.take_along_axis(indices, best, axis=1)
        return radii, indices


def centroids(points: Points, groups: np.ndarray) -> Floats:
    """Return the mean point of each group, in the order of the groups' numbers."""
    belongs = np.unique(groups)[:, None] == groups
    totals = sum(belongs[:, rows].astype(float) @ points[rows] for rows in blocks(points))
    return totals / belongs.sum(axis=1, keepdims=True)


def blocks(points: Points, values: int = 2**21) -> Iterator[slice]:
    """Yield slices that cover the points, each with about this many values."""
    count, dimension = points.shape
    return gen_batches(count, max(1, values // dimension))
