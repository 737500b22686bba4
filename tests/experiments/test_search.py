"""The search for Table 1's accuracy, and the later version's experiments."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from advgeom import prime_quantize
from advgeom.experiments import registry
from advgeom.experiments.paper2 import combination, later, leaks, tables
from advgeom.experiments.paper2.detectors import STANDARDISED_SVM
from advgeom.experiments.paper2.geometry import geometry
from advgeom.experiments.paper2.protocol import out_of_fold
from advgeom.experiments.paper2.readings import Readings, residual_statistics, unlabelled
from advgeom.theory.primes import make_key
from advgeom.vision import Attacked, embed
from advgeom.vision.cross_space.options import Pixels
from advgeom.vision.inference import as_bytes


@pytest.fixture(scope="module")
def known(model, references):
    return model, references[:200], embed(model, references.images[:200])


@pytest.fixture(scope="module")
def sets(queries):
    clean = queries.images[:10]
    return {"clean": clean, "dimmed": clean // 2, "same": clean}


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
    assert residual_statistics(queries.images[:3], Pixels())[0] == pytest.approx(expected)


def test_the_winning_combination_has_the_accuracy_that_was_noted(known, sets):
    tried = combination.ascend(*known, sets, stride=4)
    assert set(tried.iloc[0].drop("accuracy")) == {combination.DEFAULT}
    assert tried.accuracy.nunique() > 1
    best = combination.combined(combination.winner(tried))
    features = Readings(*known, unlabelled(tables.stacked(sets))).features(best)
    accuracy = tables.accuracy(tables.unstacked(features, sets), STANDARDISED_SVM)
    assert accuracy == tried.accuracy.max()


def test_no_choice_of_the_combination_sees_the_true_label():
    for alternatives in combination.CHOICES.values():
        assert all(changes.get("label") != "true" for changes in alternatives.values())


def test_the_unrounded_images_round_to_those_of_the_attacks(model, queries):
    sources = queries[:6]
    for name, floats in leaks.unrounded(model, sources).items():
        if name != "clean":
            attacked = registry.ATTACKS[name].bind()(model, sources.images, sources.labels)
            assert np.mean(as_bytes(floats) != attacked.images) < 0.001, name
        is_on_the_grid = np.allclose(255 * floats, np.rint(255 * floats), atol=1e-3)
        assert is_on_the_grid == (name in ("clean", "FG4", "PF", "noise"))


def test_the_geometry_of_an_attack_is_that_of_the_plain_distances(known, sets):
    model, _, references = known
    table = geometry(*known, sets).set_index("attack")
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
    mixed = later._mixed(parts)
    assert list(mixed.images.ravel()) == [0, 1, 2, 0, 1]
    assert list(mixed.success) == [False, True, False, False, True]


def test_an_attacker_is_given_the_stated_share_of_the_detectors_key(queries):
    key = make_key(queries.images.shape[1:], 0)
    for name, attack in later._with_a_leaked_key(queries).items():
        bits = attack.keywords["known_bits"]
        is_known = ~np.isnan(bits)
        assert (bits[is_known] == key[is_known]).all()
        assert 100 * is_known.mean() == pytest.approx(int(name.split()[2][:-1]), abs=5)


def test_tables_of_other_trials_stand_side_by_side():
    first = pd.DataFrame({"attack": ["a", "b"], "x": [1, 2]})
    second = pd.DataFrame({"attack": ["b"], "y": [3]})
    both = tables.side_by_side(t.assign(seen="", attacked=True, image=0) for t in (first, second))
    assert both.set_index("attack")[["x", "y"]].fillna(0).to_dict("index") == {
        "a": {"x": 1, "y": 0},
        "b": {"x": 2, "y": 3},
    }
