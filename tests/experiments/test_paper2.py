import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.svm import SVC

from advgeom.data import Images
from advgeom.data.datasets import Unavailable
from advgeom.experiments import reproduce
from advgeom.experiments.paper2 import stages
from advgeom.experiments.paper2.analysis import METRICS, Outcomes
from advgeom.experiments.paper2.protocol import out_of_fold, supervised, thresholded
from advgeom.experiments.paper2.readings import Pixels, Reading, Readings
from advgeom.experiments.paper2.stages import SIZES
from advgeom.experiments.paper2.variants import VARIANTS
from advgeom.experiments.registry import DATA_SETS, Entry
from advgeom.vision import CrossSpaceFeatures, embed, predict


@pytest.fixture(scope="module")
def readings(model, references, queries):
    return Readings(
        model, references[:400], embed(model, references.images[:400]), queries.images[:20]
    )


def test_the_default_reading_is_the_packages_detector(readings):
    features = CrossSpaceFeatures(readings.model, random_state=0)
    features.fit(readings.references.images, readings.references.labels)
    assert readings.table(Reading()).to_numpy() == pytest.approx(
        features.transform(readings.queries)
    )


@pytest.mark.slow
def test_every_other_reading_gives_other_finite_features(readings, queries):
    others = [variant.reading for variant in VARIANTS["readings"].values()]
    labels = queries.labels[:20]
    found = [readings.table(reading, labels).to_numpy() for reading in (Reading(), *others)]
    assert all(np.isfinite(features).all() for features in found)
    assert len({features.tobytes() for features in found}) == len(found)


def test_raw_distances_with_the_query_match_pot(readings):
    references, query, matrices = readings.references.images, readings.queries[:1], []
    for view in (lambda x: embed(readings.model, x), lambda x: x.reshape(len(x), -1) / 255):
        points = np.r_[view(query), view(references)]
        nearest = points[cdist(points[:1], points)[0].argsort()[:9]]
        matrices.append(cdist(nearest, nearest))
    expected = ot.gromov.entropic_gromov_wasserstein2(*matrices, epsilon=50)
    reading = Reading(Pixels("none"), epsilon=50, scaling="raw", query=True)
    assert readings.table(reading)["local spatial GW"][0] == pytest.approx(expected, rel=1e-4)


def test_the_columns_are_named_for_what_they_hold(readings):
    table = readings.table(Reading(label="predicted", semantic="total variation"))
    references, queries = readings.references, readings.queries
    distances = cdist(embed(readings.model, queries), embed(readings.model, references.images))
    neighbours = references.labels[distances.argsort()[:, :8]]
    shares = np.mean(neighbours == predict(readings.model, queries)[:, None], axis=1)
    assert list(table["local label share in Z"]) == list(shares)
    default = readings.table(Reading())
    changed = table[default.columns] != default
    assert list(changed.columns[changed.any()]) == ["local semantic GW", "global semantic GW"]


@pytest.mark.parametrize(
    ("options", "bad"),
    [
        (Reading, {"centres": "kmeans"}),
        (Reading, {"scaling": "Max"}),
        (Reading, {"semantic": "fuse"}),
        (Reading, {"entropy": "Jensen Shannon"}),
        (Reading, {"label": "prediction"}),
        (Reading, {"query": "no"}),
        (Reading, {"query": True, "semantic": "fused"}),
        (Reading, {"pixels": "none"}),
        (Reading, {"n_local": 0}),
        (Reading, {"epsilon": 0}),
        (Pixels, {"levels": "prime"}),
        (Pixels, {"k": 9}),
    ],
)
def test_a_mistyped_option_is_named(options, bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} "):
        options(**bad)


def test_an_oracle_cannot_run_without_the_true_labels(readings):
    with pytest.raises(ValueError, match=r"^true_labels "):
        readings.table(Reading(label="true"))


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


@pytest.mark.parametrize("scale", SIZES)
def test_no_image_has_two_uses(scale):
    numbered = Images(np.zeros((70_000, 1, 1, 1), np.uint8), np.arange(70_000), (), "numbered")
    splits = stages.split(numbered[:60_000], numbered[60_000:], SIZES[scale])
    uses = ["sources", "validation", "calibration", "references", "spare"]
    for use in uses:
        assert len(getattr(splits, use)) == getattr(SIZES[scale], use)
    numbers = np.concatenate([getattr(splits, use).labels for use in [*uses, "unused"]])
    assert len(set(numbers)) == len(numbers)
    trained_on = {*splits.references.labels, *splits.spare.labels}
    assert set(numbers) & set(splits.train.labels) == trained_on


def test_kmnists_test_file_is_divided_where_it_is_alone(queries):
    def load(split):
        if split == "train":
            raise Unavailable("no such file")
        return queries

    train, test = stages.load(DATA_SETS["kmnist"]._replace(load=Entry(load)), "paper")
    assert (len(train), len(test)) == (240, 60) and "divided" in test.source
    with pytest.raises(ValueError, match="no such file"):
        stages.load(DATA_SETS["cifar10"]._replace(load=Entry(load)), "paper")


@pytest.fixture(scope="module")
def record():
    return reproduce("fashion-mnist")


@pytest.mark.slow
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
        "F1": metrics.f1_score(y, score > 0),
        "AUROC": metrics.roc_auc_score(y, score),
        "TPR at 5% FPR": hits[alarms <= 0.05].max(),
    }
    trial = Outcomes(record, "PGD8", successful=successful)
    assert {m: trial.measure("Algorithm 1", m).value / 100 for m in METRICS} == pytest.approx(
        expected
    )


@pytest.mark.slow
def test_the_quick_recipe_scores_every_image_of_every_trial(record):
    table = record["scores"]
    assert table.notna().all(axis=None)
    assert set(table.groupby(["attack", "seen", "attacked"]).image.nunique()) == {40}
    blurred = record["scores"].query("attack == 'GB'")
    right = (blurred["MD by layers"] > 0) == blurred.attacked
    assert binomtest(int(right.sum()), len(right), alternative="greater").pvalue < 0.01
