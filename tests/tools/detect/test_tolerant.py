import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import torch
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.neural_network import MLPClassifier
from torch import nn

from advgeom import CalibratedDetector
from advgeom.data import fashion_sample
from advgeom.defaults import HARMLESS
from advgeom.tools import changes
from advgeom.tools.detect import conformal, tolerant
from advgeom.tools.detect.design import ENERGY_OFFSET
from advgeom.tools.detect.detector import divide
from advgeom.tools.detect.tolerant import TolerantFeatures, TolerantScore, second_view
from advgeom.vision import fgsm, predict

SAMPLES = Path(__file__).with_name("samples")
DATA = fashion_sample("test")
FIT, FRESH = DATA[:600], DATA[600:]
TRAIN = fashion_sample("train")
MEANS = np.array([TRAIN.images[TRAIN.labels == c].mean(0).ravel() // 1 for c in range(10)])
LEVEL = 1e-4  # the chance that a statistical test fails although the code is right


class Linear(nn.Module):
    """The nearest class mean. Its weights are whole numbers, and so the same on every machine."""

    def __init__(self, scale=1.0):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(MEANS).float())
        self.scale = scale

    def forward(self, x):
        logits = x.flatten(1) @ self.weight.T - self.weight.square().sum(dim=1) // 510
        return self.scale * logits / 255


def changed(text, images):
    return changes.parse(text)(images, np.random.default_rng(1))


@pytest.fixture(scope="module")
def detector():
    return CalibratedDetector(Linear()).fit(FIT.images)


def most_alarms(total, n):
    rank = int(0.05 * (n + 1))
    return scipy.stats.betabinom(total, rank, n + 1 - rank).ppf(1 - LEVEL)


@pytest.mark.parametrize("text", ["brightness:1", *HARMLESS])
def test_both_p_values_keep_the_level_under_each_declared_change(detector, text):
    found = detector.examine(changed(text, FRESH.images))
    assert np.sum(found.p_values <= 0.05) <= most_alarms(len(FRESH), 300)
    assert np.sum(found.unlike <= 0.05) <= most_alarms(len(FRESH), 300)


def test_the_guarantee_comes_from_the_calibration_and_not_from_the_training(detector):
    """It holds for any score, so take one that a declared change sets off: the brightness."""
    detector = copy.copy(detector)
    hidden = np.zeros((len(detector.score_.hidden), 1))
    hidden[0], hidden[-1] = 10, 1  # the bias, and the tone of the brightest cells
    detector.score_ = replace(detector.score_, hidden=hidden, output=np.array([[0.0], [1.0]]))
    detector.calibrate(FRESH.images[:300])
    bright = changed("brightness:1.2", FRESH.images[300:])
    clean_only = conformal.p_values(detector.scores(FRESH.images[:300]), detector.scores(bright))
    assert detector.predict(bright).sum() <= most_alarms(len(bright), 300) < sum(clean_only <= 0.05)


def test_an_undeclared_change_is_unlike_the_calibration_images_and_shows_as_drift(detector):
    def drift(images):
        low = int(np.sum(detector.examine(images).unlike <= 0.05))
        return conformal.drift(low, len(images), 300, 0.05)

    assert drift(changed("contrast:0.3", FRESH.images[:100])) < LEVEL < drift(FRESH.images[:100])


@pytest.mark.slow
def test_it_flags_an_attack_but_not_the_noise_that_sets_off_a_fixed_source(model):
    attacked = fgsm(model, FRESH.images, FRESH.labels)
    noisy = changed("noise:4", FRESH.images)
    default, fixed = (CalibratedDetector(model, harmless=h).fit(FIT.images) for h in (HARMLESS, ()))
    assert default.predict(noisy).sum() <= most_alarms(len(noisy), 300) < fixed.predict(noisy).sum()
    assert default.predict(attacked.images[attacked.success]).mean() > 0.3


def test_the_calibration_half_plays_no_part_in_the_score(detector):
    images = FIT.images.copy()
    calibration, _ = divide(np.arange(len(images)), 0)
    images[calibration] = FRESH.images[:300]
    other = CalibratedDetector(Linear()).fit(images)
    np.testing.assert_equal(vars(other.score_), vars(detector.score_))
    again = copy.copy(detector).calibrate(FRESH.images[:300])
    np.testing.assert_equal(other.calibration_, again.calibration_)
    assert other.self_test() != detector.self_test()


def test_neither_labels_nor_the_order_of_the_steps_changes_it(detector):
    def backwards(steps):
        return {name: steps[name]() for name in reversed(steps)}

    other = CalibratedDetector(Linear()).fit(FIT.images, FIT.labels, run=backwards)
    np.testing.assert_equal(other.calibration_, detector.calibration_)


def test_the_self_test_counts_attacks_on_held_out_images(detector):
    held_out, _ = divide(np.arange(len(FIT)), 0)
    images = FIT.images[held_out[:75]]

    class Flags(TolerantFeatures):
        def predictions_and_rows(self, attacked):
            return predict(self.model, attacked), {"flagged": detector.predict(attacked)}

    answers = predict(detector.model, images)
    flags = tolerant.successes(Flags(detector.model, None), "patch", images, answers, 0)
    assert detector.self_test()["a patch"] == (flags["flagged"].sum(), len(flags["flagged"]))


class Pixels(TolerantFeatures):
    def predictions_and_rows(self, images):
        return predict(self.model, images), {"images": images}


@pytest.mark.parametrize("name", tolerant.ATTACKS)
def test_a_training_attack_does_not_depend_on_the_scale_of_the_logits(name):
    images = FIT.images[:100]
    answers = predict(Linear(), images)
    usual, scaled = (
        tolerant.successes(Pixels(Linear(scale), None), name, images, answers, 0)["images"]
        for scale in (1, 1024)
    )
    assert np.array_equal(usual, scaled)


@pytest.mark.parametrize("name", tolerant.ATTACKS)
def test_only_successes_are_learned_from(name):
    images = FIT.images[predict(Linear(), FIT.images) == 4]
    attacked = tolerant.successes(Pixels(Linear(), None), name, images, np.full(len(images), 4), 0)
    assert 4 not in predict(Linear(), attacked["images"])


def test_the_reason_names_the_attack(detector):
    images = FRESH.images[:200]
    answers = predict(Linear(), images)
    for name, reason in (("patch", "a patch"), ("boundary", "a step just past the boundary")):
        attacked = tolerant.successes(Pixels(Linear(), None), name, images, answers, 0)
        assert np.mean(detector.examine(attacked["images"]).reasons == reason) > 0.5


@pytest.mark.parametrize("attacks", [1, 3])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_score_is_the_networks_log_odds(attacks):
    rng = np.random.default_rng(0)
    classes = [rng.normal(k, size=(40, 5)) for k in range(attacks + 1)]
    score = TolerantScore.fit(classes[0], classes[1:])
    rows = np.concatenate(classes)
    inputs = np.arcsinh((rows - score.centre) / score.spread)
    network = MLPClassifier(
        tolerant.HIDDEN_UNITS, solver="lbfgs", alpha=tolerant.PENALTY, random_state=0
    )
    harmless = network.fit(inputs, np.arange(len(rows)) // 40).predict_proba(inputs)[:, 0]
    assert 1 / (1 + np.exp(score.scores(rows))) == pytest.approx(harmless, abs=0.02)


def test_the_detail_is_that_of_the_whitened_patches():
    images = np.random.default_rng(0).integers(256, size=(30, 3, 14, 18), dtype=np.uint8)
    features = TolerantFeatures.fit(nn.Sequential(nn.Flatten(), nn.Linear(756, 3)), images)
    patches = sliding_window_view(images[0] / 255, (3, 3, 3)).reshape(12, 16, 27)
    energy = ((patches - patches.mean(axis=2, keepdims=True)) @ features.filters) ** 2
    levels = np.log(energy.reshape(3, 4, 4, 4, 26).mean(axis=(1, 3)) + ENERGY_OFFSET).reshape(
        12, 26
    )
    detail = levels.mean(axis=1)
    balance = levels - detail[:, None]
    groups = features.rows(images[:1])
    assert groups["detail"][0] == pytest.approx(np.quantile(detail, [0.05, 0.5, 0.95, 1]), abs=1e-4)
    expected = [balance[np.argsort(detail)[:3]].mean(axis=0), balance.mean(axis=0)]
    assert groups["patterns"][0] == pytest.approx(np.concatenate(expected), abs=1e-4)


def test_the_second_view_mirrors_the_middle():
    ramp = torch.arange(40.0).expand(1, 1, 20, 40)
    row = second_view(ramp)[0, 0, 0]
    assert (row[0], row[-1]) == (37, 2) and (row.diff() < 0).all()


def test_the_differentiable_score_is_the_score(detector):
    x = (torch.tensor(FRESH.images[:20]) / 255).requires_grad_()
    scores = detector.differentiable(x)
    assert scores.detach().numpy() == pytest.approx(detector.scores(FRESH.images[:20]), abs=1e-4)
    (gradient,) = torch.autograd.grad(scores.sum(), x)
    assert gradient.isfinite().all() and gradient.flatten(1).any(dim=1).all()


def test_it_is_saved_whole(detector, tmp_path):
    detector.save(tmp_path / "d")
    loaded = CalibratedDetector.load(tmp_path / "d", Linear())
    assert loaded.harmless == HARMLESS
    np.testing.assert_equal(loaded.examine(FRESH.images[:50]), detector.examine(FRESH.images[:50]))
    with pytest.raises(ValueError, match="just been fitted"):
        loaded.self_test()
    (tmp_path / "d").write_bytes((tmp_path / "d").read_bytes().replace(b"jpeg:75", b"jpeg:85"))
    with pytest.raises(ValueError, match="checksum"):
        CalibratedDetector.load(tmp_path / "d", Linear())


def test_the_sample_of_format_3_still_opens():
    detector = CalibratedDetector.load(SAMPLES / "detector-3.safetensors", Linear())
    scores, p_values, unlike = np.loadtxt(SAMPLES / "detector-3-scores.txt").T
    found = detector.examine(FRESH.images[:20])
    assert detector.harmless == ("noise:4", "jpeg:75")
    assert found.scores == pytest.approx(scores, abs=1e-2)
    assert found.p_values == pytest.approx(p_values, abs=1.01 / 101)  # one rank
    assert found.unlike == pytest.approx(unlike, abs=1.01 / 101)


@pytest.mark.parametrize(
    ("harmless", "message"),
    [("jpeg:75", "must be a list"), (None, "must be a list"), (["jpeg"], "needs a strength")],
)
def test_a_bad_declaration_is_explained(harmless, message):
    with pytest.raises(ValueError, match=message):
        CalibratedDetector(Linear(), harmless=harmless)
