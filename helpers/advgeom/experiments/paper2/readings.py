"""The choices that the paper leaves open in Algorithm 1, and the alternatives to ours.

The algorithm itself is ``vision.cross_space``. A reading gives it other neighbourhoods, or
replaces some of its comparisons.
"""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Literal, NamedTuple, get_args, get_origin

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import entropy, kurtosis, mode, skew
from sklearn.cluster import MiniBatchKMeans
from torch import nn

from advgeom import _checks as check
from advgeom._checks import Floats
from advgeom.data import Images
from advgeom.theory.gw import entropic_gw
from advgeom.theory.primes import MAX_K, make_key, primes, scale
from advgeom.vision.cross_space import COMPARISONS, discrepancies, normalised, quantize, spatial_gw
from advgeom.vision.inference import batches, embed, predict
from advgeom.vision.neighbourhoods import (
    RESOLUTION,
    Neighbourhoods,
    Points,
    QuantizedImages,
    Space,
    centroids,
)

EARLY_STOP = 200  # iterations, for the readings whose plans are far from the product and are slow
SMOOTHING = 0.01  # keeps the cross-entropy finite where P has no neighbour of a class
Masses = Literal["equal", "softmax", "1/distance"]
"""A neighbour's mass may fall with its distance. The softmax is of standardised distances."""


def _check_choices(options: Any) -> None:
    """Refuse a value that the annotation of its field does not list."""
    for field in fields(options):
        value = getattr(options, field.name)
        if get_origin(field.type) is Literal:
            check.choice(field.name, value, *get_args(field.type))
        elif field.type is bool:
            check.choice(field.name, value, False, True)


@dataclass(frozen=True)
class Pixels:
    """These options define the second space P."""

    levels: Literal["primes", "uniform", "logarithmic", "Fibonacci", "none"] = "primes"
    """What a pixel is rounded to. "none" leaves it as it is."""
    k: int = 4
    key: int = 0
    """The seed of a public key."""
    embedded: bool = False
    """Whether the quantized image then goes through the network."""

    def __post_init__(self) -> None:
        _check_choices(self)
        check.integer("k", self.k, 1, MAX_K)
        check.integer("key", self.key, 0)

    def quantize(self, images: np.ndarray, bits: np.ndarray | None = None) -> Floats:
        """Round each pixel down or up to a level, as its bit says. The default key is public."""
        if bits is None:
            bits = make_key(images.shape[1:], self.key)
        if self.levels in ("primes", "none"):
            return quantize(images, bits, self.k if self.levels == "primes" else None)
        levels = self._other_levels()
        scaled = scale(images, self.k).clip(levels[0], levels[-1])
        below = levels[np.searchsorted(levels, scaled, "right") - 1]
        above = levels[np.searchsorted(levels, scaled)]
        return np.where(bits, above, below) / 10**self.k

    def points(self, model: nn.Module, images: np.ndarray) -> Points:
        """Return the images as points of P, one in each row."""
        bits = make_key(images.shape[1:], self.key)
        if not self.embedded:
            return QuantizedImages(images, self.quantize, bits)
        quantized = (self.quantize(images[rows], bits) for rows in batches(images))
        return np.concatenate([embed(model, batch) for batch in quantized])

    def _other_levels(self) -> Floats:
        """Return levels up to 10^k. There are as many uniform or logarithmic ones as primes."""
        top = 10**self.k
        if self.levels == "uniform":
            return np.linspace(0, top, len(primes(self.k)))
        if self.levels == "logarithmic":
            return np.geomspace(1, top, len(primes(self.k)))
        fibonacci = [1, 2]
        while fibonacci[-1] + fibonacci[-2] <= top:
            fibonacci.append(fibonacci[-1] + fibonacci[-2])
        return np.array(fibonacci, float)


@dataclass(frozen=True)
class Reading:
    """A reading settles each open choice. The defaults are those of ``CrossSpaceFeatures``."""

    pixels: Pixels = Pixels()
    n_local: int = 8
    n_global: int = 3
    epsilon: float = 0.5
    centres: Literal["classes", "k-means", "weighted", "k-means in Z"] = "classes"
    """The points of the global scale. "weighted" is every class centroid, by its nearness.

    "k-means" clusters each space apart, and "k-means in Z" gives P the clusters of Z.
    """
    scaling: Literal["max", "raw", "median"] = "max"
    """What divides a distance matrix. "median" is one divisor for all the queries in a space."""
    query: bool = False
    """Whether the query is a point of its own neighbourhood."""
    semantic: Literal["0/1", "centroid distances", "total variation", "overlap", "fused"] = "0/1"
    entropy: Literal["Jensen-Shannon", "sum", "difference", "mixture", "cross", "plan"] = (
        "Jensen-Shannon"
    )
    label: Literal["predicted", "true", None] = None
    """Adds the share of each neighbourhood that has this label of the query."""
    clusters: int | None = None
    """How many k-means finds. By default, as many as there are classes."""
    local_masses: Masses = "equal"
    global_masses: Masses = "equal"
    residuals: bool = False
    """Adds appendix J.3's six statistics, of the quantizer's change T(x) − x."""

    def __post_init__(self) -> None:
        _check_choices(self)
        if not isinstance(self.pixels, Pixels):
            raise ValueError(f"pixels must be a Pixels, not {self.pixels!r}")
        check.integer("n_local", self.n_local)
        check.integer("n_global", self.n_global)
        check.positive("epsilon", self.epsilon)
        if self.clusters is not None:
            check.integer("clusters", self.clusters, self.n_global)
        masses = {self.local_masses, self.global_masses}
        weighted = self.centres == "weighted" or masses != {"equal"}
        if self.query and (weighted or self.semantic == "fused"):
            raise ValueError("query cannot be weighted or fused: it has no weight and no label")


