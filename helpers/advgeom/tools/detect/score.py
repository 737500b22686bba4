"""``advgeom detect score``: from a saved detector and a user's images to a table and a report."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from advgeom.tools.detect import lines
from advgeom.tools.detect.clean import Say
from advgeom.tools.detect.rows import COLUMNS, scored
from advgeom.tools.outputs import Outputs, without_folders
from advgeom.tools.readers.pictures import Pictures
from advgeom.workers import SERIAL, Workers

if TYPE_CHECKING:
    from advgeom.tools.detect.batch import Batch


def score_files(
    pictures: Pictures,
    saved: Path,
    model: str | Path,
    outputs: Outputs,
    device: str = "cpu",
    say: Say = lambda line: None,
    *,
    false_alarm: float | None = None,
    keep_going: bool = False,
    workers: Workers = SERIAL,
) -> None:
    """Write the two files of ``outputs``: a table with a row for each image, and a report.

    Args:
        say: Is told what was read, before the model is loaded, and later what was found.
        false_alarm: The level at which to flag. By default, the detector's own.
        keep_going: Give an unreadable file a row. Otherwise it is refused before any is scored.
    """
    out, page = outputs.paths
    entries = pictures.entries if keep_going else pictures.__iter__
    total = sum(1 for _ in entries())
    for line in pictures.description:
        say(line)

    from advgeom.store import Store  # these import pandas and torch
    from advgeom.tools.detect import report
    from advgeom.tools.detect.batch import Batch
    from advgeom.tools.detect.models import is_from_format_1, load_detector
    from advgeom.tools.export import write_csv

    detector, classifier = load_detector(saved, model, device)
    level = false_alarm or detector.false_alarm
    calibration = len(detector.calibration_)
    _check_level(level, calibration, saved)
    if is_from_format_1(classifier):
        say(
            f"{saved} was fitted in format 1, so images are not resized and cropped by the model's "
            "own processor: fit it again if they should be"
        )

    batch = Batch(level, calibration)
    with outputs.progress() as progress, outputs.drafts() as drafts:
        shown = tqdm(entries(), "scoring", total, unit="image", disable=None)
        examples = scored(shown, detector, classifier, level, Store(progress), workers)
        rows = (batch.counted(row, pixels) for row, pixels in examples)
        write_csv(drafts / out.name, COLUMNS, rows)
        if not batch.images:
            first, _ = batch.unscored.kept[0]
            raise ValueError(
                f"no image in {pictures.path} can be scored. "
                f"The first is {first.image}: {first.note}"
            )
        source = without_folders(pictures.path)
        facts = report.Facts(
            source=source,
            read=[line.replace(str(pictures.path), source) for line in pictures.description],
            model=without_folders(model),
            detector=without_folders(saved),
            shape=detector.shape_,
            harmless=detector.harmless,
            table=out.name,
        )
        report.write(drafts / page.name, batch, facts)
    for line in lines.counts(pictures, batch.images, batch.converted, detector.shape_):
        say(line)
    for line in _findings(batch, has_harmless=bool(detector.harmless)):
        say(line)
    say(f"wrote {out} and {page}")


def _check_level(level: float, calibration: int, saved: Path) -> None:
    from advgeom.theory.conformal import least_calibration

    needed = least_calibration(level)
    if calibration < needed:
        raise ValueError(
            f"false alarms of {level:g} need {needed:,} calibration images, and {saved} has "
            f"{calibration:,}: run `advgeom detect calibrate` on more, or raise --false-alarm"
        )


def _findings(batch: "Batch", has_harmless: bool) -> Iterator[str]:
    if batch.unscored.count:
        first, _ = batch.unscored.kept[0]
        yield f"not scored: {batch.unscored.count} files, such as {first.image!r}: {first.note}"
    yield f"flagged: {batch.flagged.count}, at a false-alarm rate of {batch.level:g}"
    if has_harmless:
        yield "  a flag means that the model's answer looks manipulated"
    else:
        yield "  this detector tolerates no change, so a flag may mean an attack or any other edit"
    if batch.unlike is not None:
        yield f"unlike the calibration images: {batch.unlike}"
    else:
        yield "unlike the calibration images: not known until `advgeom detect calibrate` is run"
    for warning in batch.warnings():
        yield f"warning: {warning}"
