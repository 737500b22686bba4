from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from advgeom import CalibratedDetector, CrossSpaceDetector
from advgeom.data import fashion_sample
from advgeom.experiments import Record
from advgeom.experiments.beyond import analysis, features
from advgeom.experiments.beyond.surrogate import differentiable
from advgeom.experiments.beyond.variants import Sample, Variant, deployed
from advgeom.experiments.paper2.scores import published
from advgeom.experiments.records import SHIPPED
from advgeom.store import Store
from advgeom.tools.detect.calibrated import training_attacks
from advgeom.vision import pgd
from advgeom.vision.attacks.gradient import ascend


def test_the_families_cover_every_attack_once():
    rehearsed = [name for family in analysis.FAMILIES.values() for name in family.rehearsed]
    assert sorted(rehearsed) == sorted(training_attacks.ATTACKS)
    assert sorted(analysis.ATTACKS) == sorted(published().loc["1a"].index.unique("attack"))


@pytest.mark.slow
def test_a_family_left_out_is_a_detector_that_never_made_it(model, queries, tmp_path):
    data, clean = queries[:200], queries.images[200:240]
    learned = features.training_images(model, data, 0, Store(tmp_path))
    training = features.own_training(model, learned)
    sample = Sample({"clean": clean}, features.own(model, learned["clean"], clean))
    (table,) = deployed({"ours": Variant(list(sample.features))}, training, [sample])
    p_values = table.set_index("left_out").ours

    whole = CalibratedDetector(model, harmless=()).fit(data.images, data.labels)
    assert np.array_equal(
        features.fitted(model, data, 0, training).calibration_, whole.calibration_
    )
    without = CalibratedDetector(model, harmless=()).fit(
        data.images,
        data.labels,
        run=lambda steps: {name: step() for name, step in steps.items() if name != "boundary"},
    )
    for name, real in (("nothing", whole), ("boundary", without)):
        assert p_values[name].to_numpy() == pytest.approx(real.p_values(clean), 1e-3)
    assert not np.allclose(p_values["nothing"], p_values["boundary"])


@pytest.mark.slow
def test_the_surrogate_has_the_real_score_and_a_gradient_that_lowers_it(model, queries):
    clean, known = queries[:150], fashion_sample("train")[60:660]
    attacked = pgd(model, clean.images, clean.labels).images
    detector = CrossSpaceDetector(model, known.images, known.labels, random_state=0)
    detector.fit(np.concatenate([clean.images, attacked]), np.arange(300) >= 150)
    x = torch.tensor(attacked[np.argsort(-detector.decision_function(attacked))[:40]]) / 255
    smooth, real = partial(differentiable, detector), detector.decision_function
    assert smooth(x).detach().numpy() == pytest.approx(real(x), abs=1e-9)
    down, up = (
        ascend(lambda x, _, s=s: s * smooth(x).sum(), x, None, 0.02, 4, None) for s in (-1, 1)
    )
    assert real(down).mean() < real(up).mean() - 0.2


def test_caught_counts_successful_attacks_under_the_right_detector():
    attacks = pd.DataFrame({"attack": "CW", "image": range(4), "success": [True] * 3 + [False]})
    p_values = pd.concat(
        attacks[["attack", "image"]].assign(left_out=family, ours=p)
        for family, p in (("boundary", [0.05, 0.06, 0.9, 0.01]), ("nothing", [0.01] * 4))
    )
    record = analysis.part(Record({"x attacks": attacks, "x deployed": p_values}, {}), "x")
    assert analysis.caught(record).CW[0] == pytest.approx(100 / 3)
    assert analysis.caught(record, unseen=False).CW[0] == 100


@pytest.mark.parametrize("name", analysis.RECIPES)
def test_the_records_have_every_attack(name):
    record = Record.load(SHIPPED / f"{name}.zip")
    assert list(analysis.caught(record)) == list(analysis.accuracies(record)) == analysis.ATTACKS
    assert len(record["images"]) == 500