class Clusters(NamedTuple):
    """Clusters divide the references into parts, each with a centre and a class."""

    centres: Floats
    labels: np.ndarray
    members: np.ndarray
    """For each reference, a number that is the same within a part."""


class Readings:
    """This runs Algorithm 1 on fixed ``queries`` under many readings, which share their searches.

    ``z`` holds the references' embeddings, and ``query_z`` the queries', if they are at hand.
    Where a method takes a space, that is a ``Pixels`` for P, or ``None`` for Z.
    """

    def __init__(
        self,
        model: nn.Module,
        references: Images,
        z: Floats,
        queries: np.ndarray,
        query_z: Floats | None = None,
    ) -> None:
        self.model = model
        self.references = references
        self.queries = queries
        self.query_z = embed(model, queries) if query_z is None else query_z
        self._points: dict[Pixels | None, tuple[Points, Points]] = {None: (z, self.query_z)}
        self._clusterings: dict[tuple, Clusters] = {}
        self._searches: dict[tuple, Neighbourhoods] = {}

    def table(self, reading: Reading, true_labels: np.ndarray | None = None) -> pd.DataFrame:
        """Return each query's features by name. Only an oracle reads the ``true_labels``."""
        comparisons = dict(COMPARISONS)
        comparisons["spatial GW"] = partial(_spatial, reading)
        if reading.semantic != "0/1":
            comparisons["semantic GW"] = partial(self._other_semantic, reading)
        if reading.entropy != "Jensen-Shannon":
            comparisons["entropy"] = partial(_other_entropy, reading)
        if reading.label:
            labels = true_labels if reading.label == "true" else predict(self.model, self.queries)
            if labels is None:
                raise ValueError("true_labels must be given for the reading that uses them")
            rows = np.arange(len(labels))
            comparisons["label share in Z"] = lambda Z, P, epsilon: Z.histograms[rows, labels]
            comparisons["label share in P"] = lambda Z, P, epsilon: P.histograms[rows, labels]
        features = discrepancies(partial(self._around, reading), reading.epsilon, comparisons)
        table = pd.DataFrame(features)
        if reading.residuals:
            return table.join(residual_statistics(self.queries, reading.pixels))
        return table

    def neighbours(self, space: Pixels | None, K: int) -> Neighbourhoods:
        """Find the K references that are nearest to each query."""
        if (space, K) not in self._searches:
            references, queries = self._points_in(space)
            self._searches[space, K] = Space(references, self.references.labels, K).around(queries)
        return self._searches[space, K]

    def _around(self, reading: Reading, scale: str) -> list[Neighbourhoods]:
        spaces = None, reading.pixels
        if scale == "local":
            found = [self.neighbours(space, reading.n_local) for space in spaces]
            return [weighted(each, reading.local_masses) for each in found]
        if reading.centres == "weighted":
            count = len(np.unique(self.references.labels))
            reading = replace(reading, centres="classes", n_global=count, global_masses="softmax")
        found = [self._nearest_centres(space, reading) for space in spaces]
        return [weighted(each, reading.global_masses) for each in found]

    def _nearest_centres(self, space: Pixels | None, reading: Reading) -> Neighbourhoods:
        search = space, reading.n_global, reading.centres, reading.clusters
        if search not in self._searches:
            clusters = self._clusters(space, reading.centres, reading.clusters)
            classes = self.references.labels.max() + 1
            centres = Space(clusters.centres, clusters.labels, reading.n_global, classes=classes)
            _, queries = self._points_in(space)
            self._searches[search] = centres.around(queries)
        return self._searches[search]

    def _clusters(self, space: Pixels | None, kind: str, count: int | None) -> Clusters:
        if (space, kind, count) not in self._clusterings:
            references, _ = self._points_in(space)
            labels = self.references.labels
            if kind == "classes":
                clusters = Clusters(centroids(references, labels), np.unique(labels), labels)
            elif kind == "k-means":
                clusters = k_means(references, labels, count or len(np.unique(labels)))
            else:
                in_Z = self._clusters(None, "k-means", count)
                clusters = in_Z._replace(centres=centroids(references, in_Z.members))
            self._clusterings[space, kind, count] = clusters
        return self._clusterings[space, kind, count]

    def _points_in(self, space: Pixels | None) -> tuple[Points, Points]:
        """Return the references and the queries as points of a space."""
        if space and space not in self._points:
            references = space.points(self.model, self.references.images)
            self._points[space] = references, space.points(self.model, self.queries)
        return self._points[space]

    def _other_semantic(
        self, reading: Reading, Z: Neighbourhoods, P: Neighbourhoods, epsilon: float
    ) -> Floats:
        p, q = Z.histograms, P.histograms
        match reading.semantic:
            case "centroid distances":
                both = (self._clusters(space, "classes", None) for space in (None, reading.pixels))
                A, B = (cdist(classes.centres, classes.centres) for classes in both)
                result = entropic_gw(A / A.max(), B / B.max(), p, q, epsilon, max_iter=EARLY_STOP)
                return result.energy
            case "total variation":
                return abs(p - q).sum(axis=1) / 2
            case "overlap":
                return np.sum(p * q > 0, axis=1) / np.sum(p + q > 0, axis=1)
            case _:
                from ot.gromov import fused_gromov_wasserstein2  # POT is slow to import

                costs = (Z.labels[:, :, None] != P.labels[:, None, :]).astype(float)
                A, B = _distances(reading, Z), _distances(reading, P)
                return np.array(list(map(fused_gromov_wasserstein2, costs, A, B)))


