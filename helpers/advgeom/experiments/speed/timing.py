"""A stopwatch."""

import statistics
import time
from collections.abc import Callable
from typing import Any


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[Any, float]:
    """The result, and the median of its wall-clock seconds."""
    seconds = []
    for _ in range(repeats):
        start, result = time.perf_counter(), work()
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds)
