"""Argument checks. Each returns the value in a standard form, or raises a ValueError naming it."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


def array(name: str, value: ArrayLike, *shape: int | None, infinite: bool = False) -> Floats:
    """A non-empty float64 array without NaN. ``None`` in ``shape`` stands for any length."""
    try:
        given = np.asarray(value)
        if given.dtype.kind not in "biufO":
            raise TypeError
        result = given.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be an array of real numbers") from None
    if shape and (
        result.ndim != len(shape)
        or any(want not in (None, got) for want, got in zip(shape, result.shape, strict=True))
    ):
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        raise ValueError(f"{name} must have shape ({wanted}), not {result.shape}")
    if result.size == 0:
        raise ValueError(f"{name} is empty")
    if np.isnan(result).any():
        raise ValueError(f"{name} contains NaN")
    if not infinite and np.isinf(result).any():
        raise ValueError(f"{name} contains an infinite value")
    return result


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite number in the closed interval from ``low`` to ``high``."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    if not low <= float(value) <= high:
        allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be {allowed}, not {value}")
    return float(value)


def positive(name: str, value: Any) -> float:
    """A finite number above zero."""
    if number(name, value) <= 0:
        raise ValueError(f"{name} must be positive, not {value}")
    return float(value)


def integer(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """A whole number from ``low`` to ``high``."""
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise ValueError(f"{name} must be an integer, not {value!r}")
    number(name, value, low, high)
    return int(value)


def choice(name: str, value: Any, *options: Any) -> None:
    """One of ``options``."""
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
