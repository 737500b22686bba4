import numpy as np
import pytest

from advgeom.data import fashion_sample
from advgeom.experiments import reproduce
from advgeom.experiments.paper2 import zero_shot
from advgeom.experiments.paper2.analysis import assistant_is_right
from advgeom.store import Store, fingerprint
from advgeom.vision import embed, pgd, predict
from advgeom.vision.zero_shot import ZeroShot


@pytest.fixture(scope="module")
def data():
    return zero_shot.sample(fashion_sample("test"), per_class=6)


@pytest.fixture(scope="module")
def classifier(data, tiny_clip):
    return ZeroShot(data.classes, tiny_clip)


@pytest.mark.slow
def test_the_quick_recipe_scores_every_image_with_clip(tiny_clip, data, classifier):
    record = reproduce("caltech101", target=tiny_clip)
    assert list(record["images"].prediction) == list(predict(classifier, data.images[:5]))
    assert record["scores"].notna().all(axis=None)
    assert record["scores"].groupby("attack").size().to_dict() == dict.fromkeys(
        ["PGD", "APGD", "FG", "noise"], 10
    )
    assert 0 < record["attacks"].l2.max() <= 28 * 8 / 255
    assert len({image.tobytes() for image in data.images}) == 60
    assert record.provenance["references"] == 55


class Memory:
    """An assistant that knows some images by heart, and calls any other a bag."""

    def __init__(self, data):
        names = np.array(data.classes)[data.labels]
        self.names = {x.tobytes(): str(name) for x, name in zip(data.images, names, strict=True)}

    def answers(self, images):
        return [self.names.get(image.tobytes(), "bag") for image in images]


@pytest.mark.slow
def test_the_paper_scale_reads_each_answer_as_a_class(tiny_clip, data, tmp_path, monkeypatch):
    monkeypatch.setenv("ADVGEOM_CACHE", str(tmp_path))
    monkeypatch.setitem(zero_shot.SIZES, "paper", zero_shot.Sizes(per_class=3, sources=7))
    monkeypatch.setattr(zero_shot, "load_caltech101", lambda: data)
    monkeypatch.setattr(zero_shot, "Assistant", lambda device: Memory(data))
    record = reproduce("caltech101", "paper", tiny_clip)
    right = assistant_is_right(record)
    assert len(right) == 7 and right.clean.all()
    assert list(right.noise) == list(record["images"].label == data.classes.index("bag"))


def test_a_run_resumes_from_its_stored_tasks(classifier, data, tmp_path, monkeypatch):
    attacks = {"PGD": zero_shot.registry.ATTACKS["PGD"]}
    monkeypatch.setattr(zero_shot.registry, "ATTACKS", attacks)
    model = zero_shot.Memoised(classifier)
    first = zero_shot.attempts(model, data[:12], Store(tmp_path))["PGD"]
    lost, *kept = tmp_path.iterdir()
    lost.unlink()
    written = [path.stat().st_mtime_ns for path in kept]
    again = zero_shot.attempts(model, data[:12], Store(tmp_path))["PGD"]
    assert np.array_equal(again.images, first.images)
    assert set(tmp_path.iterdir()) == {lost, *kept} and len(kept) == 2
    assert [path.stat().st_mtime_ns for path in kept] == written


def test_an_attack_and_a_detector_share_their_forward_passes(classifier, data):
    sources = data[:5]
    expected = pgd(classifier, sources.images, sources.labels, steps=1)
    model = zero_shot.Memoised(classifier)
    plain_passes = []

    def note(tower, arguments, output):
        if not output.pooler_output.requires_grad:
            plain_passes.append(len(output.pooler_output))

    with classifier.towers.vision_model.register_forward_hook(note):
        attacked = pgd(model, sources.images, sources.labels, steps=1)
        embeddings = [embed(model, images) for images in (sources.images, attacked.images)]
    # A probe of the gradient, the clean images, a probe of another batch, and the attacked images.
    assert plain_passes == [2, 5, 2, 5]
    assert np.array_equal(attacked.images, expected.images)
    assert np.array_equal(embeddings[1], embed(classifier, attacked.images))


def test_the_key_follows_the_classes_and_not_the_use(classifier, data, tiny_clip):
    used = ZeroShot(data.classes, tiny_clip)
    predict(used, data.images)
    used.nearest_classes(["bag"])
    other = ZeroShot(data.classes[::-1], tiny_clip)
    keys = [fingerprint(zero_shot.Memoised(model)) for model in (classifier, used, other)]
    assert keys[0] == keys[1] != keys[2]
