"""Algorithm 1 leaves much unsaid. This computes its features under each way of reading it."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import ot
import scipy.special
from scipy.spatial.distance import cdist
from scipy.stats import entropy, mode
from sklearn.cluster import MiniBatchKMeans
from torch import nn

from advgeom._checks import Floats
from advgeom.data import Images
from advgeom.theory.gw import entropic_gw
from advgeom.theory.primes import make_key, prime_quantize, primes, scale
from advgeom.vision import embed, predict
from advgeom.vision.features import Neighbourhoods, Space, compare, normalised

MAX_ITER = 200  # for the other scalings, whose plans are far from the product and settle slowly


@dataclass(frozen=True)
class Pixels:
    """What the space P is."""

    levels: str = "primes"
    """Or "uniform", "logarithmic", "Fibonacci", or "none" for the pixels as they are."""
    k: int = 4
    key: int = 0
    embedded: bool = False
    """Whether the quantized image then goes through the network."""

    def quantize(self, images: np.ndarray) -> Floats:
        """Bytes to floats. Each pixel falls or rises to a level, as its bit of the key says."""
        key, N = make_key(images.shape[1:], self.key), 10**self.k
        if self.levels == "none":
            return images / 255
        if self.levels == "primes":
            return prime_quantize(images, key, self.k)
        fibonacci = np.rint(((1 + 5**0.5) / 2) ** np.arange(2, 50) / 5**0.5)
        levels = {
            "uniform": np.linspace(0, N, len(primes(self.k))),
            "logarithmic": np.geomspace(1, N, len(primes(self.k))),
            "Fibonacci": fibonacci[fibonacci <= N],
        }[self.levels]
        n = scale(np.arange(256, dtype=np.uint8), self.k).clip(levels[0], levels[-1])
        table = levels[[np.searchsorted(levels, n, "right") - 1, np.searchsorted(levels, n)]] / N
        return table[key.astype(int), images]


@dataclass(frozen=True)
class Reading:
    """One reading. The defaults are those of :class:`advgeom.CrossSpaceDetector`."""

    pixels: Pixels = Pixels()
    n_local: int = 8
    n_global: int = 3
    epsilon: float = 0.5
    centres: str = "classes"
    """Or "k-means", or "weighted" for all class centroids, weighted by their nearness."""
    scaling: str = "max"
    """Or "raw", or "median" for one divisor in each space."""
    query: bool = False
    """Whether the query is a point of its own neighbourhood."""
    semantic: str = "0/1"
    """Or "centroid distances", "total variation", "overlap" or "fused"."""
    entropy: str = "Jensen-Shannon"
    """Or "sum", "difference", "mixture", "cross" or "plan"."""
    label: str | None = None
    """"predicted" or "true" adds the share of each neighbourhood that has the query's label."""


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
        self.model, self.references, self.queries = model, references, queries
        self._z = z, embed(model, queries.images) if query_z is None else query_z
        self._around, self._scale = cache(self._neighbourhoods), cache(self._at_scale)
        self._last: tuple[Pixels | None, tuple[Floats, ...]] = None, ()

    def features(self, reading: Reading) -> Floats:
        """The local features, then the global ones."""
        shared = replace(reading, n_local=0, n_global=0, centres="")
        centres = reading.centres
        K = len(self.references.classes) if centres == "weighted" else reading.n_global
        return np.c_[self._scale(shared, "", reading.n_local), self._scale(shared, centres, K)]

    def _points(self, pixels: Pixels | None) -> tuple[Floats, ...]:
        """The references and the queries in P, or for ``None`` in Z. Only the latest P is kept."""
        if pixels is None:
            return self._z
        if self._last[0] != pixels:
            both = (pixels.quantize(part.images) for part in (self.references, self.queries))
            points = (embed(self.model, x) if pixels.embedded else x for x in both)
            self._last = pixels, tuple(x.reshape(len(x), -1) for x in points)
        return self._last[1]

    def _centroids(self, pixels: Pixels | None) -> Floats:
        points, labels = self._points(pixels)[0], self.references.labels
        return np.stack([points[labels == c].mean(axis=0) for c in np.unique(labels)])

    def _neighbourhoods(self, pixels: Pixels | None, centres: str, K: int) -> Neighbourhoods:
        (points, queries), labels = self._points(pixels), self.references.labels
        classes = np.unique(labels)
        if centres == "k-means":
            clusters = MiniBatchKMeans(len(classes), random_state=0).fit(points)
            used = np.unique(clusters.labels_)
            labels = np.array([mode(labels[clusters.labels_ == c]).mode for c in used])
            points = clusters.cluster_centers_[used]
        elif centres:
            points, labels = self._centroids(pixels), classes
        found = Space(points, labels, K).around(queries)
        shares = np.eye(len(classes))[labels[found.indices]]
        return replace(found, histograms=np.einsum("nk,nkc->nc", _weights(found, centres), shares))

    def _at_scale(self, reading: Reading, centres: str, K: int) -> Floats:
        Z, P = (self._around(space, centres, K) for space in (None, reading.pixels))
        epsilon, p, q = reading.epsilon, Z.histograms, P.histograms
        features = np.empty((len(p), 3))
        plain = Reading(reading.pixels, 0, 0, epsilon, "")
        features[:] = compare(Z, P, epsilon) if reading == plain else self._scale(plain, centres, K)

        A, B = (_distances(n, reading) for n in (Z, P))
        a, b = [_weights(n, centres) for n in (Z, P)] if centres == "weighted" else [None] * 2
        if reading.scaling != "max" or reading.query or centres == "weighted":
            features[:, 0] = entropic_gw(A, B, a, b, epsilon, max_iter=MAX_ITER).energy

        if reading.semantic == "centroid distances":
            C, D = (cdist(c, c) for c in map(self._centroids, (None, reading.pixels)))
            between = entropic_gw(C / C.max(), D / D.max(), p, q, epsilon, max_iter=MAX_ITER)
            features[:, 1] = between.energy
        elif reading.semantic == "total variation":
            features[:, 1] = abs(p - q).sum(axis=1) / 2
        elif reading.semantic == "overlap":
            features[:, 1] = np.sum(p * q > 0, axis=1) / np.sum(p + q > 0, axis=1)
        elif reading.semantic == "fused":
            ours, theirs = (
                n.indices if centres else self.references.labels[n.indices] for n in (Z, P)
            )
            unlike = (ours[:, :, None] != theirs[:, None, :]).astype(float)
            features[:, 1] = list(map(ot.gromov.fused_gromov_wasserstein2, unlike, A, B))

        if reading.entropy == "plan":
            features[:, 2] = entropy(entropic_gw(A, B, epsilon=epsilon).plan.reshape(len(A), -1).T)
        elif reading.entropy != "Jensen-Shannon":
            features[:, 2] = {
                "sum": entropy(p.T) + entropy(q.T),
                "difference": entropy(p.T) - entropy(q.T),
                "mixture": entropy((p + q).T),
                "cross": -np.sum(p * np.log(q + 0.01), axis=1),
            }[reading.entropy]

        if reading.label is None:
            return features
        true = reading.label == "true"
        own = (
            range(len(p)),
            self.queries.labels if true else predict(self.model, self.queries.images),
        )
        return np.c_[features, p[own], q[own]]


def _weights(found: Neighbourhoods, centres: str) -> Floats:
    radii = found.radii
    nearness = -radii / radii.std(axis=1, keepdims=True) if centres == "weighted" else 0 * radii
    return scipy.special.softmax(nearness, axis=1)


def _distances(found: Neighbourhoods, reading: Reading) -> Floats:
    C = found.distances
    if reading.query:
        C = np.pad(C, ((0, 0), (1, 0), (1, 0)))
        C[:, 0, 1:] = C[:, 1:, 0] = found.radii
    return {"max": normalised(C), "raw": C, "median": C / np.median(C[C > 0])}[reading.scaling]
