from .theory.gw import entropic_gw as entropic_gw
from .theory.pencil import Pencil as Pencil
from .theory.primes import absorption_radius as absorption_radius
from .theory.primes import make_key as make_key
from .theory.primes import prime_quantize as prime_quantize
from .tools.audit import audit as audit
from .tools.detect.detector import CalibratedDetector as CalibratedDetector
from .vision import CrossSpaceDetector as CrossSpaceDetector
