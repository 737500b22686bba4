"""A differentiable stand-in for Algorithm 1, whose features are constant almost everywhere."""

import numpy as np
import torch
from torch import Tensor

from advgeom._torch import last_linear_call
from advgeom.vision import CrossSpaceDetector
from advgeom.vision.features import SCALES, Space


def differentiable(detector: CrossSpaceDetector, x: Tensor) -> Tensor:
    """The detector's own score, with the gradient of a softened copy.

    In the copy, neighbours fade out with their distance, GW is the energy of the product coupling,
    and the quantizer's gradient is 1.
    """
    with last_linear_call(detector.model) as calls:
        detector.model(x)
    points, soft = (calls[0][1].flatten(1), x.flatten(1)), []
    for scale in SCALES:
        spaces = detector.features_.spaces_[scale]
        (a, a2, p), (b, b2, q) = map(_softened, spaces, points)
        mixed = (1 - p.square().sum(dim=1), 1 - q.square().sum(dim=1))
        soft += [a2 + b2 - 2 * a * b, sum(mixed) - 2 * mixed[0] * mixed[1]]
        soft += [_entropy((p + q) / 2) - (_entropy(p) + _entropy(q)) / 2]
    features, svm = torch.column_stack(soft), detector.svm_
    like = features.new_tensor
    features = like(detector.features_.transform(x)) + features - features.detach()
    squared = (features[:, None] - like(svm.support_vectors_)).square().sum(dim=2)
    return (-svm._gamma * squared).exp() @ like(svm.dual_coef_[0]) + svm.intercept_[0]


def _softened(space: Space, queries: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean distance and squared distance within a soft neighbourhood, and its histogram."""
    K, queries = space.index.n_neighbors, queries.double()
    wider = min(3 * K, len(space.points))
    rows = space.index.kneighbors(queries.detach().cpu().numpy(), wider, return_distance=False)
    near = queries.new_tensor(space.points[rows])
    radii = (near - queries[:, None]).norm(dim=2)
    weights = ((radii[:, K - 1, None] - radii) / (radii.std(dim=1, keepdim=True) + 1e-9)).sigmoid()
    weights = weights / weights.sum(dim=1, keepdim=True)
    C = torch.cdist(near, near)
    C = C / (C[:, :K, :K].amax(dim=(1, 2), keepdim=True) + 1e-9)
    mean, square = (torch.einsum("ni,nij,nj->n", weights, C**power, weights) for power in (1, 2))
    classes = queries.new_tensor(np.take(space.one_hot, space.labels[rows], axis=0))
    return mean, square, torch.einsum("ni,nic->nc", weights, classes)


def _entropy(p: Tensor) -> Tensor:
    return -(p * (p + 1e-6).log()).sum(dim=1)
