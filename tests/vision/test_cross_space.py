import numpy as np
import ot
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, jensenshannon
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from sklearn.utils import estimator_checks

from advgeom import CrossSpaceDetector, make_key, prime_quantize
from advgeom.vision import CrossSpaceFeatures, embed, pgd


@pytest.fixture(scope="module")
def features(model, references):
    return CrossSpaceFeatures(model, random_state=0).fit(references.images, references.labels)


@pytest.fixture
def detector(model, references):
    return CrossSpaceDetector(model, references.images, references.labels, random_state=0)


@pytest.fixture(scope="module")
def task(model, queries):
    """Successful attacks, each after its clean source."""
    attacked = pgd(model, queries.images, queries.labels)
    pairs = np.stack([queries.images, attacked.images], axis=1)[attacked.success]
    return pairs.reshape(-1, 1, 28, 28), np.tile([False, True], len(pairs))


def by_pot(spaces, labels, K):
    """The three features of one scale, from each space's points and query."""
    matrices, histograms = [], []
    for points, query in spaces:
        near = np.linalg.norm(points - query, axis=1).argsort()[:K]
        matrices.append(cdist(points[near], points[near]))
        histograms.append(np.bincount(labels[near], minlength=10) / K)
    p, q = (h[h > 0] for h in histograms)
    gw = ot.gromov.entropic_gromov_wasserstein2
    return [
        gw(*(C / C.max() for C in matrices), epsilon=0.5),
        gw(1 - np.eye(len(p)), 1 - np.eye(len(q)), p, q, epsilon=0.5),
        jensenshannon(*histograms) ** 2,
    ]


def row_means(images):
    return images.mean(axis=(1, 3))


@pytest.mark.parametrize("options", [{"k": 2}, {}, {"k": None}, {"second_space": row_means}])
def test_the_six_features_against_pot(model, references, task, options):
    images, key = np.concatenate([references.images, task[0][:20]]), make_key((1, 28, 28), 0)
    k = options.get("k", 4)
    pixels = prime_quantize(images, key, k) if k else images / 255
    if "second_space" in options:
        pixels = images[:, 0].sum(axis=2) / (28 * 255)
    spaces = [np.split(x, [600]) for x in (embed(model, images), pixels.reshape(620, -1))]
    centroids = [
        np.array([x[references.labels == c].mean(0) for c in range(10)]) for x, _ in spaces
    ]
    expected = [
        by_pot([(x, y[i]) for x, y in spaces], references.labels, 8)
        + by_pot([(c, y[i]) for c, (_, y) in zip(centroids, spaces, strict=True)], np.arange(10), 3)
        for i in range(20)
    ]
    fitted = CrossSpaceFeatures(model, random_state=0, **options).fit(
        references.images, references.labels
    )
    assert_allclose(fitted.transform(task[0][:20]), expected, atol=1e-6)


def test_a_second_space_is_given_floats_and_may_return_a_tensor(detector, task):
    def as_tensor(images):
        assert images.dtype == np.float32 and images.max() <= 1
        return torch.from_numpy(row_means(images)).requires_grad_()

    X, y = task[0][:40], task[1][:40]
    own = clone(detector.set_params(second_space=as_tensor)).fit(X, y).features_
    plain = CrossSpaceFeatures(detector.model, second_space=row_means)
    plain.fit(detector.references, detector.reference_labels)
    assert_allclose(own.transform(X / 255), plain.transform(X), atol=1e-6)


@pytest.mark.parametrize(
    ("second_space", "message"),
    [
        ("pixels", "must be a function"),
        (lambda x: x, "must have shape"),
        (lambda x: row_means(x)[1:], "must have shape"),
        (lambda x: row_means(x)[:, :0], "is empty"),
        (lambda x: row_means(x) * np.nan, "NaN"),
        (lambda x: row_means(x) + np.inf, "infinite"),
        (lambda x: [["a"]] * len(x), "real numbers"),
        (lambda x: np.ones((len(x), len(x))), "one length"),  # among the references
        (lambda x: np.ones((len(x), min(len(x), 5))), "one length"),  # for the queries
    ],
)
def test_a_bad_second_space_is_explained(detector, task, second_space, message):
    with pytest.raises(ValueError, match=f"^second_space.*{message}"):
        detector.set_params(second_space=second_space).fit(task[0][:4], task[1][:4])


def test_features_depend_on_neither_batch_nor_format(features, queries):
    together = features.transform(queries.images)
    assert_allclose(features.transform(queries.images[-1:]), together[-1:], atol=1e-6)
    floats = torch.tensor(queries.images[:9]) / 255 - 3e-8
    assert_allclose(features.transform(floats), together[:9], atol=1e-4)


def test_identical_references_give_no_nan(model, queries):
    blank = np.zeros((9, 1, 28, 28), np.uint8)
    found = CrossSpaceFeatures(model).fit(blank, list("abcabcabc")).transform(queries.images[:2])
    assert_allclose(found[:, [0, 3]], 0)


def test_the_detector_is_an_svm_on_the_features(detector, features, task):
    X, y = task
    svm = SVC(kernel="rbf", C=1).fit(features.transform(X[:140]), y[:140])
    assert detector.fit(X[:140], y[:140]) is detector
    scores = detector.decision_function(X[140:])
    assert_allclose(scores, svm.decision_function(features.transform(X[140:])))
    assert_array_equal(detector.predict(X[140:]), scores > 0)
    assert detector.score(X[140:], y[140:]) > 0.55


def test_scikit_learn_conventions(detector, task):
    for name in ("no_attributes_set_in_init", "get_params_invariance"):
        getattr(estimator_checks, f"check_{name}")("detector", detector)
    X, y = task[0][:40], np.where(task[1][:40], "attacked", "clean")
    search = GridSearchCV(detector, {"n_local": [4, 6]}, cv=2, error_score="raise").fit(X, y)
    best = search.best_estimator_
    assert best.features_.neighbourhoods(X)[0].indices.shape == (40, search.best_params_["n_local"])
    assert set(best.predict(X)) <= {"attacked", "clean"}
    with pytest.raises(NotFittedError):
        clone(best).predict(X)


def test_the_default_key_is_fresh_and_never_shown(detector, task):
    detector.set_params(random_state=None)
    one, other = (clone(detector).fit(task[0][:4], task[1][:4]) for _ in range(2))
    assert (one.features_._key != other.features_._key).any()
    assert repr(one.features_) == repr(other.features_)
    for shown in (one, one.features_):
        assert "_key" not in shown._repr_html_()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x.astype(float), "0-255"),
        (lambda x: x / 128 - 1, "normalised"),
        (lambda x: x.astype(int), "uint8"),
        (lambda x: x * np.nan, "NaN"),
        (lambda x: x[0], "N × C × H × W"),
        (lambda x: x[:0], "non-empty"),
        (lambda x: x.transpose(0, 2, 3, 1), "channels last"),
        (lambda x: x[:, :, :20], "the references"),
    ],
)
def test_bad_images_are_explained(features, queries, spoil, message):
    with pytest.raises(ValueError, match=message):
        features.transform(spoil(queries.images[:3]))


@pytest.mark.parametrize(
    "bad", [{"k": 9}, {"n_local": 601}, {"n_global": 11}, {"epsilon": 0}, {"C": -1}, {"model": len}]
)
def test_bad_settings_are_named(detector, task, bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} "):
        detector.set_params(**bad).fit(*task)


def test_fitting_needs_both_kinds(detector, task):
    with pytest.raises(ValueError, match="some of each"):
        detector.fit(task[0][::2], task[1][::2])
