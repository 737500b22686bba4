"""``advgeom detect fit``: from a user's clean images to a saved detector."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from advgeom import defaults
from advgeom.tools.detect import lines
from advgeom.tools.detect.clean import Say, read_clean
from advgeom.tools.outputs import Outputs
from advgeom.tools.readers.pictures import LabelError, Pictures
from advgeom.workers import SERIAL, Workers


def fit_files(
    pictures: Pictures,
    model: str | Path,
    outputs: Outputs,
    false_alarm: float = 0.05,
    seed: int = 0,
    device: str = "cpu",
    say: Say = lambda line: None,
    *,
    harmless: Sequence[str] = defaults.HARMLESS,
    size: tuple[int, int] | None = None,
    workers: Workers = SERIAL,
) -> None:
    """Fit a detector for an image classifier, and save it as the one file of ``outputs``.

    Args:
        say: Is told what was read, each stage, and what the detector can be expected to do.
        size: The height and width at which to work. By default, the images' or the model's.
    """
    (out,) = outputs.paths
    try:
        classifier, images, labels = read_clean(pictures, model, device, say, size)
    except LabelError as error:
        raise ValueError(f"{error}. To fit without labels, give --ignore-labels") from error
    say("labels: the model's own answers" if labels is None else "labels: as given")

    from advgeom.store import Store  # these import pandas and torch
    from advgeom.tools.detect.calibrated import CalibratedDetector
    from advgeom.tools.detect.stages import run_stages

    detector = CalibratedDetector(classifier, false_alarm, seed=seed, harmless=harmless)
    with outputs.progress() as progress, outputs.drafts() as drafts:
        detector.fit(images, labels, run=partial(run_stages, Store(progress), workers, say))
        detector.save(drafts / out.name)
    say(f"wrote {out}, calibrated on {len(detector.calibration_)} of them")
    for line in (*lines.self_test(detector.self_test()), *lines.false_alarms(detector)):
        say(line)
