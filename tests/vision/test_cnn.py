import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binomtest
from torch import nn

from advgeom.data import fashion_sample
from advgeom.store import model_fingerprint
from advgeom.vision import cnn, embed, predict, small_cnn


def test_the_cnn_classifies_held_out_images(model):
    data = fashion_sample("test")
    right = np.sum(predict(model, data.images) == data.labels)
    assert binomtest(int(right), len(data), 0.8, "greater").pvalue < 1e-4


def test_the_embedding_is_what_the_last_layer_reads(model, queries):
    x = torch.tensor(queries.images / 255).float()
    assert_allclose(embed(model, queries.images), model[:-1](x).detach(), atol=1e-4)
    assert_array_equal(embed(nn.Flatten(), x), x.flatten(1))


@pytest.mark.parametrize("shape", [(3, 2, 8, 8), (1, 2, 7, 9), (2, 4, 6)])
def test_the_quick_pooling_is_torchs(shape):
    x = torch.tensor(np.random.default_rng(0).integers(3, size=shape)).float()  # with many ties
    ours = cnn.QuickMaxPool2d()
    theirs = nn.MaxPool2d(2)
    assert torch.equal(ours(x), theirs(x))
    x.requires_grad_()
    assert torch.equal(*(torch.autograd.grad(pool(x).sum(), x)[0] for pool in (ours, theirs)))


@pytest.mark.slow
def test_the_recipe_gives_a_network_as_good_as_the_shipped_one(model, tmp_path, monkeypatch):
    monkeypatch.setenv("ADVGEOM_CACHE", str(tmp_path))
    state = torch.get_rng_state()
    other = small_cnn(seed=1)
    assert torch.equal(torch.get_rng_state(), state)
    assert model_fingerprint(other) != model_fingerprint(model)
    data = fashion_sample("test")
    ours, shipped = (predict(one, data.images) == data.labels for one in (other, model))
    assert binomtest(int(np.sum(ours & ~shipped)), int(np.sum(ours != shipped))).pvalue > 1e-3


@pytest.mark.slow
def test_it_loads_from_an_empty_cache_without_training(model, tmp_path, monkeypatch):
    monkeypatch.setenv("ADVGEOM_CACHE", str(tmp_path))
    code = """
import sys, torch
torch.optim.AdamW.step = None  # so that it cannot train
from advgeom.store import model_fingerprint
from advgeom.vision import small_cnn
print(model_fingerprint(small_cnn()), *sys.modules)
"""
    weights, *modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert weights == model_fingerprint(model)
    assert not {"foolbox", "pyautoattack", "transformers"} & set(modules)
