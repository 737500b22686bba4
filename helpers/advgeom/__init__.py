"""The package behind *The Geometry of Adversarial Examples*. Importing it does not load torch."""

from typing import TYPE_CHECKING, Any

from advgeom.theory.gw import entropic_gw
from advgeom.theory.pencil import Pencil
from advgeom.theory.primes import absorption_radius, make_key, prime_quantize

if TYPE_CHECKING:
    from advgeom.vision import CrossSpaceDetector

__all__ = [
    "CrossSpaceDetector",
    "Pencil",
    "absorption_radius",
    "entropic_gw",
    "make_key",
    "prime_quantize",
]


def __getattr__(name: str) -> Any:
    if name == "CrossSpaceDetector":
        from advgeom.vision import CrossSpaceDetector

        return CrossSpaceDetector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
