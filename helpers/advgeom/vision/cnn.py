"""The small classifier that the live cells of Part II attack."""

import torch
from safetensors.numpy import load_file
from torch import nn

from advgeom._checks import Arrays
from advgeom.data import fashion_sample
from advgeom.data.builtin import SAMPLES
from advgeom.store import Store
from advgeom.vision.inference import as_tensor

WEIGHTS = SAMPLES / "small-cnn.safetensors"
CLASSES = 10
EMBEDDING = 64
EPOCHS = 12
BATCH = 64
PEAK_RATE = 3e-3  # of the one-cycle schedule
WEIGHT_DECAY = 0.05


def small_cnn(seed: int = 0) -> nn.Sequential:
    """Return a two-layer CNN with a 64-dimensional embedding, trained on the built-in training
    images.

    The weights for seed 0 ship with the package, so that every machine has the same network. For
    another seed, the first call trains it and stores the weights in the cache.
    """
    with torch.random.fork_rng(devices=[]):
        weights = load_file(WEIGHTS) if seed == 0 else Store().call(trained_weights, seed)
        model = _network()
    model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    for place, layer in enumerate(model):
        if isinstance(layer, nn.MaxPool2d):
            model[place] = QuickMaxPool2d()
    return model.eval()


class QuickMaxPool2d(nn.MaxPool2d):
    """``MaxPool2d(2)``, with the same values and gradients.

    Torch's own always finds where each maximum lies, which only a gradient needs. On a CPU that
    takes half of this network's forward pass.
    """

    def __init__(self) -> None:
        super().__init__(2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.requires_grad:
            return super().forward(x)
        upper, lower = x.unfold(-2, 2, 2).unbind(-1)
        left, right = torch.maximum(upper, lower).unfold(-1, 2, 2).unbind(-1)
        return torch.maximum(left, right)


def _network() -> nn.Sequential:
    side = 28 // 4  # each pooling halves it
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.BatchNorm2d(32),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * side * side, EMBEDDING),
        nn.ReLU(),
        nn.Linear(EMBEDDING, CLASSES),
    )


@torch.enable_grad()
def trained_weights(seed: int) -> Arrays:
    """Train the network. With seed 0, on one thread, this made the weights that ship."""
    data = fashion_sample("train")
    torch.manual_seed(seed)
    model = _network()
    x = as_tensor(data.images, model)
    y = torch.from_numpy(data.labels)
    steps = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(x)).split(BATCH)]
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, PEAK_RATE, total_steps=len(steps))
    for rows in steps:
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return {name: weight.numpy() for name, weight in model.state_dict().items()}
