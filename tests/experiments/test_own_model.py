"""Table 1 for a user's model, on images of stripes and a classifier that is built to read them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.ndimage import median_filter
from scipy.special import softmax
from torch import nn

from advgeom.data import Images
from advgeom.experiments import Record, Table1, registry, table_1
from advgeom.experiments.own_model import divide, hidden_layers
from advgeom.experiments.paper2.stages import SIZES
from advgeom.store import Store
from advgeom.vision import fgsm, predict
from advgeom.vision.inference import logits

CLASSES = 4
SHAPE = 3, 8, 12


def stripes(count=200):
    """Noise in which the class brightens one of four bands, by so little that 8/255 can undo it."""
    rng = np.random.default_rng(0)
    labels = np.arange(count) % CLASSES
    bands = np.arange(SHAPE[2]) // 3 == labels[:, None, None, None]
    brightening = rng.uniform(0, 12, (count, 1, 1, 1))
    images = rng.normal(128, 10, (count, *SHAPE)) + bands * brightening
    return images.round().astype(np.uint8), labels


def classifier(scale=100):
    """Each logit is the brightness of a band."""
    model = nn.Sequential(
        nn.Conv2d(3, 1, 1, bias=False),
        nn.Conv2d(1, 1, (8, 3), stride=3, bias=False),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(CLASSES, CLASSES, bias=False),
    )
    nn.init.constant_(model[0].weight, 1 / 3)
    nn.init.constant_(model[1].weight, 1 / 24)
    model[4].weight.data = scale * torch.eye(CLASSES)
    return model


IMAGES, LABELS = stripes()


@pytest.fixture(scope="module", autouse=True)
def brief_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SIZES, "paper", replace(SIZES["paper"], references=200, epochs=1, episodes=2))
        patch.setattr("advgeom.vision.attacks.gradient.LEARNING_STEPS", 2)
        yield


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def found(cache):
    return table_1(classifier(), IMAGES, LABELS, ["FG4", "blur"], cache=cache)


def rows_of(found, use):
    return found.record["uses"].query("use == @use").row.to_numpy()


def test_a_cell_is_what_the_attack_and_the_baseline_give_by_hand(found):
    model = classifier()
    sources, labels = IMAGES[rows_of(found, "source")], LABELS[rows_of(found, "source")]
    attacked = fgsm(model, sources, labels, 4 / 255)

    def movement(images):
        squeezed = median_filter(images, (1, 1, 2, 2))
        before, after = (softmax(logits(model, x), axis=1) for x in (images, squeezed))
        return abs(before - after).sum(axis=1)

    threshold = np.quantile(movement(IMAGES[rows_of(found, "calibration")]), 0.8)
    caught = movement(attacked.images) > threshold
    passed = movement(sources) <= threshold
    correct = predict(model, sources) == labels
    assert 0 < attacked.success.sum() < correct.sum() < len(sources)

    def cell(*arguments, column="Feature Squeezing"):
        return found.table(*arguments).loc["FGSM (4/255)", column].value

    assert cell() == pytest.approx(100 * np.mean([caught, passed]))
    assert cell("end-to-end") == pytest.approx(100 * np.mean([caught, passed & correct]))
    fooled = attacked.success
    assert cell("accuracy", True) == pytest.approx(100 * np.mean([caught[fooled], passed[fooled]]))
    assert cell(column="success rate") == pytest.approx(100 * fooled.sum() / correct.sum())


def test_the_default_columns_are_algorithm_1_and_all_its_rivals(found):
    names = "Mahalanobis", "Feature Squeezing", "MetaAdvDet", "MagNet", "Mahalanobis by layers"
    assert list(found.table()) == ["success rate", "n", "Algorithm 1", *names]
    assert found.record["scores"].notna().all(axis=None)
    assert "Mahalanobis by layers also reads 0, 1." in found.notes


@pytest.mark.slow
def test_the_default_rows_are_the_thirteen_attacks(cache):
    model = classifier()
    images = np.random.default_rng(0).integers(120, 136, (200, *SHAPE), np.uint8)  # easily fooled
    found = table_1(model, images, predict(model, images), detectors="FS", sources=10, cache=cache)
    assert tuple(found.record["attacks"].attack.unique()) == registry.TABLE_1
    assert len(found.table()) == 13


def test_floats_in_another_order_with_repeats_give_the_same_table(found, cache):
    rows = np.r_[np.random.default_rng(1).permutation(200), 0:7]
    images = torch.tensor(IMAGES[rows] / 255, dtype=torch.float32)
    other = table_1(classifier(), images, list(LABELS[rows]), ["fgsm (4/255)", "gb"], cache=cache)
    pd.testing.assert_frame_equal(other.numbers(), found.numbers())
    assert "7 repeat another and are dropped" in other.notes[0]


def test_a_second_call_computes_nothing(found, cache, monkeypatch):
    monkeypatch.setattr(Store, "__setitem__", lambda *_: pytest.fail("a result was computed"))
    assert repr(table_1(classifier(), IMAGES, LABELS, ["FG4", "GB"], cache=cache)) == repr(found)


SETTINGS = {"factor": 1}


class ReadsAGlobal(nn.Sequential):
    def forward(self, x):
        return super().forward(x) * SETTINGS["factor"]


def test_a_changed_global_variable_gives_no_stale_result(tmp_path, monkeypatch):
    def scores(cache):
        found = table_1(ReadsAGlobal(*classifier()), IMAGES, LABELS, "FG4", "FS", cache=cache)
        return found.record["scores"]

    before = scores(tmp_path / "used")
    monkeypatch.setitem(SETTINGS, "factor", 3)
    after = scores(tmp_path / "used")
    pd.testing.assert_frame_equal(after, scores(tmp_path / "empty"))
    assert not after.equals(before)


def test_a_saved_table_opens_as_it_was(found, tmp_path):
    found.record.save(tmp_path / "table.zip")
    assert repr(Table1(Record.load(tmp_path / "table.zip"))) == repr(found)


def test_the_model_is_left_as_it_was_given(tmp_path):
    model = classifier()
    model[0].requires_grad_(False)
    table_1(model, IMAGES, LABELS, "AP4", "MD by layers", sources=10, cache=tmp_path)
    assert all(layer.training and not layer._forward_hooks for layer in model.modules())
    assert [weight.requires_grad for weight in model.parameters()] == [False, True, True]
    assert all(weight.grad is None for weight in model.parameters())


def test_transposed_images_suit_a_model_that_calls_view(tmp_path):
    class Viewing(nn.Conv2d):
        def forward(self, x):
            return super().forward(x).view(len(x), -1)

    torch.manual_seed(0)
    model = Viewing(3, 2, 8)
    transposed = np.moveaxis(np.moveaxis(IMAGES, 1, 3).copy(), 3, 1)
    labels = predict(model, IMAGES)
    found = table_1(model, transposed, labels, "GB", "FS", cache=tmp_path)
    assert found.notes[1] == "The model is right on 50 of the 50 sources."


def test_only_the_papers_loss_makes_a_confident_model_look_robust(tmp_path):
    def success_rate(**options):
        found = table_1(classifier(1e7), IMAGES, LABELS, "FG8", "FS", cache=tmp_path, **options)
        return found.table()["success rate"].item().value

    assert success_rate() == 100
    with pytest.warns(UserWarning, match="too confident"):
        assert success_rate(loss="cross-entropy") == 0


def test_an_attack_that_fools_nothing_has_no_accuracy_over_its_successes(tmp_path):
    model = classifier()
    images = np.where(np.arange(12) // 3 == LABELS[:, None, None, None], 255, IMAGES)
    found = table_1(model, images, LABELS, "FG4", "FS", cache=tmp_path)
    (cell,) = found.numbers().query("over == 'successes'").itertuples()
    assert cell.n == cell.success_value == 0 and np.isnan(cell.value)
    assert "nan" not in repr(found)


def test_the_notes_name_what_is_left_out_or_weakened(tmp_path):
    model = nn.Sequential(nn.AdaptiveAvgPool2d((1, 2)), nn.Flatten())  # six logits
    labels = np.arange(200) % 2
    said = []
    found = table_1(model, IMAGES[:, :, :4], labels, "FG4", cache=tmp_path, say=said.append)
    assert said == found.notes
    assert list(found.table())[2:] == ["Algorithm 1", "Mahalanobis", "Feature Squeezing", "MagNet"]
    for words in ("MetaAdvDet is left out", "by layers is left out", "the logits", "2 classes"):
        assert any(words in note for note in said)


def test_classes_may_be_rare_or_absent(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(288, 90))
    labels = np.where(np.arange(200) < 100, predict(model, IMAGES), np.arange(200) % 80)
    found = table_1(model, IMAGES, labels, "FG4", ["Algorithm 1", "MD"], cache=tmp_path)
    known = set(labels[rows_of(found, "reference")])
    strangers = sum(label not in known for label in labels[rows_of(found, "source")])
    assert f"{strangers} sources are of a class that has no reference" in found.notes[-1]
    assert "covariance is singular" in found.notes[-2]
    assert found.numbers().value.notna().all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"attacks": ["PGD9"]}, "no attack is called 'PGD9': choose among 'AA4'"),
        ({"detectors": []}, "at least one detector"),
        ({"loss": "margin"}, "loss must be"),
        ({"sources": 9}, "sources must be"),
        ({"model": len}, "torch module"),
        ({"images": IMAGES.transpose(0, 2, 3, 1)}, "images"),
        ({"images": IMAGES.astype(float)}, "images"),
        ({"images": IMAGES[np.arange(200) // 2]}, "200 distinct images, not 100"),
        ({"labels": LABELS[1:]}, "labels"),
        ({"labels": LABELS + 1}, "from 0 to 3"),
        ({"labels": 0 * LABELS}, "several classes"),
        ({"labels": (predict(classifier(), IMAGES) + 1) % CLASSES}, "wrong on all 50"),
    ],
)
def test_bad_input_is_refused_before_any_work(change, message, tmp_path):
    arguments = {"model": classifier(), "images": IMAGES, "labels": LABELS, "cache": tmp_path}
    with pytest.raises(ValueError, match=message):
        table_1(**arguments | change)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("count", "most_sources", "expected"),
    [(200, 500, [25, 100, 50, 25, 0]), (800, 30, [100, 200, 30, 100, 370])],
)
def test_no_image_has_two_uses(count, most_sources, expected):
    images, labels = stripes(count)
    data, _, uses = divide(Images(images, labels, (), ""), most_sources)
    parts = {
        "spare": data.spare,
        "reference": data.references,
        "source": data.sources,
        "calibration": data.calibration,
    }
    assert sorted(uses.row) == list(range(count))
    assert [np.sum(uses.use == use) for use in (*parts, "unused")] == expected
    for use, part in parts.items():
        rows = uses.row[uses.use == use]
        assert np.array_equal(part.images, images[rows])
        assert np.array_equal(part.labels, labels[rows])


def test_the_hidden_layers_are_a_cnns_stages_or_a_transformers_blocks():
    shared = nn.ReLU()
    stages = [nn.Sequential(nn.Conv2d(3, 3, 3, 2, 1), nn.Tanh()) for _ in range(2)]
    cnn = nn.Sequential(stages[0], shared, stages[1], shared, nn.Flatten())
    assert hidden_layers(cnn, IMAGES) == ("0", "2")

    blocks = [nn.TransformerEncoderLayer(12, 1, 4, batch_first=True) for _ in range(9)]
    transformer = nn.Sequential(nn.Flatten(1, 2), nn.Sequential(*blocks), nn.Flatten())
    assert hidden_layers(transformer, IMAGES) == ("1.0", "1.2", "1.4", "1.6", "1.8")
