"""The few items that a report shows, out of a stream that may be too long to hold."""

from bisect import insort
from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Shortlist(Generic[Item]):
    """A shortlist counts its items, and keeps the ``most`` that have the lowest ``key``."""

    def __init__(self, most: int, key: Callable[[Item], float]) -> None:
        self.count = 0
        self.kept: list[Item] = []
        self._most = most
        self._key = key

    def add(self, item: Item) -> None:
        """Count an item, and keep it if its key is low enough. In a tie, the earlier item stays."""
        self.count += 1
        insort(self.kept, item, key=self._key)
        del self.kept[self._most :]
