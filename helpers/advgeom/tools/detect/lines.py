"""What the commands say of the user's images, and of a new detector."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from PIL import Image

from advgeom.tools.readers.pictures import Pictures

if TYPE_CHECKING:
    from advgeom.tools.detect.calibrated import CalibratedDetector


def conversions(image: Image.Image, shape: tuple[int, ...]) -> str:
    """What is done to an image to give it the detector's shape. Either can hide an attack."""
    channels, height, width = shape
    notes = []
    if image.size != (width, height):
        notes.append(f"resized from {image.width} × {image.height}")
    if image.mode != "L" and channels == 1:
        notes.append("made grey")
    return ", ".join(notes)


def counts(pictures: Pictures, total: int, converted: int, shape: tuple[int, ...]) -> Iterator[str]:
    """How many images were used, and how many files were not."""
    yield f"images: {total}, of which {converted} were converted to {' × '.join(map(str, shape))}"
    if pictures.skipped:
        yield f"not images: {len(pictures.skipped)} files, such as {pictures.skipped[0]!r}"


def self_test(results: Mapping[str, tuple[int, int]]) -> Iterator[str]:
    """A table of how many of each attack's successes were flagged."""
    width = max(map(len, ["attack", *results]))
    yield "self-test, on images of yours that the detector was not trained on:"
    yield f"  {'attack':{width}}  fooled the model  flagged  share (95% interval)"
    for name, (flagged, successes) in results.items():
        yield f"  {name:{width}}  {successes:16}  {flagged:7}  {_share(flagged, successes)}"
    yield "These are the detector's own kinds of attack, by an attacker who ignores it."
    yield "It may catch less of other kinds, and an attacker who knows it can evade it."


def _share(flagged: int, successes: int) -> str:
    """With Clopper and Pearson's interval."""
    from scipy.stats import binomtest  # slow to import

    if not successes:
        return "not known"
    low, high = binomtest(flagged, successes).proportion_ci()
    return f"{flagged / successes:5.0%} ({low:.0%} to {high:.0%})"


def false_alarms(detector: "CalibratedDetector") -> Iterator[str]:
    """What the calibration says of this detector's true rate of false alarms."""
    from advgeom.theory.conformal import false_alarm_interval  # this imports SciPy

    low, high = false_alarm_interval(len(detector.calibration_), detector.false_alarm)
    asked = f"false alarms: {percent(detector.false_alarm)} asked for"
    if not detector.harmless:
        yield (
            f"{asked}; on unchanged images like these, the true rate is "
            f"from {percent(low)} to {percent(high)} (95% interval)"
        )
        return
    yield f"{asked}; on images like these, the true rate is at most {percent(high)}"
    yield f"  with 97.5% confidence for each of: unchanged, {', '.join(detector.harmless)}"


def percent(share: float) -> str:
    """With three significant figures."""
    return f"{100 * share:.3g}%"
