"""``advgeom detect calibrate``: from a saved detector and new clean images to another detector."""

from pathlib import Path

from advgeom.data.images import distinct_rows
from advgeom.tools.detect import lines
from advgeom.tools.detect.clean import Say, read_headers, read_pixels
from advgeom.tools.outputs import Outputs
from advgeom.tools.readers.pictures import Pictures


def calibrate_files(
    pictures: Pictures,
    saved: Path,
    model: str | Path,
    outputs: Outputs,
    device: str = "cpu",
    say: Say = lambda line: None,
) -> None:
    """Save a detector with the same score, whose p-values compare with these images."""
    (out,) = outputs.paths
    names = [header.name for header in read_headers(pictures)]
    for line in pictures.description:
        say(line)

    from advgeom.tools.detect.models import load_detector  # this imports torch

    detector, classifier = load_detector(saved, model, device)
    order = sorted(range(len(names)), key=names.__getitem__)  # the same for a folder's archive
    images = read_pixels(pictures, classifier, detector.shape_, order, say)
    if not len(detector.training_hashes_):
        say(f"{saved} is too old to recognise the images of its fit, which must not be among these")
    say(f"calibrating: {', '.join(['unchanged', *detector.harmless])}")
    with outputs.drafts() as drafts:
        detector.calibrate(images).save(drafts / out.name)
    used = len(detector.calibration_)
    if learned := len(distinct_rows(images)) - used:
        say(f"images that the detector learned from, which are left out: {learned}")
    say(f"wrote {out}, calibrated on {used} images")
    for line in lines.false_alarms(detector):
        say(line)
