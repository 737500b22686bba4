"""A detector with a proof: it flags an image whose radius under randomized smoothing is small."""

from advgeom.experiments.beyond.smoothing_detector.attack import evade
from advgeom.experiments.beyond.smoothing_detector.detector import SmoothingDetector
from advgeom.experiments.beyond.smoothing_detector.network import noisy_cnn

__all__ = ["SmoothingDetector", "evade", "noisy_cnn"]
