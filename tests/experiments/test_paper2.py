from dataclasses import replace

import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.svm import SVC

from advgeom.data import fashion_sample
from advgeom.experiments import reproduce
from advgeom.experiments.paper2 import classifiers
from advgeom.experiments.paper2.analysis import METRICS, Outcomes
from advgeom.experiments.paper2.bench import Bench
from advgeom.experiments.paper2.controls import READINGS
from advgeom.experiments.paper2.protocol import out_of_fold, supervised, thresholded
from advgeom.experiments.paper2.readings import Pixels, Reading, Readings
from advgeom.vision import CrossSpaceFeatures, embed, small_cnn


@pytest.fixture(scope="module")
def readings():
    model, references = small_cnn(), fashion_sample("train")[:400]
    z = embed(model, references.images)
    return Readings(model, references, z, fashion_sample("test")[:20])


def test_the_default_reading_is_the_packages_detector(readings):
    features = CrossSpaceFeatures(readings.model, random_state=0)
    features.fit(readings.references.images, readings.references.labels)
    assert readings.features(Reading()) == pytest.approx(
        features.transform(readings.queries.images)
    )


def test_every_other_reading_gives_other_finite_features(readings):
    found = [readings.features(reading) for reading in (Reading(), *READINGS.values())]
    assert all(np.isfinite(features).all() for features in found)
    assert len({features.tobytes() for features in found}) == len(found)


def test_raw_distances_with_the_query_match_pot(readings):
    references, query, matrices = readings.references.images, readings.queries.images[:1], []
    for view in (lambda x: embed(readings.model, x), lambda x: x.reshape(len(x), -1) / 255):
        points = np.r_[view(query), view(references)]
        nearest = points[cdist(points[:1], points)[0].argsort()[:9]]
        matrices.append(cdist(nearest, nearest))
    expected = ot.gromov.entropic_gromov_wasserstein2(*matrices, epsilon=50)
    reading = Reading(Pixels("none"), epsilon=50, scaling="raw", query=True)
    assert readings.features(reading)[0, 0] == pytest.approx(expected, rel=1e-4)


def test_fibonacci_levels_bracket_each_pixel():
    images = np.full((1, 1, 8, 8), 51, np.uint8)  # 2,000 at k = 4
    assert set(Pixels("Fibonacci").quantize(images).ravel()) == {0.1597, 0.2584}


def test_the_folds_match_scikit_learns():
    clean, attacked = np.random.default_rng(0).normal(size=(2, 30, 3))
    X, y = np.r_[clean, attacked + 1], np.arange(60) >= 30
    folds = PredefinedSplit(np.arange(60) % 5)
    expected = cross_val_predict(SVC(), X, y, cv=folds, method="decision_function")
    assert out_of_fold(supervised(SVC()), clean, [X[y]], X[y]) == pytest.approx(expected)


def test_no_fold_sees_a_source_that_it_scores():
    def nearest(clean, seen, test):
        return cdist(test, np.concatenate([clean, *seen])).min(axis=1)

    sources = np.arange(40.0)[:, None]
    assert out_of_fold(nearest, sources, [sources + 0.1, sources], sources[:20]).min() > 0.5


def test_a_threshold_has_its_false_alarm_rate():
    scores = np.arange(100.0)
    assert np.mean(thresholded(scores, 0.15)(None, [], scores) > 0) == 0.15


def test_no_image_has_two_uses():
    bench = Bench("cifar10", "quick")
    parts = bench.sources, bench.validation, bench.calibration, bench.references, bench.spare
    assert list(map(len, parts)) == list(bench.sizes[:5])
    assert len({image.tobytes() for part in parts for image in part.images}) == sum(map(len, parts))


def test_kmnists_test_file_is_divided_where_it_is_alone(monkeypatch):
    def load(split):
        if split == "train":
            raise ValueError("no such file")
        return fashion_sample("test")

    for name in ("kmnist", "cifar10"):
        monkeypatch.setitem(
            classifiers.RECIPES, name, replace(classifiers.RECIPES[name], load=load)
        )
    train, test = classifiers.load("kmnist")
    assert (len(train), len(test)) == (1600, 400) and "divided" in test.source
    with pytest.raises(ValueError, match="no such file"):
        classifiers.load("cifar10")


@pytest.fixture(scope="module")
def record():
    return reproduce("cifar10")


@pytest.mark.parametrize("successful", [False, True])
def test_the_metrics_match_scikit_learns(record, successful):
    rows = record["scores"].query("attack == 'PGD8'").join(record["images"], on="image")
    if successful:
        rows = rows[rows.image.isin(record["attacks"].query("attack == 'PGD8' and success").image)]
    y, score = rows.attacked, rows["Algorithm 1"]
    alarms, hits, _ = metrics.roc_curve(y, score, drop_intermediate=False)
    expected = {
        "accuracy": metrics.accuracy_score(y, score > 0),
        "end-to-end": np.mean(
            np.where(y, score > 0, (score <= 0) & (rows.label == rows.prediction))
        ),
        "TPR": metrics.recall_score(y, score > 0),
        "FPR": 1 - metrics.recall_score(~y, score <= 0),
        "precision": metrics.precision_score(y, score > 0),
        "AUROC": metrics.roc_auc_score(y, score),
        "TPR at 5% FPR": hits[alarms <= 0.05].max(),
    }
    trial = Outcomes(record, "PGD8", successful=successful)
    assert {m: trial.measure("Algorithm 1", m).value / 100 for m in METRICS} == pytest.approx(
        expected
    )


def test_the_quick_recipe_scores_every_image_of_every_trial(record):
    for table in (record["scores"], record["controls"]):
        assert table.notna().all(axis=None)
        assert set(table.groupby(["attack", "seen", "attacked"]).image.nunique()) == {40}
    blurred = record["scores"].query("attack == 'GB'")
    right = (blurred["MD by layers"] > 0) == blurred.attacked
    assert binomtest(int(right.sum()), len(right), alternative="greater").pvalue < 0.01
    with pytest.raises(ValueError, match="takes no target"):
        reproduce("cifar10", target="a model")
