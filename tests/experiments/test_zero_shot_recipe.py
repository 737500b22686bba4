import numpy as np
import pandas as pd

from advgeom.experiments import Record, reproduce
from advgeom.experiments.paper2 import zero_shot
from advgeom.experiments.paper2.analysis import assistant_is_right
from advgeom.experiments.paper2.zero_shot import ZeroShotBench
from advgeom.vision import predict


def test_the_quick_recipe_scores_every_image_with_clip(tiny_clip):
    record, bench = reproduce("caltech101", target=tiny_clip), ZeroShotBench("quick", tiny_clip)
    assert list(record["images"].prediction) == list(predict(bench.model, bench.sources.images))
    assert record["scores"].notna().all(axis=None)
    assert record["scores"].groupby("attack").size().to_dict() == dict.fromkeys(
        ["PGD", "APGD", "FG", "noise"], 10
    )
    assert 0 < record["attacks"].l2.max() <= 28 * 8 / 255
    assert len({x.tobytes() for x in [*bench.sources.images, *bench.references.images]}) == 60


def test_each_answer_is_read_as_a_class_and_matched_to_its_image(tiny_clip, monkeypatch):
    bench = ZeroShotBench("quick", tiny_clip)
    sources, names = bench.sources, np.array(bench.sources.classes)
    named = {1: names[sources.labels], 2: names[sources.labels[[1, 1, 1, 1, 1]]]}
    monkeypatch.setattr(bench, "answers", lambda images: named[images[0]])
    asked = zero_shot._asked(bench, {"clean": [1], "PGD": [2]})
    images = pd.DataFrame({"label": sources.labels})
    right = assistant_is_right(Record({"assistant": asked[::-1], "images": images}, {}))
    assert right.clean.all() and list(right.PGD) == list(sources.labels == sources.labels[1])


def test_a_run_resumes_from_its_stored_tasks(tiny_clip, tmp_path, monkeypatch):
    monkeypatch.setenv("ADVGEOM_CACHE", str(tmp_path))
    monkeypatch.setattr(zero_shot, "TASK", 2)
    bench = ZeroShotBench("quick", tiny_clip)
    bench.ledger.keep = True
    first = bench.attacked("PGD")
    next(tmp_path.rglob("*.json")).unlink()
    calls, attack = [], zero_shot.ATTACKS["PGD"]
    monkeypatch.setitem(
        zero_shot.ATTACKS, "PGD", lambda *a, **k: calls.append(1) or attack(*a, **k)
    )
    assert np.array_equal(bench.attacked("PGD").images, first.images)
    assert len(calls) == 1
