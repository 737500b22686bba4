import numpy as np
import pytest
import scipy.stats
from sklearn.metrics import roc_auc_score

from advgeom.experiments.published import Published, Score
from advgeom.experiments.statistics import (
    Estimate,
    aucs,
    bootstrap,
    means,
    medians,
    resamples,
    share,
    shares,
    spearmans,
)


def test_the_auc_of_each_resample_is_scikit_learns():
    rng = np.random.default_rng(0)
    scores, events = rng.integers(5, size=(40, 3)), rng.random((40, 3)) < 0.4
    for ours, rows in zip(aucs(scores, events)[:5], resamples(40), strict=False):
        each = [roc_auc_score(events[rows, k], -scores[rows, k]) for k in range(3)]
        assert ours == pytest.approx(np.mean(each))


def test_the_auc_with_infinite_scores_and_with_one_outcome():
    assert aucs([1, np.inf, np.inf], [True, True, False])[0] == 0.75
    assert aucs([1, 2], [[True, True], [False, True]])[0] == 1
    assert np.isnan(aucs([1, 2], [True, True])).all()


def test_the_bootstrap_of_a_mean_is_close_to_students_interval():
    x = np.random.default_rng(0).normal(size=400)
    ours = bootstrap(np.mean, x)
    assert ours.value == x.mean()
    assert ours[1:] == pytest.approx(scipy.stats.ttest_1samp(x, 0).confidence_interval(), abs=0.01)


def test_the_quick_statistics_of_each_resample_are_numpys_and_scipys():
    rng = np.random.default_rng(0)
    x, y = rng.integers(9, size=(2, 30))
    owners = np.r_[np.arange(30), rng.integers(30, size=45)]
    several = rng.random(len(owners))
    found = np.c_[means(x), medians(x), medians(several, owners), spearmans(x, y)]
    for ours, rows in zip(found[:40], resamples(30), strict=False):
        pooled = np.concatenate([several[owners == row] for row in rows])
        rho = scipy.stats.spearmanr(x[rows], y[rows]).statistic
        assert ours == pytest.approx([x[rows].mean(), np.median(x[rows]), np.median(pooled), rho])


def test_single_precision_loses_nothing_in_the_shares():
    events = np.random.default_rng(0).random((999, 3)) < [0.01, 0.5, 0.99]
    assert np.array_equal(shares(events), events[resamples(999)].mean(axis=1))


@pytest.mark.parametrize("hits", [1, 7, 19, 20])
def test_a_shares_interval_is_scipys(hits):
    interval = scipy.stats.binomtest(hits, 20).proportion_ci(method="wilson")
    assert share(np.arange(20) < hits) == pytest.approx((hits / 20, *interval))


def test_a_share_of_none_still_has_an_interval():
    z = scipy.stats.norm.isf(0.025)
    assert share([False] * 20) == pytest.approx((0, 0, z**2 / (20 + z**2)))


@pytest.mark.parametrize(
    ("printed", "low", "high", "verdict"),
    [
        ("0.91", 0.85, 0.95, "reproduced"),
        ("0.91", 0.914, 0.95, "reproduced"),
        ("0.91", 0.916, 0.95, "same direction"),
        ("0.91", 0.45, 0.8, "not reproduced"),
        ("0.91", np.nan, np.nan, "not reproduced"),
        ("0", 2, 2, "not reproduced"),
    ],
)
def test_the_verdict(printed, low, high, verdict):
    assert Published("", "", printed, (0.5, 1)).verdict(Estimate(low, low, high)) == verdict


@pytest.mark.parametrize(
    ("published", "ours", "verdict", "written"),
    [
        (
            Published("", "", "50"),
            (55, 50.504, 60),
            "not reproduced",
            ("55.000", "50.504", "60.000"),
        ),
        (Published("", "", "50"), (55, 50.4, 60), "reproduced", ("55.0", "50.4", "60.0")),
        (Published("", "", "35"), (34, 34, 35), "reproduced", ("34", "34", "35")),
    ],
)
def test_a_score_is_written_with_the_decimals_that_decide_it(published, ours, verdict, written):
    score = Score(2, published, Estimate(*map(float, ours)), 1, "")
    assert (score.verdict, score.written()) == (verdict, written)
