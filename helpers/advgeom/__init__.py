"""The package behind *The Geometry of Adversarial Examples*. Importing it does not load torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from advgeom.theory.gw import entropic_gw
from advgeom.theory.pencil import Pencil
from advgeom.theory.primes import absorption_radius, make_key, prime_quantize

if TYPE_CHECKING:
    from advgeom.text.auditing import audit
    from advgeom.vision import CalibratedDetector, CrossSpaceDetector

__all__ = [
    "CalibratedDetector",
    "CrossSpaceDetector",
    "Pencil",
    "absorption_radius",
    "audit",
    "entropic_gw",
    "make_key",
    "prime_quantize",
]
_NEED_TORCH = {
    "CalibratedDetector": "advgeom.vision",
    "CrossSpaceDetector": "advgeom.vision",
    "audit": "advgeom.text.auditing",
}


def __getattr__(name: str) -> Any:
    if name in _NEED_TORCH:
        return getattr(import_module(_NEED_TORCH[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
