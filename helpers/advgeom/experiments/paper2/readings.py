"""Algorithm 1's features of fixed queries under many readings, which share their searches."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import kurtosis, skew
from torch import nn

from advgeom._checks import Floats
from advgeom.data import Images
from advgeom.vision import embed, predict
from advgeom.vision.cross_space.clusters import Clusters, by_class, k_means
from advgeom.vision.cross_space.discrepancies import discrepancies
from advgeom.vision.cross_space.neighbourhoods import Neighbourhoods, Space
from advgeom.vision.cross_space.options import SCALES, Pixels, Reading
from advgeom.vision.cross_space.points import Points
from advgeom.vision.inference import batches


class Readings:
    """The features of fixed ``queries``. What several readings share is computed once."""

    def __init__(
        self,
        model: nn.Module,
        references: Images,
        z: Floats,
        queries: Images,
        query_z: Floats | None = None,
    ) -> None:
        """``z`` holds the references' embeddings, and ``query_z`` the queries', if at hand."""
        self.model = model
        self.references = references
        self.queries = queries
        if query_z is None:
            query_z = embed(model, queries.images)
        self._points: dict[Pixels | None, tuple[Points, Points]] = {None: (z, query_z)}
        self._clusterings: dict[tuple, Clusters] = {}
        self._searches: dict[tuple, Neighbourhoods] = {}

    def features(self, reading: Reading) -> Floats:
        """A row for each query, with the columns of ``reading.feature_names()``."""
        columns = [self._at_scale(reading, scale) for scale in SCALES]
        if reading.residuals:
            columns.append(residual_statistics(self.queries.images, reading.pixels))
        return np.hstack(columns)

    def table(self, reading: Reading) -> pd.DataFrame:
        """The same features, under their names."""
        return pd.DataFrame(self.features(reading), columns=reading.feature_names())

    def neighbours(self, space: Pixels | None, K: int) -> Neighbourhoods:
        """The K references nearest to each query in a space P, or for ``None`` in Z."""
        if (space, K) not in self._searches:
            references, queries = self._points_in(space)
            self._searches[space, K] = Space(references, self.references.labels, K).around(queries)
        return self._searches[space, K]

    def _at_scale(self, reading: Reading, scale: str) -> Floats:
        spaces = None, reading.pixels
        neighbourhoods = self._local if scale == "local" else self._global
        Z, P = (neighbourhoods(space, reading) for space in spaces)
        centroids = []
        if reading.semantic == "centroid distances":
            centroids = [self._clusters(space, "classes", None).centres for space in spaces]
        features = discrepancies(Z, P, reading, centroids)
        if reading.label is None:
            return features
        if reading.label == "true":
            labels = self.queries.labels
        else:
            labels = predict(self.model, self.queries.images)
        rows = np.arange(len(labels))
        return np.column_stack([features, Z.histograms[rows, labels], P.histograms[rows, labels]])

    def _local(self, space: Pixels | None, reading: Reading) -> Neighbourhoods:
        return self.neighbours(space, reading.n_local).weighted(reading.local_masses)

    def _global(self, space: Pixels | None, reading: Reading) -> Neighbourhoods:
        if reading.centres == "weighted":
            count = len(np.unique(self.references.labels))
            reading = replace(reading, centres="classes", n_global=count, global_masses="softmax")
        search = space, reading.n_global, reading.centres, reading.clusters
        if search not in self._searches:
            clusters = self._clusters(space, reading.centres, reading.clusters)
            classes = self.references.labels.max() + 1
            centres = Space(clusters.centres, clusters.labels, reading.n_global, classes=classes)
            _, queries = self._points_in(space)
            self._searches[search] = centres.around(queries)
        return self._searches[search].weighted(reading.global_masses)

    def _clusters(self, space: Pixels | None, kind: str, count: int | None) -> Clusters:
        if (space, kind, count) not in self._clusterings:
            references, _ = self._points_in(space)
            labels = self.references.labels
            if kind == "classes":
                clusters = by_class(references, labels)
            elif kind == "k-means":
                clusters = k_means(references, labels, count or len(np.unique(labels)))
            else:
                clusters = self._clusters(None, "k-means", count).carried_to(references)
            self._clusterings[space, kind, count] = clusters
        return self._clusterings[space, kind, count]

    def _points_in(self, space: Pixels | None) -> tuple[Points, Points]:
        """The references and the queries."""
        if space and space not in self._points:
            self._points[space] = (
                space.points(self.model, self.references.images),
                space.points(self.model, self.queries.images),
            )
        return self._points[space]


def residual_statistics(images: np.ndarray, pixels: Pixels) -> Floats:
    """For each image, the ``RESIDUAL_STATISTICS`` of T(x) − x."""
    statistics = np.mean, np.std, np.min, np.max, skew, kurtosis
    found = []
    for rows in batches(images):
        batch = images[rows]
        change = pixels.quantize(batch) - Pixels("none").quantize(batch)
        change = change.reshape(len(batch), -1)
        found.append(np.column_stack([statistic(change, axis=1) for statistic in statistics]))
    return np.concatenate(found)


def unlabelled(images: np.ndarray) -> Images:
    """Queries whose labels are kept from the detector: to read one is an ``IndexError``."""
    return Images(images, np.full(len(images), np.iinfo(np.int64).max), (), "unlabelled")
