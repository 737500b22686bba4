"""Algorithm 1 of paper 2, as published: six cross-space features and an SVM."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.svm import SVC
from sklearn.utils.validation import check_is_fitted
from torch import nn

from advgeom import _checks as check
from advgeom._checks import Floats
from advgeom.data.images import as_images
from advgeom.vision.features import CrossSpaceFeatures
from advgeom.vision.inference import logits
from advgeom.vision.sanity import require_several_classes


class CrossSpaceDetector(ClassifierMixin, BaseEstimator):
    """Tells attacked images from clean ones, as a scikit-learn classifier.

    Args:
        model: The torch classifier under attack.
        references: Clean images in which to look for neighbours. Keep them apart from the images
            given to :meth:`fit` and :meth:`predict`.
        reference_labels: Their classes.
        k, n_local, n_global, epsilon, random_state: As for ``CrossSpaceFeatures``.
        C: The regularisation of the RBF SVM.
    """

    def __init__(
        self,
        model: nn.Module,
        references: ArrayLike,
        reference_labels: ArrayLike,
        *,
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
        """The SVM's score for each image: positive means attacked."""
        check_is_fitted(self)
        return self.svm_.decision_function(self.features_.transform(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The verdict on each image, in the terms of the ``y`` given to :meth:`fit`."""
        check_is_fitted(self)
        return self.svm_.predict(self.features_.transform(X))
