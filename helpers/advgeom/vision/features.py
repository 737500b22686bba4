"""The six features of Algorithm 1 (paper 2, section 4 and appendix K)."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist, squareform
from scipy.special import rel_entr
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted
from torch import nn

from advgeom import _checks as check
from advgeom._checks import Floats
from advgeom.data.images import as_images
from advgeom.theory.gw import entropic_gw
from advgeom.theory.primes import make_key, prime_quantize
from advgeom.vision.inference import batches, embed

BLOCK = 2**20  # pixels. GW is quickest on many problems at once
SCALES = ("local", "global")
NAMES = [f"{scale} {name}" for scale in SCALES for name in ("spatial GW", "semantic GW", "entropy")]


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


class Space:
    """Labelled points, indexed for neighbour search."""

    def __init__(self, points: Floats, labels: np.ndarray, K: int) -> None:
        self.points, self.labels, self.one_hot = points, labels, np.eye(labels.max() + 1)
        # Copies of one image differ by float32 rounding, which normalising would magnify.
        self.resolution = 1e-5 * np.sqrt(np.einsum("nd,nd->n", points, points).max())
        self.index = NearestNeighbors(n_neighbors=K, algorithm="brute").fit(points)

    def around(self, queries: Floats) -> Neighbourhoods:
        radii, indices = self.index.kneighbors(queries)
        distances = np.stack([squareform(pdist(self.points[row])) for row in indices])
        distances[distances < self.resolution] = 0
        histograms = self.one_hot[self.labels[indices]].mean(axis=1)
        return Neighbourhoods(indices, radii, distances, histograms)


class CrossSpaceFeatures(TransformerMixin, BaseEstimator):
    """Algorithm 1 without its SVM: fitted on labelled clean references, it maps images to features.

    At each scale an image has one neighbourhood in the model's embedding space Z and one in the
    space P of quantized pixels. They are compared by the GW energy of their distance matrices
    (each divided by its maximum), the GW energy of their label histograms under the 0/1 metric,
    and the Jensen-Shannon divergence of those histograms, in nats.

    Args:
        model: A torch classifier. Z is the input of its last linear layer.
        k: The quantizer's digits, or ``None`` to use the pixels as they are.
        n_local: The number of nearest references at the local scale.
        n_global: The number of nearest class centroids at the global scale.
        epsilon: The entropic weight.
        random_state: ``None`` draws a secret key. An integer gives a repeatable, public one.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        k: int | None = 4,
        n_local: int = 8,
        n_global: int = 3,
        epsilon: float = 0.5,
        random_state: int | None = None,
    ) -> None:
        self.model = model
        self.k = k
        self.n_local = n_local
        self.n_global = n_global
        self.epsilon = epsilon
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Index the reference images ``X``, of classes ``y``. Keep them apart from any query."""
        X, y = as_images("references", X), np.asarray(y)
        if y.shape != (len(X),) or (y != y).any():
            raise ValueError(f"the {len(X)} references need one label each, and none may be NaN")
        classes, labels = np.unique(y, return_inverse=True)
        check.integer("n_local (at most the number of references)", self.n_local, 2, len(X))
        check.integer("n_global (at most the number of classes)", self.n_global, 2, len(classes))
        check.positive("epsilon", self.epsilon)

        self._key = make_key(X.shape[1:], self.random_state)
        self.spaces_: dict[str, list[Space]] = {scale: [] for scale in SCALES}
        members = csr_array((1 / np.bincount(labels)[labels], (labels, np.arange(len(X)))))
        for points in self._points(X):
            self.spaces_["local"].append(Space(points, labels, self.n_local))
            self.spaces_["global"].append(
                Space(members @ points, np.arange(len(classes)), self.n_global)
            )
        return self

    def neighbourhoods(self, X: ArrayLike, scale: str = "local") -> list[Neighbourhoods]:
        """Each image's neighbourhood in Z and in P, at the "local" or the "global" scale."""
        check.choice("scale", scale, *SCALES)
        return self._around(self._points(self._queries(X)), scale)

    def transform(self, X: ArrayLike) -> Floats:
        """The N × 6 features, in the order of :meth:`get_feature_names_out`."""
        X = self._queries(X)
        features = np.empty((len(X), len(SCALES), 3))
        for rows in gen_batches(len(X), max(1, BLOCK // X[0].size)):
            points = self._points(X[rows])
            for i, scale in enumerate(SCALES):
                Z, P = self._around(points, scale)
                features[rows, i] = compare(Z, P, self.epsilon)
        return features.reshape(len(X), -1)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The names of the six features."""
        return np.array(NAMES, dtype=object)

    def _queries(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        X = as_images("X", X)
        if X.shape[1:] != self._key.shape:
            raise ValueError(f"X has images of {X.shape[1:]}, the references of {self._key.shape}")
        return X

    def _points(self, X: np.ndarray) -> tuple[Floats, Floats]:
        """The images as points of Z and of P."""
        pixels = np.empty(X.shape)
        for rows in batches(X):
            if self.k is None:
                pixels[rows] = X[rows] / 255 if X.dtype == np.uint8 else X[rows]
            else:
                pixels[rows] = prime_quantize(X[rows], self._key, self.k)
        return embed(self.model, X), pixels.reshape(len(X), -1)

    def _around(self, points: tuple[Floats, Floats], scale: str) -> list[Neighbourhoods]:
        return [space.around(x) for space, x in zip(self.spaces_[scale], points, strict=True)]


def compare(Z: Neighbourhoods, P: Neighbourhoods, epsilon: float) -> Floats:
    """The N × 3 features of one scale."""

    def energy(C1: Floats, C2: Floats, p: Floats | None = None, q: Floats | None = None) -> Floats:
        result = entropic_gw(C1, C2, p, q, epsilon, max_iter=10_000)
        if not result.converged.all():
            failed = np.sum(~result.converged)
            warnings.warn(f"{failed} GW problems did not converge", ConvergenceWarning, 2)
        return result.energy

    # Under the 0/1 metric only the sorted histograms matter, and few distinct pairs occur.
    pairs = np.sort(np.stack([Z.histograms, P.histograms], axis=1))[:, :, -Z.indices.shape[1] :]
    distinct, which = np.unique(pairs, axis=0, return_inverse=True)
    unlike = 1 - np.eye(distinct.shape[2])
    semantic = energy(unlike, unlike, distinct[:, 0], distinct[:, 1])[which.ravel()]
    spatial = energy(normalised(Z.distances), normalised(P.distances))
    return np.c_[spatial, semantic, _jensen_shannon(Z.histograms, P.histograms)]


def normalised(distances: Floats) -> Floats:
    """Each distance matrix, divided by its largest entry."""
    largest = distances.max(axis=(1, 2), keepdims=True)
    return distances / np.where(largest > 0, largest, 1)


def _jensen_shannon(p: Floats, q: Floats) -> Floats:
    return (rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2)).sum(axis=1) / 2
