"""The score of a tolerant detector: how much more like an attack than a harmless image."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from torch import Tensor

from advgeom._checks import Floats
from advgeom.tools.detect.calibrated.score import moments, standardised

HIDDEN_UNITS = 64
PENALTY = 3  # scikit-learn's alpha
ITERATIONS = 200  # of L-BFGS, which need not converge


@dataclass(frozen=True, eq=False)
class TolerantScore:
    """The log-odds of an attack, by a network with one hidden layer.

    A linear score does worse, since a faint attack lies between a clean image and a noisy one.
    In each layer's array, the first row is the bias.
    """

    centre: Floats
    spread: Floats
    hidden: Floats
    output: Floats
    """A column for each attack, which gives its log-odds against a harmless image."""

    @classmethod
    def fit(cls, harmless: Floats, attacks: Sequence[Floats]) -> Self:
        """Learn from the rows of features of harmless images, and of each attack."""
        centre, spread = moments(harmless)
        classes = [harmless, *attacks]
        rows = standardised(torch.tensor(np.concatenate(classes)), centre, spread).numpy()
        labels = np.repeat(range(len(classes)), [len(part) for part in classes])
        network = MLPClassifier(
            HIDDEN_UNITS, solver="lbfgs", alpha=PENALTY, max_iter=ITERATIONS, random_state=0
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(rows, labels)
        hidden, output = map(np.vstack, zip(network.intercepts_, network.coefs_, strict=True))
        if len(attacks) > 1:  # for two classes, scikit-learn's one output is the log-odds already
            output = output[:, 1:] - output[:, :1]
        return cls(centre, spread, hidden, output)

    def __call__(self, rows: Tensor) -> Tensor:
        return self.log_odds(rows).logsumexp(dim=1)

    def log_odds(self, rows: Tensor) -> Tensor:
        """Of each attack, against a harmless image."""
        hidden, output = rows.new_tensor(self.hidden), rows.new_tensor(self.output)
        units = (standardised(rows, self.centre, self.spread) @ hidden[1:] + hidden[0]).relu()
        return units @ output[1:] + output[0]

    def scores(self, rows: Floats) -> Floats:
        """The score of each row of an array."""
        return self(torch.tensor(rows)).numpy()
