"""Models, images and labels in the forms that users have them: each works, or is refused."""

import copy
import itertools
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from advgeom import CalibratedDetector, CrossSpaceDetector
from advgeom.data import fashion_sample
from advgeom.experiments import table_1
from advgeom.vision import HubClassifier, attacks, fgsm, predict
from advgeom.vision.baselines import Mahalanobis, feature_squeezing
from advgeom.vision.sanity import require_several_classes

DATA = fashion_sample("test")[:200]
FEW = DATA[:20]
SHOES = np.isin(DATA.labels, (5, 7, 9))


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def calibrated(model, images, labels):
    return CalibratedDetector(model, harmless=()).fit(images, labels).calibration_


def cross_space(model, images, labels):
    detector = CrossSpaceDetector(model, images, labels, random_state=0)
    return detector.fit(FEW.images, np.arange(20) % 2).decision_function(FEW.images)


def table(model, images, labels):
    found = table_1(model, images, labels, ["FG8"], ["FS"], sources=10, cache="cache")
    return found.record["scores"]["FS"]


def attacked(model, images, labels):
    return fgsm(model, images, labels).images


def blurred(model, images, labels):
    return attacks.blur(model, images, labels).success


def squeezed(model, images, labels):
    return feature_squeezing(model, images)


FITS = [calibrated, cross_space, table]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("use", [*FITS, attacked, blurred, squeezed])
@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda x: nn.functional.dropout(x, 0.05), "not deterministic"),
        (lambda x: x + 0.01 * torch.randn_like(x), "not deterministic"),
        (lambda x: x - x.mean(dim=0), "depend on the others in its batch"),
    ],
)
def test_a_model_that_is_no_function_of_the_image_is_refused(use, step, message, model):
    with pytest.raises(ValueError, match=message):
        use(nn.Sequential(Step(step), model), DATA.images, DATA.labels)


@pytest.mark.parametrize("use", FITS)
def test_a_model_that_expects_bytes_is_refused(use, model):
    with pytest.raises(ValueError, match=r"one class to 100% .* scaling to 0-255"):
        use(nn.Sequential(Step(lambda x: x / 255), model), DATA.images, DATA.labels)


def test_only_labels_that_the_model_bears_out_show_that_a_class_is_rare():
    labels = (np.arange(200) < 6).astype(int)
    right, constant = np.eye(2)[labels], np.eye(2)[0 * labels]
    require_several_classes(right, labels)
    for outputs, given in ((right, None), (constant, labels), (constant, 0 * labels)):
        with pytest.raises(ValueError, match="one class"):
            require_several_classes(outputs, given)


@pytest.mark.slow
@pytest.mark.parametrize("use", [calibrated, table, attacked, squeezed])
def test_an_exported_model_gives_the_models_own_results(use, model):
    example = (torch.rand(2, 1, 28, 28),)
    program = torch.export.export(model, example, dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    expected = use(model, DATA.images, DATA.labels)
    assert_allclose(use(program.module(), DATA.images, DATA.labels), expected, atol=1e-4)


@pytest.mark.slow
def test_an_exported_model_suits_foolbox_and_a_fixed_batch_is_explained(model):
    example = (torch.rand(2, 1, 28, 28),)
    program = torch.export.export(model, example, dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    theirs, ours = (attacks.spatial(m, FEW.images, FEW.labels) for m in (model, program.module()))
    assert_array_equal(ours.images, theirs.images)
    with pytest.raises(ValueError, match="export it with dynamic_shapes"):
        predict(torch.export.export(model, example).module(), FEW.images)


@pytest.mark.parametrize("use", [*FITS, attacked, blurred])
def test_labels_may_be_one_hot_or_a_column(use, model):
    expected = use(model, DATA.images, DATA.labels)
    for labels in (torch.eye(10, dtype=torch.bfloat16)[DATA.labels], DATA.labels[:, None]):
        assert_array_equal(use(model, DATA.images, labels), expected)


def test_mahalanobis_takes_one_hot_labels_and_refuses_probabilities():
    features = np.random.default_rng(0).normal(size=(200, 3))
    expected = Mahalanobis(features, SHOES).score(features)
    assert_array_equal(Mahalanobis(features, np.eye(2)[1 * SHOES]).score(features), expected)
    with pytest.raises(ValueError, match="give one class for each"):
        Mahalanobis(features, np.full((200, 2), 0.5))


def test_bfloat16_images_keep_every_level(model):
    assert len(np.unique(DATA.images)) == 256
    floats = (torch.tensor(DATA.images) / 255).bfloat16()
    assert_array_equal(fgsm(model, floats, DATA.labels, 0).images, DATA.images)


@pytest.mark.parametrize("name", ["fgsm", "pgd"])
def test_an_attack_on_a_bfloat16_model_keeps_its_budget(name, model):
    half = copy.deepcopy(model).bfloat16()
    found = getattr(attacks, name)(half, DATA.images, DATA.labels, 8 / 255)
    assert abs(found.images.astype(int) - DATA.images).max() == 8
    assert_allclose(
        attacks.blur(half, FEW.images, FEW.labels).images,
        attacks.blur(model, FEW.images, FEW.labels).images,
        atol=1,
    )


@pytest.mark.slow
@pytest.mark.parametrize(("height", "width"), [(100, 200), (200, 100), (101, 200), (100, 100)])
def test_the_spatial_attack_is_a_rigid_motion_on_any_shape(height, width):
    """Follow a dot, 20 pixels to the right of the centre, through every view that is tried."""
    image = np.zeros((1, 1, height, width), np.uint8)
    row, column = height // 2, width // 2 + 20
    image[..., row - 2 : row + 2, column - 2 : column + 2] = 255
    start = scipy.ndimage.center_of_mass(image[0, 0])
    from_centre = np.subtract(start, [(height - 1) / 2, (width - 1) / 2])
    moves = []

    def never_fooled(x):
        moves.append(np.subtract(scipy.ndimage.center_of_mass(x[0, 0].detach().numpy()), start))
        return torch.tensor([[1.0, 0.0]]).expand(len(x), 2)

    found = attacks.spatial(Step(never_fooled), image, [0])
    assert_array_equal(found.images, image)
    shifts = np.linspace(-width / 10, width / 10, 5)
    for angle in np.radians([-30, 0, 30]):
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        for shift in itertools.product(shifts, shifts):
            expected = turn @ (from_centre + shift) - from_centre
            assert np.linalg.norm(moves - expected, axis=1).min() < 0.6


@pytest.mark.slow
def test_a_hub_classifier_and_its_processor_come_from_the_revision_that_is_named(monkeypatch):
    import transformers

    asked = []

    def from_the_sample(load, name, revision, **options):
        asked.append((name, revision))
        return load(Path(__file__).parents[1] / "tools/samples/classifier", **options)

    for kind in (transformers.AutoModelForImageClassification, transformers.AutoImageProcessor):
        monkeypatch.setattr(kind, "from_pretrained", partial(from_the_sample, kind.from_pretrained))
    HubClassifier("some/model@v2")
    assert asked == [("some/model", "v2")] * 2
