"""``advgeom detect calibrate``: from a saved detector and new clean images to another detector."""

from pathlib import Path

from advgeom.readers.pictures import Pictures
from advgeom.tools.detect import lines
from advgeom.tools.detect.clean import Say, read_headers, read_pixels
from advgeom.tools.outputs import Outputs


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
    say(f"calibrating: {', '.join(['unchanged', *detector.harmless])}")
    with outputs.drafts() as drafts:
        detector.calibrate(images).save(drafts / out.name)
    say(f"wrote {out}, calibrated on {len(images)} images")
    for line in lines.false_alarms(detector):
        say(line)
