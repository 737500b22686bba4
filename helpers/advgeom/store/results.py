"""Results kept under the fingerprint of the code and the inputs that made them."""

import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

from advgeom.store import entries
from advgeom.store.files import cache_folder
from advgeom.store.keys import fingerprint
from advgeom.workers import SERIAL, Workers


class Store:
    """A store is a folder of results. It computes any that is missing or damaged.

    Args:
        folder: By default, a folder in the cache.
        workers: Where the tasks of :meth:`map` run. Only this process writes their results.
    """

    def __init__(self, folder: Path | None = None, workers: Workers = SERIAL) -> None:
        self.folder = folder or cache_folder() / "store"
        self.workers = workers
        self.seconds: dict[str, float] = {}
        """The processor time that each result used so far took, whenever it was computed."""
        self.commits: set[str] = set()
        """The commits of the code that computed them."""

    @classmethod
    @contextmanager
    def temporary(cls, workers: Workers = SERIAL) -> Iterator[Self]:
        """Open an empty store, for a run that should compute everything and keep nothing."""
        with tempfile.TemporaryDirectory(prefix="advgeom-") as folder:
            yield cls(Path(folder), workers)

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Return the stored result of one call, which is made in this process if it is new."""
        return StoredFunction(self, partial(function, *args, **kwargs))()

    def map(
        self, function: Callable[[Any], Any], items: Sequence[Any], name: str = ""
    ) -> list[Any]:
        """Return the stored result for each item, showing progress in a bar called ``name``."""
        stored = StoredFunction(self, function)
        with tqdm(desc=name, total=len(items), leave=False, disable=None if name else True) as bar:
            stored.compute_missing(items, bar.update)
        return [stored(item) for item in items]

    def __contains__(self, key: str) -> bool:
        return self._path(key).exists()

    def __getitem__(self, key: str) -> Any:
        """Read the value under a :func:`fingerprint`. A damaged one raises ``KeyError`` too."""
        return entries.read(self._path(key))

    def __setitem__(self, key: str, value: Any) -> None:
        entries.write(self._path(key), value)

    def discard(self, key: str) -> None:
        """Remove one value, if it is there."""
        self._path(key).unlink(missing_ok=True)

    def clear(self) -> None:
        """Remove the folder, with all that it holds."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.npz"


class StoredFunction:
    """This function keeps its results. Its own fingerprint, which can be slow, is taken once."""

    def __init__(self, store: Store, function: Callable[..., Any]) -> None:
        self.store = store
        self.function = function
        self._fingerprint = fingerprint(function)

    def __call__(self, *args: Any) -> Any:
        """Read the result from its file even when it is new, so that a resumed run is the same."""
        store, key = self.store, self._key(*args)
        try:
            entry = store[key]
        except KeyError:
            store[key] = _timed(store, self.function, *args)
            entry = store[key]
        store.seconds[key] = entry["seconds"]
        store.commits.add(entry["commit"])
        return entry["result"]

    def compute_missing(self, items: Iterable[Any], tick: Callable[[], object] = int) -> None:
        """Share the new items among the workers, and ``tick`` as each item is done.

        Each result is stored as it arrives, and none is held in memory.
        """
        store, function = self.store, self.function

        def missing() -> Iterator[tuple[str, Any]]:
            for item in items:
                key = self._key(item)
                if key in store:
                    tick()
                else:
                    yield key, item

        def compute(task: tuple[str, Any]) -> dict[str, Any]:
            return _timed(store, function, task[1])

        for (key, _), entry in store.workers.map(compute, missing()):
            store[key] = entry
            tick()

    def discard_unless(self, holds: Callable[[Any], bool], items: Iterable[Any]) -> None:
        """Remove each item's stored result, unless ``holds`` is true of that result."""
        for item in items:
            if self._key(item) in self.store and not holds(self(item)):
                self.store.discard(self._key(item))

    def _key(self, *args: Any) -> str:
        return fingerprint([self._fingerprint, args])


def _timed(store: Store, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
    """Make the entry for a call. Its time includes that of any stored call within it."""
    earlier = dict(store.seconds)
    start = time.process_time()
    result = function(*args)
    seconds = time.process_time() - start
    store.seconds = earlier
    return {"result": result, "seconds": seconds, "commit": commit()}


@cache
def commit() -> str:
    """Return the commit that the package runs from, or "unknown" outside its repository."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(
            ["git", *arguments], cwd=Path(__file__).parents[1], text=True, stderr=subprocess.DEVNULL
        )

    try:
        git("ls-files", "--error-unmatch", "__init__.py")
        edited = git("status", "--porcelain", "--untracked-files=no", ".")
        return git("rev-parse", "--short=10", "HEAD").strip() + ("+edits" if edited else "")
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
