"""Argument checks. Each returns the value in a standard form, or raises a ValueError naming it."""

import math
import sys
import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Arrays = dict[str, np.ndarray]

REAL_DTYPES = "biufO"  # NumPy's codes for bool, signed, unsigned, float, and Python objects
INPUT_ROUNDING = 1e-5  # the relative error to forgive in what may have been computed in float32
LARGEST_DISTANCE = 1e100  # so that sums of squares and of products stay finite
LARGEST_SEED = 2**64 - 1  # a saved detector holds its seed in 64 bits
LEAST_FALSE_ALARM = 1e-9  # a detector needs 2 / rate images, and could never be shown more


def untensored(value: Any) -> Any:
    """Replace any torch tensor in ``value`` by an array, whatever its device or its gradient."""
    torch = sys.modules.get("torch")  # without it there are no tensors
    if torch and isinstance(value, list | tuple):
        return [untensored(item) for item in value]
    if torch and isinstance(value, torch.Tensor):
        widened = value.float() if value.dtype == torch.bfloat16 else value  # NumPy lacks that type
        return widened.numpy(force=True)
    return value


def dense(name: str, value: Any) -> None:
    """Refuse a sparse matrix, since only the caller knows what its missing entries stand for."""
    sparse = sys.modules.get("scipy.sparse")  # without it there are no sparse matrices
    if sparse and sparse.issparse(value):
        raise ValueError(
            f"{name} is sparse: pass {name}.toarray() if its missing entries are zeros, or "
            f"scipy.sparse.csgraph.shortest_path({name}, directed=False) if it is a graph"
        )


def array(name: str, value: ArrayLike, *shape: int | None, infinite: bool = False) -> Floats:
    """Return a non-empty float64 array without NaN. ``None`` in ``shape`` stands for any length."""
    dense(name, value)
    try:
        given = np.asarray(untensored(value))
        if given.dtype.kind not in REAL_DTYPES:
            raise TypeError
        result = given.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} must be an array of real numbers") from None
    if shape and not _matches(result.shape, shape):
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        raise ValueError(f"{name} must have shape ({wanted}), not {result.shape}")
    if result.size == 0:
        raise ValueError(f"{name} is empty")
    if np.isnan(result).any():
        raise ValueError(f"{name} contains NaN")
    if not infinite and np.isinf(result).any():
        raise ValueError(f"{name} contains an infinite value")
    return result


def _matches(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    if len(shape) != len(wanted):
        return False
    return all(want in (None, length) for want, length in zip(wanted, shape, strict=True))


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return a finite number in the closed interval from ``low`` to ``high``."""
    if getattr(value, "shape", None) == ():  # an array or a tensor with no axes
        value = value.item()
    is_real = isinstance(value, Real)
    if not is_real or not abs(value) <= sys.float_info.max:
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    if value < low or high < value:
        allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be {allowed}, not {value}")
    return float(value)


def positive(name: str, value: Any) -> float:
    """Return a finite number above zero."""
    result = number(name, value)
    if result <= 0:
        raise ValueError(f"{name} must be positive, not {value}")
    return result


def probability(name: str, value: Any) -> float:
    """Return a number strictly between 0 and 1."""
    result = number(name, value)
    if not 0 < result < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value}")
    return result


def false_alarm(name: str, value: Any) -> float:
    """Return a rate of false alarms to which a detector could be calibrated."""
    return number(name, probability(name, value), low=LEAST_FALSE_ALARM)


def lengths(name: str, value: ArrayLike, *shape: int | None, infinite: bool = False) -> Floats:
    """Return an :func:`array` with no negative entry."""
    result = array(name, value, *shape, infinite=infinite)
    if result.min() < 0:
        raise ValueError(f"{name} must not be negative")
    return result


def budgets(name: str, value: Any) -> Floats:
    """Return flip budgets as an array. The rows of a table that have none are left out."""
    if hasattr(value, "dropna") and (missing := len(value) - len(value.dropna())):
        message = f"{missing} of the {len(value)} rows of {name} have no budget, and are left out"
        warnings.warn(message, stacklevel=3)
        value = value.dropna()
    return lengths(name, value, None, infinite=True)


def labels(name: str, value: ArrayLike, n: int) -> np.ndarray:
    """Return one label for each of n samples, from a list, a single column, or one-hot rows.

    >>> labels("y", [[2], [0]], 2).tolist(), labels("y", [[0, 0, 1], [1, 0, 0]], 2).tolist()
    ([2, 0], [2, 0])
    """
    dense(name, value)
    given = np.asarray(untensored(value))
    if given.shape in ((n,), (n, 1)):
        return given.reshape(n)
    has_rows = _matches(given.shape, (n, None)) and given.dtype.kind in REAL_DTYPES
    if has_rows and np.isin(given, (0, 1)).all() and (given.sum(axis=1) == 1).all():
        return given.argmax(axis=1)
    raise ValueError(
        f"{name} must have shape ({n},) or be {n} one-hot rows, but has shape {given.shape}: "
        "give one class for each"
    )


def classes(name: str, value: ArrayLike, n: int, count: int) -> Floats:
    """Return the classes of n samples, numbered from 0 to ``count`` - 1."""
    result = array(name, labels(name, value, n))
    if not np.isin(result, range(count)).all():
        raise ValueError(f"{name} must be class indices from 0 to {count - 1}")
    return result


def distance_matrix(name: str, value: ArrayLike) -> Floats:
    """Return a square matrix, or a batch of them, symmetric and non-negative up to rounding."""
    C = array(name, value)
    if C.ndim not in (2, 3) or C.shape[-1] != C.shape[-2]:
        raise ValueError(f"{name} must be a square matrix or a batch of them, not {C.shape}")
    largest = abs(C).max(axis=(-2, -1), keepdims=True)
    if largest.max() > LARGEST_DISTANCE:
        raise ValueError(f"{name} has entries above {LARGEST_DISTANCE:g}: rescale it")
    if (abs(C - C.mT) > INPUT_ROUNDING * largest).any():
        raise ValueError(f"{name} must be symmetric: pass distances, not coordinates")
    if (C + INPUT_ROUNDING * largest < 0).any():
        raise ValueError(f"{name} must not be negative: pass distances, not similarities")
    return (C + C.mT) / 2


def integer(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """Return a whole number from ``low`` to ``high``."""
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise ValueError(f"{name} must be an integer, not {value!r}")
    number(name, value, low, high)
    return int(value)


def seed(name: str, value: Any) -> int:
    """Return a seed that can be saved."""
    return integer(name, value, 0, LARGEST_SEED)


def choice(name: str, value: Any, *options: Any) -> None:
    """Refuse a value that is not one of ``options``."""
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
