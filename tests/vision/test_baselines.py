import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import mannwhitneyu
from sklearn.metrics import roc_auc_score
from torch import nn

from advgeom.experiments.paper2.networks import ResNet18
from advgeom.vision import embed
from advgeom.vision.attacks import corruptions
from advgeom.vision.baselines import (
    MagNet,
    Mahalanobis,
    MetaDetector,
    feature_squeezing,
    layer_means,
)
from advgeom.vision.training import train


def auc(clean, attacked):
    return roc_auc_score([0] * len(clean) + [1] * len(attacked), np.r_[clean, attacked])


def test_mahalanobis_matches_scipy():
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    X, queries = rng.normal(size=(60, 4)) * [1, 2, 3, 4] + labels[:, None], rng.normal(size=(5, 4))
    means = np.array([X[labels == c].mean(axis=0) for c in range(3)])
    inverse = np.linalg.inv(np.cov((X - means[labels]).T, bias=True))
    expected = cdist(queries, means, "mahalanobis", VI=inverse).min(axis=1) ** 2
    assert Mahalanobis(X, labels + 7).score(queries) == pytest.approx(expected)


def test_the_last_layers_mean_is_the_embedding(queries):
    model, x = ResNet18(), queries.images[:4]
    means = layer_means(model, [f"body.encoder.stages.{i}" for i in range(4)], x)
    assert [m.shape[1] for m in means] == [64, 128, 256, 512]
    assert means[-1] == pytest.approx(embed(model, x), abs=1e-5)


def test_a_transformers_layer_is_averaged_over_its_tokens():
    model = nn.Sequential(nn.Flatten(1, 2), nn.Flatten())  # a row of pixels is a token
    images = np.random.default_rng(0).random((2, 1, 5, 3))
    (means,) = layer_means(model, ["0"], images)
    assert means == pytest.approx(images[:, 0].mean(axis=1))


def test_squeezing_removes_a_lone_pixel():
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 2, bias=False))
    model[1].weight.data = torch.tensor([[np.log(3)], [0.0]]).float().expand(2, 16)
    images = np.zeros((2, 1, 4, 4), np.uint8)
    images[1, 0, 2, 2] = 255  # takes the probabilities from 1 : 1 to 3 : 1
    assert feature_squeezing(model, images) == pytest.approx([0, 0.5], abs=1e-6)


@pytest.mark.slow
def test_magnet_learns_to_notice_noise(references, queries):
    torch.manual_seed(0)
    noisy = corruptions.with_fourier_noise(queries.images / 255, np.random.default_rng(0)).clip(
        0, 1
    )

    def notices(magnet):
        errors = magnet.score(noisy), magnet.score(queries.images)
        return mannwhitneyu(*errors, alternative="greater").pvalue < 1e-12

    magnet = MagNet(1)
    assert not notices(magnet)
    assert notices(train(magnet, references, epochs=20, rate=1e-2, loss=MagNet.loss))


def test_magnet_learns_from_crops_of_large_images_and_scores_them_whole():
    images = np.random.default_rng(0).random((3, 1, 40, 100))
    magnet = MagNet(1, width=2)
    shapes = []
    magnet.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape[2:]))
    assert magnet.fit(images, epochs=2).score(images).shape == (3,)
    assert shapes == [(40, 64), (40, 64), (40, 100)]


def test_the_meta_detector_learns_and_follows_its_support(references, queries):
    torch.manual_seed(0)
    clean, test = references.images[:, :, ::2, ::2], queries.images[:, :, ::2, ::2]
    detector = MetaDetector(1, width=8)
    detector.meta_train(clean, [255 - clean], episodes=60)

    def score(*support):
        return auc(*(detector.score(*support, x) for x in (test, 255 - test)))

    pair = clean[:1], 255 - clean[:1]
    assert score(*pair) > 0.95
    swapped, straight = (detector.score(*support, 255 - test) for support in (pair[::-1], pair))
    assert swapped.mean() < straight.mean()


def test_the_baselines_refuse_arrays_that_do_not_match(queries):
    with pytest.raises(ValueError, match="labels"):
        Mahalanobis(np.eye(4), [0, 1])
    with pytest.raises(ValueError, match="features"):
        Mahalanobis(np.eye(4), [0, 0, 1, 1]).score(np.eye(3))
    with pytest.raises(ValueError, match="clean's shape"):
        MetaDetector(1).meta_train(queries.images, [queries.images[:5]], episodes=1)