@dataclass(frozen=True, eq=False)
class Weighted(Neighbourhoods):
    """In these neighbourhoods, the nearer points have more mass."""

    masses: Floats


def weighted(found: Neighbourhoods, kind: Masses) -> Neighbourhoods:
    """Give the neighbours masses of some ``kind``, and weight their histograms likewise."""
    if kind == "equal":
        return found
    if kind == "softmax":
        spread = found.radii.std(axis=1, keepdims=True)
        masses = softmax(-found.radii / np.where(spread > 0, spread, 1), axis=1)
    else:
        inverse = 1 / np.maximum(found.radii, RESOLUTION)
        masses = inverse / inverse.sum(axis=1, keepdims=True)
    one_hot = np.eye(found.histograms.shape[1])[found.labels]
    histograms = np.einsum("nk,nkc->nc", masses, one_hot)
    return Weighted(found.indices, found.radii, found.distances, histograms, found.labels, masses)


def k_means(points: Points, labels: np.ndarray, count: int) -> Clusters:
    """Find up to ``count`` clusters, and give each its commonest class."""
    found = MiniBatchKMeans(count, random_state=0).fit(points[:])
    used = np.unique(found.labels_)
    commonest = np.array([mode(labels[found.labels_ == cluster]).mode for cluster in used])
    return Clusters(found.cluster_centers_[used], commonest, found.labels_)


def residual_statistics(images: np.ndarray, pixels: Pixels) -> pd.DataFrame:
    """Return appendix J.3's six statistics of the quantizer's change T(x) − x, for each image."""
    statistics = np.mean, np.std, np.min, np.max, skew, kurtosis
    found = []
    for rows in batches(images):
        batch = images[rows]
        change = pixels.quantize(batch) - Pixels("none").quantize(batch)
        change = change.reshape(len(batch), -1)
        found.append(np.column_stack([statistic(change, axis=1) for statistic in statistics]))
    names = [f"residual {statistic.__name__}" for statistic in statistics]
    return pd.DataFrame(np.concatenate(found), columns=names)


def _spatial(reading: Reading, Z: Neighbourhoods, P: Neighbourhoods, epsilon: float) -> Floats:
    p, q = (found.masses if isinstance(found, Weighted) else None for found in (Z, P))
    if reading.scaling == "max" and not reading.query and p is None:
        return spatial_gw(Z, P, epsilon)
    A, B = _distances(reading, Z), _distances(reading, P)
    return entropic_gw(A, B, p, q, epsilon, max_iter=EARLY_STOP).energy


def _other_entropy(
    reading: Reading, Z: Neighbourhoods, P: Neighbourhoods, epsilon: float
) -> Floats:
    p, q = Z.histograms, P.histograms
    match reading.entropy:
        case "sum":
            return entropy(p.T) + entropy(q.T)
        case "difference":
            return entropy(p.T) - entropy(q.T)
        case "mixture":
            return entropy((p + q).T)
        case "cross":
            return -np.sum(p * np.log(q + SMOOTHING), axis=1)
        case _:
            A, B = _distances(reading, Z), _distances(reading, P)
            plans = entropic_gw(A, B, epsilon=epsilon).plan
            return entropy(plans.reshape(len(plans), -1).T)


def _distances(reading: Reading, found: Neighbourhoods) -> Floats:
    C = found.distances
    if reading.query:  # it becomes the first point
        C = np.pad(C, ((0, 0), (1, 0), (1, 0)))
        C[:, 0, 1:] = found.radii
        C[:, 1:, 0] = found.radii
    match reading.scaling:
        case "max":
            return normalised(C)
        case "median":
            return C / np.median(C[C > 0])
        case "raw":
            return C
