"""Feature Squeezing, and two detectors of the Adversarial Robustness Toolbox (ART).

ART's take their architecture from the user. They learn from the very images that ours does.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from advgeom._checks import Floats
from advgeom._torch import last_linear_call
from advgeom.experiments.paper2.tables import Sets
from advgeom.tools.detect.calibrated.tolerant_score import HIDDEN_UNITS
from advgeom.vision import embed
from advgeom.vision.baselines.feature_squeezing import feature_squeezing

BATCH = 32
EPOCHS = 15
RATE = 1e-3  # Adam's
Score = Callable[[np.ndarray], Floats]


def scores(
    model: nn.Module, images: np.ndarray, is_attacked: np.ndarray, sets: Sets, name: str
) -> dict[str, Floats]:
    """Train one rival on the ``images``, and score each of the ``sets``."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        score = LEARNERS[name](model, images, is_attacked)
    return {key: score(part) for key, part in sets.items()}


def _squeezing(model: nn.Module, images: np.ndarray, is_attacked: np.ndarray) -> Score:
    return partial(feature_squeezing, model)


def _on_activations(model: nn.Module, images: np.ndarray, is_attacked: np.ndarray) -> Score:
    """A network as wide as ours, on the classifier's last hidden layer."""
    width = embed(model, images[:1]).shape[1]
    head = nn.Sequential(nn.Linear(width, HIDDEN_UNITS), nn.ReLU(), nn.Linear(HIDDEN_UNITS, 2))
    body = _wrapped(nn.Sequential(_Embedding(model)), images.shape[1:], trained=False)
    detector = _art().defences.detector.evasion.BinaryActivationDetector(
        body, _wrapped(head, (width,)), layer=0
    )
    return _trained(detector, images, is_attacked)


def _on_inputs(model: nn.Module, images: np.ndarray, is_attacked: np.ndarray) -> Score:
    """A small CNN on the pixels."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((images.shape[1], 16), (16, 32), (32, 32)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride=2), nn.BatchNorm2d(outputs), nn.ReLU()]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 2))
    wrapped = _wrapped(network, images.shape[1:])
    detector = _art().defences.detector.evasion.BinaryInputDetector(wrapped)
    return _trained(detector, images, is_attacked)


def _trained(detector: Any, images: np.ndarray, is_attacked: np.ndarray) -> Score:
    one_hot = np.eye(2)[is_attacked.astype(int)]
    detector.fit(images / np.float32(255), one_hot, batch_size=BATCH, nb_epochs=EPOCHS)

    def log_odds(batch: np.ndarray) -> Floats:
        report, _ = detector.detect(batch / np.float32(255), batch_size=BATCH)
        harmless, attacked = report["predictions"].T
        return attacked - harmless

    return log_odds


def _wrapped(network: nn.Module, shape: tuple[int, ...], trained: bool = True) -> Any:
    optimiser = torch.optim.Adam(network.parameters(), RATE) if trained else None
    device = "gpu" if any(weight.is_cuda for weight in network.parameters()) else "cpu"
    return _art().estimators.classification.PyTorchClassifier(
        network, nn.CrossEntropyLoss(), shape, 2, optimiser, device_type=device
    )


def _art() -> Any:
    try:
        import art.defences.detector.evasion
    except ImportError:
        raise ValueError("this recipe needs ART: install advgeom[test]") from None
    return art


class _Embedding(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    @torch.no_grad()
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        with last_linear_call(self.model) as calls:
            self.model(x)
        ((_, embeddings),) = calls
        return embeddings.flatten(1)


LEARNERS = {
    "Feature Squeezing": _squeezing,
    "ART, activations": _on_activations,
    "ART, inputs": _on_inputs,
}
