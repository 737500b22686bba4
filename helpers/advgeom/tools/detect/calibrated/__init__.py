"""The project's own detector, whose false-alarm rate is guaranteed. It is in neither paper."""

from advgeom.tools.detect.calibrated.detector import CalibratedDetector

__all__ = ["CalibratedDetector"]
