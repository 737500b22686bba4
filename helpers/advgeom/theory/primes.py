"""Prime quantization, what it absorbs, and how often it collides (paper 2, 3, 5.1, 5.2 and C).

The paper does not say how to round a prime, or a value at either end of the range. Here bit 0 takes
the largest prime at most n, bit 1 the smallest prime at least n, and the result is clamped to the
primes up to 10^k.
"""

import math
import secrets
import sys
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from advgeom import _checks as check
from advgeom._checks import Floats

MAX_K = 8  # the sieve then takes 50 MB
FLOAT64_ROUNDING = 1e-15  # a few units in the last place of a pixel


def primes(k: int) -> NDArray[np.int32]:
    """Return the primes up to 10^k, in order."""
    return _sieve(10 ** check.integer("k", k, 1, MAX_K))


@cache
def _sieve(limit: int) -> NDArray[np.int32]:
    is_prime = np.ones(limit // 2, dtype=bool)  # entry i stands for 2i + 1
    for p in range(3, math.isqrt(limit) + 1, 2):
        if is_prime[p // 2]:
            is_prime[p * p // 2 :: p] = False
    table = (2 * np.flatnonzero(is_prime) + 1).astype(np.int32)
    table[0] = 2  # in the place of 1
    table.flags.writeable = False
    return table


def scale(x: ArrayLike, k: int) -> NDArray[np.int32]:
    """Return S_k(x) = ⌊10^k x⌋, for the number that each float stands for.

    In floating point 0.29 · 100 is just under 29. So a float within rounding error of an 8-bit
    level v/255, or else of a grid point n/10^k, is read as exactly that fraction.

    >>> scale([0.29, 0.2899], k=2)
    array([29, 28], dtype=int32)
    """
    N = 10 ** check.integer("k", k, 1, MAX_K)
    x = _typed_array("x", x)
    dtype = x.dtype
    if dtype == np.uint8:
        return (x.astype(np.int64) * N // 255).astype(np.int32)
    if dtype == np.float16:
        raise ValueError("x is float16, too coarse to quantize: pass uint8, float32 or float64")
    x = check.array("x", x)
    if x.min() < -1 or x.max() > 2:  # further out than any perturbation of a pixel
        raise ValueError(
            f"x runs from {x.min():g} to {x.max():g}, but pixels must be floats in [0, 1] or "
            "uint8: is it normalised, or on the 0-255 scale?"
        )
    x = x.clip(0, 1)
    slack = FLOAT64_ROUNDING + (x * np.finfo(np.float32).eps if dtype == np.float32 else 0)
    nearest = np.rint(x * N)
    on_grid = nearest - (nearest / N > x + slack)
    level = np.rint(x * 255).astype(np.int64)
    is_level = abs(x - level / 255) <= slack
    return np.where(is_level, level * N // 255, on_grid).astype(np.int32)


def bracket(n: ArrayLike, k: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return the primes that bits 0 and 1 round ``n`` to."""
    table = primes(k)
    n = _typed_array("n", n)
    if n.dtype.kind not in "iu":
        raise ValueError("n must hold integers, such as those that scale returns")
    n = n.clip(2, table[-1])
    index = np.searchsorted(table, n)
    above = table[index]
    below = table[index - (above != n)]
    return below, above


def prime_quantize(x: ArrayLike, key: ArrayLike, k: int) -> Floats:
    """Round each pixel down (bit 0) or up (bit 1) to a prime over 10^k. This is T_k^(b)(x).

    Args:
        x: Pixels, as floats in [0, 1] or as uint8. A perturbed pixel that overshoots is clipped.
        key: Bits, broadcast over the trailing axes of ``x``.
        k: The number of decimal digits, from 1 to 8.

    >>> prime_quantize([0.38, 0.38], key=[0, 1], k=2)
    array([0.37, 0.41])
    """
    x = _typed_array("x", x)
    bits = _typed_array("key", key)
    if bits.dtype.kind not in "biuf" or not np.isin(bits, (0, 1)).all():
        raise ValueError("key must hold only the bits 0 and 1")
    try:
        bits = np.broadcast_to(bits.astype(bool), x.shape)
    except ValueError:
        raise ValueError(
            f"key has shape {bits.shape}, which does not match the trailing axes of x, {x.shape}"
        ) from None
    if x.dtype == np.uint8:  # only 256 values to look up
        below, above = bracket(scale(np.arange(256, dtype=np.uint8), k), k)
        below, above = below[x], above[x]
    else:
        below, above = bracket(scale(x, k), k)
    return np.where(bits, above, below) / 10**k


def absorption_radius(x: ArrayLike, k: int) -> Floats:
    """Return the distance from S_k(x) to the nearer prime, over 10^k (Definition 7).

    It is 0 where the definition does not apply: at a prime, and outside the range of the primes.
    A perturbation is sure to be absorbed only up to this radius *less one grid step*, 10^-k.
    """
    n = scale(x, k)
    below, above = bracket(n, k)
    return np.minimum(n - below, above - n).clip(min=0) / 10**k


def make_key(shape: int | tuple[int, ...], seed: int | None = None) -> NDArray[np.bool_]:
    """Draw key bits from ``secrets``. With a ``seed`` the key is repeatable and not secret."""
    size = math.prod(check.integer("shape", length) for length in np.atleast_1d(shape))
    if seed is None:
        noise = secrets.token_bytes(size)
    else:
        noise = np.random.default_rng(check.integer("seed", seed, 0)).bytes(size)
    return (np.frombuffer(noise, dtype=np.uint8) % 2 == 1).reshape(shape)


def _typed_array(name: str, value: ArrayLike) -> np.ndarray:
    """Return a non-empty array that keeps its dtype, which says how its values are to be read."""
    check.dense(name, value)
    if str(getattr(value, "dtype", "")).endswith("bfloat16"):
        raise ValueError(f"{name} is bfloat16, too coarse to quantize: pass uint8 or float32")
    try:
        result = np.asarray(check.untensored(value))
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths") from None
    if result.dtype.kind not in check.REAL_DTYPES:
        raise ValueError(f"{name} must be an array of real numbers")
    if result.size == 0:
        raise ValueError(f"{name} is empty")
    return result


def absorbing_interval(x: ArrayLike, key: ArrayLike, k: int) -> tuple[Floats, Floats]:
    """Return the step that each pixel is on: T is unchanged exactly for low ≤ x + η < high.

    The first and last steps are unbounded, since pixels are clipped.
    """
    table = primes(k)
    last = len(table) - 1
    prime = np.rint(prime_quantize(x, key, k) * 10**k).astype(np.int32)
    index = np.searchsorted(table, prime)
    # Under bit 0 a step runs from its prime to the next. Under bit 1 it ends just after its prime.
    bit = np.asarray(check.untensored(key), dtype=int)
    low = table[np.maximum(index - bit, 0)] + bit
    high = table[np.minimum(index + 1 - bit, last)] + bit
    low = np.where(index == 0, -np.inf, low)
    high = np.where(index == last, np.inf, high)
    return low / 10**k, high / 10**k


def safe_radius(x: ArrayLike, k: int) -> Floats:
    """Return the radius that is absorbed under either bit, which repairs Proposition 1."""
    return np.maximum(absorption_radius(x, k) - 1 / 10**k, 0)


def crossing_budget(x: ArrayLike, k: int) -> Floats:
    """Return a budget within which T can be changed under each bit, to repair Theorem 4.

    It is the absorption radius plus one grid step, except toward the two ends of the range, where
    clamping leaves only one way to go.
    """
    n = scale(x, k)
    table = primes(k)
    below, above = bracket(n, k)
    below = np.where(below == table[-1], table[-2], below)
    down = np.where(below > table[0], n - below, np.inf)
    up = np.where(above < table[-1], np.maximum(above, table[1]) - n, np.inf)
    return (np.minimum(down, up) + 1) / 10**k


def largest_gap(k: int) -> int:
    """Return the largest difference of consecutive primes up to 10^k."""
    return int(np.diff(primes(k)).max())


def gap_envelope(k: int, C0: float = 42) -> float:
    """Return G_k of Assumption 1. The default C0 is the least whole number that makes it true."""
    N = 10 ** check.integer("k", k, 2, sys.float_info.max_10_exp)
    return check.number("C0", C0, 0) + N / (25 * math.log(N) ** 2)


def collision_probability(k: int, bit: int) -> float:
    """Return the exact chance that two independent uniform pixels quantize to the same prime."""
    table = primes(k)
    rounds_up = check.integer("bit", bit, 0, 1)
    steps = table[:-1] + 1 if rounds_up else table[1:]
    widths = np.diff(steps, prepend=0, append=10**k) / 10**k
    return float(np.sum(widths**2))


def log10_collision_bound(k: int, d: int, density: float = 1.0) -> float:
    """Return log₁₀ of (Λ²G/10^k)^d, Lemma 2's bound on the chance that two images collide.

    G is the true largest prime gap, and no pixel's density exceeds Λ = ``density``.
    """
    per_pixel = check.number("density", density, 1) ** 2 * largest_gap(check.integer("k", k, 2))
    return check.integer("d", d) * math.log10(per_pixel / 10**k)
