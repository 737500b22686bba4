"""The search for Table 1's accuracy, and the later version's experiments."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from advgeom import prime_quantize
from advgeom.experiments.paper2 import protocol, recipes, variants
from advgeom.experiments.paper2.attacks import prepared
from advgeom.experiments.paper2.protocol import out_of_fold
from advgeom.experiments.paper2.readings import Pixels, k_means, residual_statistics, weighted
from advgeom.theory.primes import make_key
from advgeom.vision import Attacked, embed
from advgeom.vision.inference import as_bytes
from advgeom.vision.neighbourhoods import Space, centroids


@pytest.fixture(scope="module")
def bench(model, references, queries):
    clean = queries.images[:10]
    sets = {"clean": clean, "dimmed": clean // 2, "same": clean}
    known = references[:200]
    return variants.Bench(model, known, embed(model, known.images), queries[:10], sets)


def test_a_detector_of_successes_learns_from_no_other_source():
    def sources_seen(clean, seen, test):
        assert set(clean.ravel()) == set(-seen[0].ravel()) <= {3, 8}
        return np.full(len(test), len(clean))

    sources = np.arange(10.0)[:, None]
    scores = out_of_fold(sources_seen, sources, [-sources], -sources, np.isin(range(10), [3, 8]))
    assert np.array_equal(scores, np.tile([2, 2, 2, np.nan, 2], 4), equal_nan=True)


def test_the_residual_statistics_are_scipys(queries):
    image = queries.images[0]
    change = prime_quantize(image, make_key(image.shape, 0), 4) - image / 255
    about = stats.describe(change.ravel(), ddof=0)
    expected = about.mean, about.variance**0.5, *about.minmax, about.skewness, about.kurtosis
    assert list(residual_statistics(queries.images[:3], Pixels()).iloc[0]) == pytest.approx(
        expected
    )


def test_the_winning_combination_has_the_accuracy_that_was_noted(bench):
    tried = variants.combinations(bench, stride=4)
    assert set(tried.iloc[0].drop("accuracy")) == {variants.DEFAULT}
    assert tried.accuracy.nunique() > 1
    best = variants.combined(variants.winner(tried))
    scores = variants.scores(bench, {"best": best})
    assert np.mean((scores.best > 0) == scores.attacked) == pytest.approx(tried.accuracy.max())


def test_no_choice_of_the_combination_sees_the_true_label():
    for alternatives in variants.CHOICES.values():
        assert all(changes.get("label") != "true" for changes in alternatives.values())


def test_the_unrounded_images_round_to_those_of_the_attacks(bench, model, queries):
    sources = queries[:6]
    wanted = dict.fromkeys(["clean", "FG4", "PGD8", *variants.CORRUPTIONS])
    sets = variants.unrounded(replace(bench, sources=sources, sets=wanted)).sets
    assert list(sets) == list(wanted)
    for name, floats in sets.items():
        if name != "clean":
            attacked = prepared(name)(model, sources.images, sources.labels)
            assert np.mean(as_bytes(floats) != attacked.images) < 0.001, name
        is_on_the_grid = np.allclose(255 * floats, np.rint(255 * floats), atol=1e-3)
        assert is_on_the_grid == (name in ("clean", "FG4", "PF", "noise"))


def test_the_geometry_of_an_attack_is_that_of_the_plain_distances(bench):
    model, references, sets = bench.model, bench.embeddings, bench.sets
    table = recipes.geometry(bench).set_index("attack")
    clean, dimmed = (embed(model, sets[name]) for name in ("clean", "dimmed"))
    before, after = cdist(clean, references), cdist(dimmed, references)
    pairs = zip(before.argsort()[:, :8], after.argsort()[:, :8], strict=True)
    found = table.loc["dimmed"]
    assert list(found["kept in Z"]) == [len({*a} & {*b}) for a, b in pairs]
    assert list(found.move) == pytest.approx(np.diag(cdist(clean, dimmed)), rel=1e-3)
    assert list(found.spacing) == pytest.approx(np.diff(np.sort(before))[:, 7], rel=1e-3, abs=1e-5)
    assert (table.loc["same", ["kept in Z", "kept in P"]] == 8).all(axis=None)


def test_the_sources_take_the_mixed_attacks_in_turn():
    parts = [Attacked(np.full((5, 1, 1, 1), n), np.full(5, n == 1)) for n in range(3)]
    mixed = recipes._mixed(parts)
    assert list(mixed.images.ravel()) == [0, 1, 2, 0, 1]
    assert list(mixed.success) == [False, True, False, False, True]


def test_an_attacker_is_given_the_stated_share_of_the_detectors_key(queries):
    key = make_key(queries.images.shape[1:], 0)
    for name, attack in recipes._with_a_leaked_key(queries).items():
        bits = attack.keywords["known_bits"]
        is_known = ~np.isnan(bits)
        assert (bits[is_known] == key[is_known]).all()
        assert 100 * is_known.mean() == pytest.approx(int(name.split()[2][:-1]), abs=5)


def test_tables_of_other_trials_stand_side_by_side():
    first = pd.DataFrame({"attack": ["a", "b"], "x": [1, 2]})
    second = pd.DataFrame({"attack": ["b"], "y": [3]})
    both = protocol.side_by_side(t.assign(seen="", attacked=True, image=0) for t in (first, second))
    assert both.set_index("attack")[["x", "y"]].fillna(0).to_dict("index") == {
        "a": {"x": 1, "y": 0},
        "b": {"x": 2, "y": 3},
    }


def test_masses_fall_with_distance():
    found = Space(np.array([[1.0], [2.0], [4.0], [9.0]]), np.array([0, 1, 0, 1]), 3).around(
        np.array([[0.0], [2.0]])
    )
    inverse = weighted(found, "1/distance")
    assert inverse.masses[0] == pytest.approx([4 / 7, 2 / 7, 1 / 7])
    assert inverse.histograms[0] == pytest.approx([5 / 7, 2 / 7])
    assert inverse.histograms[1] == pytest.approx([0, 1], abs=1e-4)  # it is one of the points
    exponentials = np.exp(-np.array([1, 2, 4]) / np.std([1, 2, 4]))
    assert weighted(found, "softmax").masses[0] == pytest.approx(exponentials / exponentials.sum())


def test_k_means_finds_planted_clusters_and_carries_them_to_another_space():
    planted = np.arange(60) % 3
    labels = np.where(np.arange(60) < 6, 0, planted + 1)  # two strays in each cluster
    clusters = k_means(
        100.0 * planted[:, None] + np.random.default_rng(0).random((60, 2)), labels, 3
    )
    order = clusters.centres[:, 0].argsort()
    assert list(clusters.labels[order]) == [1, 2, 3]
    elsewhere = centroids(-7.0 * planted[:, None], clusters.members)
    assert elsewhere[order, 0] == pytest.approx([0, -7, -14])


@pytest.mark.slow
def test_every_row_of_the_table_outside_its_long_sections_scores_each_trial(bench):
    clean = bench.sets["clean"]
    both = replace(bench, sets={"clean": clean, "GB": clean // 2, "noise 3": clean // 3})
    rows = {}
    for name in ("main", "scorers", "slips", "residuals", "leaks", "noise"):
        rows |= variants.VARIANTS[name]
    table = variants.scores(both, rows).query("attack == 'GB'")
    assert list(table) == [*protocol.ROW, *rows]
    assert len(table) == 20 and table.notna().all(axis=None)
