"""The six features of Algorithm 1 (paper 2, section 4 and appendix K)."""

from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted
from torch import nn

from advgeom import _checks as check
from advgeom._checks import Floats
from advgeom.data.images import as_images
from advgeom.theory.primes import make_key
from advgeom.vision.cross_space.clusters import centroids
from advgeom.vision.cross_space.discrepancies import discrepancies
from advgeom.vision.cross_space.neighbourhoods import Neighbourhoods, Space
from advgeom.vision.cross_space.options import SCALES, Pixels, Reading
from advgeom.vision.cross_space.points import Points
from advgeom.vision.inference import embed
from advgeom.vision.sanity import require_deterministic

BLOCK = 1000  # images. GW is quickest on many problems at once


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
        """Index the reference images ``X``, of classes ``y``. Keep them apart from any query.

        One copy of them is kept, of their own type: 8-bit images take a byte for each value.
        """
        X = as_images("references", X).copy()
        y = check.labels("the references' labels", y, len(X))
        if (y != y).any():
            raise ValueError(f"the {len(X)} references need one label each, and none may be NaN")
        classes, labels = np.unique(y, return_inverse=True)
        check.integer("n_local (at most the number of references)", self.n_local, 2, len(X))
        check.integer("n_global (at most the number of classes)", self.n_global, 2, len(classes))
        pixels = Pixels("none") if self.k is None else Pixels(k=self.k)
        reading = Reading(pixels, self.n_local, self.n_global, self.epsilon)
        require_deterministic(self.model, X)

        self._reading = reading
        self._key = make_key(X.shape[1:], self.random_state)
        both = self._points(X)
        self.spaces_ = {
            "local": [Space(points, labels, reading.n_local) for points in both],
            "global": [
                Space(centroids(points, labels), np.arange(len(classes)), reading.n_global)
                for points in both
            ],
        }
        return self

    def neighbourhoods(
        self, X: ArrayLike, scale: Literal["local", "global"] = "local"
    ) -> list[Neighbourhoods]:
        """Each image's neighbourhood in Z and in P, at the "local" or the "global" scale."""
        check.choice("scale", scale, *SCALES)
        return self._around(self._points(self._queries(X)), scale)

    def transform(self, X: ArrayLike) -> Floats:
        """The N × 6 features, in the order of :meth:`get_feature_names_out`."""
        X = self._queries(X)
        blocks = gen_batches(len(X), BLOCK)
        return np.concatenate([self._features(X[rows]) for rows in blocks])

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The names of the six features."""
        return np.array(Reading().feature_names(), dtype=object)

    def _features(self, X: np.ndarray) -> Floats:
        points = self._points(X)
        by_scale = []
        for scale in SCALES:
            Z, P = self._around(points, scale)
            by_scale.append(discrepancies(Z, P, self._reading))
        return np.hstack(by_scale)

    def _queries(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        X = as_images("X", X)
        if X.shape[1:] != self._key.shape:
            raise ValueError(f"X has images of {X.shape[1:]}, the references of {self._key.shape}")
        return X

    def _points(self, X: np.ndarray) -> tuple[Floats, Points]:
        """The images as points of Z and of P."""
        return embed(self.model, X), self._reading.pixels.points(self.model, X, self._key)

    def _around(self, points: tuple[Floats, Points], scale: str) -> list[Neighbourhoods]:
        return [space.around(x) for space, x in zip(self.spaces_[scale], points, strict=True)]


def compare(Z: Neighbourhoods, P: Neighbourhoods, epsilon: float) -> Floats:
    """The N × 3 features of one scale: spatial GW, semantic GW and entropy."""
    return discrepancies(Z, P, Reading(epsilon=epsilon))
