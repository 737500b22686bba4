"""Algorithm 1 of paper 2 (section 4 and appendix K): six cross-space features, and an SVM.

1. An image becomes a point of the model's embedding space Z, and a point of a second space P,
   which is its pixels rounded to primes under a secret key.
2. In each space it has two neighbourhoods: the nearest references (the local scale) and the
   nearest class centroids (the global scale).
3. At each scale, three features compare the neighbourhood in Z with the one in P.
4. An SVM reads the six features, and says whether the image was attacked.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted
from torch import nn

from advgeom import _checks as check
from advgeom._checks import Floats
from advgeom.data.images import as_images
from advgeom.theory.gw import entropic_gw
from advgeom.theory.primes import MAX_K, make_key, prime_quantize
from advgeom.vision.inference import batches, embed, logits
from advgeom.vision.neighbourhoods import Neighbourhoods, Points, QuantizedImages, Space, centroids
from advgeom.vision.sanity import require_deterministic, require_several_classes

SCALES = ("local", "global")
BLOCK = 1000  # images. GW is quickest on many problems at once
MAX_ITER = 10_000
SecondSpace = Callable[[np.ndarray], ArrayLike]
Comparison = Callable[[Neighbourhoods, Neighbourhoods, float], Floats]
"""A comparison maps the neighbourhoods in Z and in P, and ε, to one feature for each image."""


def quantize(images: np.ndarray, key: np.ndarray, k: int | None) -> Floats:
    """Round each pixel to a prime over 10^k. With ``k=None``, only scale it to [0, 1]."""
    if k is not None:
        return prime_quantize(images, key, k)
    return images / 255 if images.dtype == np.uint8 else images


def spatial_gw(Z: Neighbourhoods, P: Neighbourhoods, epsilon: float) -> Floats:
    """Return g₁, the GW energy between the two normalised matrices of distances."""
    return _gw_energy(normalised(Z.distances), normalised(P.distances), None, None, epsilon)


def semantic_gw(Z: Neighbourhoods, P: Neighbourhoods, epsilon: float) -> Floats:
    """Return g₂, the GW energy between the two histograms of labels, under the 0/1 metric.

    Under that metric only the sorted histograms matter, so each distinct pair is solved once.
    """
    K = Z.indices.shape[1]
    pairs = np.sort(np.stack([Z.histograms, P.histograms], axis=1))
    pairs = pairs[:, :, -K:]  # K neighbours fill at most K classes
    distinct, which = np.unique(pairs, axis=0, return_inverse=True)
    p, q = distinct.swapaxes(0, 1)
    metric = 1 - np.eye(p.shape[1])
    return _gw_energy(metric, metric, p, q, epsilon)[which.ravel()]


def jensen_shannon(Z: Neighbourhoods, P: Neighbourhoods, epsilon: float) -> Floats:
    """Return h, the Jensen-Shannon divergence of the two histograms, in nats. It needs no ε."""
    p, q = Z.histograms, P.histograms
    mixture = (p + q) / 2
    return (rel_entr(p, mixture) + rel_entr(q, mixture)).sum(axis=1) / 2


COMPARISONS: Mapping[str, Comparison] = {
    "spatial GW": spatial_gw,
    "semantic GW": semantic_gw,
    "entropy": jensen_shannon,
}


def discrepancies(
    around: Callable[[str], Sequence[Neighbourhoods]],
    epsilon: float,
    comparisons: Mapping[str, Comparison] = COMPARISONS,
) -> dict[str, Floats]:
    """Return the features by name. ``around(scale)`` gives the neighbourhoods in Z and in P."""
    features = {}
    for scale in SCALES:
        Z, P = around(scale)
        for name, compare in comparisons.items():
            features[f"{scale} {name}"] = compare(Z, P, epsilon)
    return features


def normalised(distances: Floats) -> Floats:
    """Divide each of N matrices by its largest entry, since Z and P have different units."""
    largest = distances.max(axis=(1, 2), keepdims=True)
    return distances / np.where(largest > 0, largest, 1)


def _gw_energy(A: Floats, B: Floats, p: Floats | None, q: Floats | None, epsilon: float) -> Floats:
    result = entropic_gw(A, B, p, q, epsilon, max_iter=MAX_ITER)
    if not result.converged.all():
        failed = np.sum(~result.converged)
        warnings.warn(f"{failed} GW problems did not converge", ConvergenceWarning, 2)
    return result.energy


class CrossSpaceFeatures(TransformerMixin, BaseEstimator):
    """Algorithm 1 without its SVM: fitted on labelled clean references, it maps images to features.

    At each scale an image has one neighbourhood in the model's embedding space Z and one in a
    second space P. They are compared by the GW energy of their distance matrices (each divided by
    its maximum), the GW energy of their label histograms under the 0/1 metric, and the
    Jensen-Shannon divergence of those histograms, in nats.

    Args:
        model: A torch classifier. Z is the input of its last linear layer.
        second_space: A function that defines P. It is given a batch of images, as a float32 array
            of shape N × C × H × W in [0, 1], and returns an array or a tensor of shape N × d.
            Each row must depend on its own image alone. The default, ``None``, is the paper's
            prime quantizer, and only that uses ``k`` and ``random_state``. The estimator's
            ``repr`` shows the function's, so keep any key of your own in a closure, and not in
            a ``functools.partial``.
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
        second_space: SecondSpace | None = None,
        k: int | None = 4,
        n_local: int = 8,
        n_global: int = 3,
        epsilon: float = 0.5,
        random_state: int | None = None,
    ) -> None:
        self.model = model
        self.second_space = second_space
        self.k = k
        self.n_local = n_local
        self.n_global = n_global
        self.epsilon = epsilon
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Index the reference images ``X``, of classes ``y``. Keep them apart from any query.

        One copy of them is kept, of their own type: 8-bit images take a byte for each value.
        With a ``second_space``, its rows are kept instead, at eight bytes for each value.
        """
        X = as_images("references", X).copy()
        y = check.labels("the references' labels", y, len(X))
        if (y != y).any():
            raise ValueError(f"the {len(X)} references need one label each, and none may be NaN")
        classes, labels = np.unique(y, return_inverse=True)
        check.integer("n_local (at most the number of references)", self.n_local, 2, len(X))
        check.integer("n_global (at most the number of classes)", self.n_global, 2, len(classes))
        if self.second_space is not None and not callable(self.second_space):
            raise ValueError("second_space must be a function from N images to an N × d array")
        k = None if self.k is None else check.integer("k", self.k, 1, MAX_K)
        self._epsilon = check.positive("epsilon", self.epsilon)
        require_deterministic(self.model, X)

        self._key = make_key(X.shape[1:], self.random_state)
        self._quantize = partial(quantize, k=k)
        self._second_space = self.second_space
        both = self._points(X)
        self.spaces_ = {
            "local": [Space(points, labels, self.n_local) for points in both],
            "global": [
                Space(centroids(points, labels), np.arange(len(classes)), self.n_global)
                for points in both
            ],
        }
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Return the N × 6 features, in the order of :meth:`get_feature_names_out`."""
        X = self._queries(X)
        blocks = []
        for rows in gen_batches(len(X), BLOCK):
            around = partial(self._around, self._points(X[rows]))
            features = discrepancies(around, self._epsilon)
            blocks.append(np.column_stack(list(features.values())))
        return np.concatenate(blocks)

    def neighbourhoods(
        self, X: ArrayLike, scale: Literal["local", "global"] = "local"
    ) -> list[Neighbourhoods]:
        """Return each image's neighbourhood in Z and in P, at the "local" or the "global" scale."""
        check.choice("scale", scale, *SCALES)
        return self._around(self._points(self._queries(X)), scale)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the six features."""
        return np.array([f"{scale} {name}" for scale in SCALES for name in COMPARISONS], object)

    def _queries(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        X = as_images("X", X)
        if X.shape[1:] != self._key.shape:
            raise ValueError(f"X has images of {X.shape[1:]}, the references of {self._key.shape}")
        return X

    def _points(self, X: np.ndarray) -> tuple[Floats, Points]:
        """Return the images as points of Z and as points of P."""
        z = embed(self.model, X)
        if self._second_space is None:
            return z, QuantizedImages(X, self._quantize, self._key)
        return z, _checked_rows(self._second_space, X)

    def _around(self, points: tuple[Floats, Points], scale: str) -> list[Neighbourhoods]:
        Z, P = self.spaces_[scale]
        z, p = points
        _require_same_width(p, P.points)
        return [Z.around(z), P.around(p)]


def _checked_rows(second_space: SecondSpace, images: np.ndarray) -> Floats:
    """Apply a user's function a batch at a time, to floats whatever the type of the images."""
    found = []
    for rows in batches(images):
        batch = (images[rows] / (255 if images.dtype == np.uint8 else 1)).astype(np.float32)
        points = check.array("second_space's result", second_space(batch), len(batch), None)
        found.append(points.copy())  # the function may use its buffer again
        _require_same_width(points, found[0])
    return np.concatenate(found)


