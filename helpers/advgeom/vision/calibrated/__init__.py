"""The project's own detector, whose false-alarm rate is guaranteed. It is in neither paper."""

from advgeom.vision.calibrated.detector import CalibratedDetector

__all__ = ["CalibratedDetector"]
