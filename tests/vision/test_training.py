import numpy as np
import pytest
import torch
from torch import nn

from advgeom.experiments.paper2.networks import FourierNet
from advgeom.store import Store
from advgeom.vision import predict
from advgeom.vision.training import train, trained


class Countdown:
    """The cross-entropy, which fails if more than some steps are asked for."""

    def __init__(self, steps):
        self.left = iter(range(steps))

    def __call__(self, model, x, y):
        next(self.left)
        return nn.functional.cross_entropy(model(x), y)

    def cache_key(self):
        return None


@pytest.fixture
def run(references, tmp_path, monkeypatch):
    """Train for the ten steps of two epochs, with a checkpoint after every third."""
    monkeypatch.setattr("advgeom.vision.training.SAVE_EVERY", 3)

    def run(steps, rate=5e-3):
        torch.manual_seed(0)
        layers = nn.Conv2d(1, 4, 7, 7), nn.BatchNorm2d(4), nn.Conv2d(4, 10, 4), nn.Flatten()
        model = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # as our ResNet is
        train(model, references, 2, rate, shift=1, loss=Countdown(steps), store=Store(tmp_path))
        return model.state_dict()

    return run


def test_stopped_training_resumes_with_the_same_result(run, tmp_path):
    whole = run(10)
    with pytest.raises(StopIteration):
        run(7)
    torch.testing.assert_close(run(4), whole, rtol=0, atol=0)
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_of_other_settings_or_a_damaged_one_is_not_used(run, tmp_path):
    whole = run(10)
    with pytest.raises(StopIteration):
        run(7)
    with pytest.raises(StopIteration):
        run(2, rate=1e-3)
    (checkpoint,) = tmp_path.iterdir()
    with pytest.raises(StopIteration):
        run(4, rate=1e-3)
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    torch.testing.assert_close(run(10), whole, rtol=0, atol=0)


def test_trained_weights_are_kept_for_the_same_network_data_and_settings(references, tmp_path):
    def weights(steps, data=references[:100], rate=1e-2, bias=True):
        loss = Countdown(steps)
        model = trained(
            lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 10, bias=bias)),
            lambda model: train(model, data, 1, rate, loss=loss),
            Store(tmp_path),
        )
        return model.state_dict()

    state = torch.get_rng_state()
    torch.testing.assert_close(weights(steps=1), weights(steps=0), rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state())
    for change in ({"data": references[1:101]}, {"rate": 1e-3}, {"bias": False}):
        with pytest.raises(StopIteration):
            weights(steps=0, **change)


@pytest.mark.slow
def test_the_fourier_net_learns(references, queries):
    torch.manual_seed(0)
    model = train(FourierNet((1, 28, 28)), references, epochs=10, rate=5e-3, shift=1, mirror=True)
    assert np.mean(predict(model, queries.images) == queries.labels) > 0.4