def _require_same_width(points: Points, earlier: Points) -> None:
    if points.shape[1] != earlier.shape[1]:
        raise ValueError(
            f"second_space must return rows of one length, but it returned {earlier.shape[1]} "
            f"values for one image and {points.shape[1]} for another"
        )


class CrossSpaceDetector(ClassifierMixin, BaseEstimator):
    """Algorithm 1 as a scikit-learn classifier, which tells attacked images from clean ones.

    Args:
        model: The torch classifier under attack.
        references: Clean images in which to look for neighbours. Keep them apart from the images
            given to :meth:`fit` and :meth:`predict`.
        reference_labels: Their classes.
        second_space: A function from N × C × H × W images to their N × d points in P, as for
            ``CrossSpaceFeatures``. The default is the prime quantizer.
        k, n_local, n_global, epsilon, random_state: As for ``CrossSpaceFeatures``.
        C: The regularisation of the RBF SVM.
    """

    def __init__(
        self,
        model: nn.Module,
        references: ArrayLike,
        reference_labels: ArrayLike,
        *,
        second_space: SecondSpace | None = None,
        k: int | None = 4,
        n_local: int = 8,
        n_global: int = 3,
        epsilon: float = 0.5,
        C: float = 1.0,
        random_state: int | None = None,
    ) -> None:
        self.model = model
        self.references = references
        self.reference_labels = reference_labels
        self.second_space = second_space
        self.k = k
        self.n_local = n_local
        self.n_global = n_global
        self.epsilon = epsilon
        self.C = C
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from images ``X``, where ``y`` is true for the attacked ones."""
        X = as_images("X", X)
        y = check.labels("y", y, len(X))
        if len(np.unique(y)) != 2:
            raise ValueError(
                f"y must mark each of the {len(X)} images as clean or attacked, with some of each"
            )
        C = check.positive("C", self.C)
        features = CrossSpaceFeatures(
            self.model,
            second_space=self.second_space,
            k=self.k,
            n_local=self.n_local,
            n_global=self.n_global,
            epsilon=self.epsilon,
            random_state=self.random_state,
        )
        features.fit(self.references, self.reference_labels)
        outputs = logits(self.model, self.references)
        labels = check.labels("reference_labels", self.reference_labels, len(outputs))
        require_several_classes(outputs, labels)
        table = features.transform(X)
        # scikit-learn's gamma="scale", as a number that an attacker's surrogate can read.
        gamma = 1 / (table.shape[1] * table.var()) if table.var() > 0 else 1.0
        self.svm_ = SVC(kernel="rbf", C=C, gamma=gamma).fit(table, y)
        self.features_ = features
        self.classes_ = self.svm_.classes_
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return the SVM's score for each image: positive means attacked."""
        check_is_fitted(self)
        return self.svm_.decision_function(self.features_.transform(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the verdict on each image, in the terms of the ``y`` given to :meth:`fit`."""
        check_is_fitted(self)
        return self.svm_.predict(self.features_.transform(X))
