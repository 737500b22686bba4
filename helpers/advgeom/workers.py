"""Where independent tasks run: in this process, in several on this machine, or on Dask.

The libraries that share out the work are imported only when there is work to share. joblib does
not serve: it sends the function and its models again with every item, and on Dask it hangs when a
task keeps killing its workers.
"""

import os
import pickle
import shutil
import tempfile
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from advgeom import _checks as check

Item = TypeVar("Item")
Result = TypeVar("Result")
Submit = Callable[[Any], Future]

MAX_JOBS = 1024  # more is surely a slip, and would exhaust the machine
QUEUED = 256  # the most tasks that are out at once, so that memory does not grow with their number
AHEAD = 2  # tasks for each job, where the results must come in order
CONNECT_SECONDS = 10  # how long to wait for a scheduler
WATCH_SECONDS = 0.5  # how often a worker looks for its parent
LOST = "a worker died, perhaps for want of memory. Repeat the command to resume"

# On a worker: the function that it last unpickled, and whose turn it is to call that function.
_functions: dict[str, Callable] = {}
_turn = threading.Lock()


@dataclass(frozen=True)
class Workers:
    """Workers run a function on many items. It is sent to each worker once, with its models.

    Args:
        jobs: The number of processes on this machine, which share its cores.
        scheduler: The address of a Dask scheduler, whose workers are used instead.
    """

    jobs: int = 1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        check.integer("jobs", self.jobs, 1, MAX_JOBS)
        if self.jobs > 1 and self.scheduler:
            raise ValueError("give jobs or a scheduler, not both")

    def __reduce__(self) -> tuple:
        return Workers, ()  # a worker starts no workers of its own

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Result]]:
        """Yield each item with its result, in the order in which they are finished."""
        waiting = iter(items)
        if self.jobs == 1 and not self.scheduler:
            for item in waiting:
                yield item, function(item)
            return
        first = list(islice(waiting, QUEUED))
        if not first:
            return

        with self._pool(function) as submit:
            pending = {submit(item): item for item in first}
            while pending:
                done = wait(pending, return_when=FIRST_COMPLETED).done
                # Failures come last, so that the caller can keep the results beside them.
                for future in sorted(done, key=lambda future: future.exception() is not None):
                    yield pending.pop(future), future.result()
                for item in islice(waiting, len(done)):
                    pending[submit(item)] = item

    def in_order(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Result]]:
        """Yield each item with its result, in order. Few are held, so the items may be large."""
        if self == SERIAL:
            yield from self.map(function, items)
            return
        with self._pool(function) as submit:
            submitted = ((item, submit(item)) for item in items)
            pending = deque(islice(submitted, AHEAD * self.jobs))
            while pending:
                item, future = pending.popleft()
                yield item, future.result()
                pending.extend(islice(submitted, 1))

    def _pool(self, function: Callable) -> AbstractContextManager[Submit]:
        return _cluster(function, self.scheduler) if self.scheduler else _local(function, self.jobs)


SERIAL = Workers()


@contextmanager
def _local(function: Callable, jobs: int) -> Iterator[Submit]:
    """Start processes that read the function from a file and end with the ``with`` block."""
    import cloudpickle
    import loky

    threads = max(1, loky.cpu_count() // jobs)
    limits = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}
    with tempfile.TemporaryDirectory(prefix="advgeom-") as folder:
        pickled = Path(folder, "function")
        pickled.write_bytes(cloudpickle.dumps(function))
        pool = loky.ProcessPoolExecutor(
            jobs, initializer=_die_with_parent, initargs=(os.getpid(), folder), env=limits
        )
        try:
            yield partial(pool.submit, _call, folder, pickled)
        except BrokenExecutor as error:
            raise OSError(LOST) from error
        finally:
            pool.shutdown(kill_workers=True)


@contextmanager
def _cluster(function: Callable, scheduler: str) -> Iterator[Submit]:
    """Connect to a Dask scheduler, from which its workers get the function."""
    import cloudpickle

    try:
        import dask
        import distributed
    except ImportError:
        raise ValueError("a scheduler needs Dask: install advgeom[cluster]") from None
    with (
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}),
        distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False) as client,
    ):
        # A task, not scattered data: the scheduler keeps it, so it outlives every worker.
        pickled = client.submit(bytes, cloudpickle.dumps(function), key=uuid.uuid4().hex)
        try:
            yield partial(client.get_executor(pure=False).submit, _call, pickled.key, pickled)
        except distributed.KilledWorker as error:
            raise OSError(LOST) from error


def _die_with_parent(parent: int, folder: str) -> None:
    """On a worker: if the parent is killed, tidy up and die too, for the models take memory."""
    import psutil

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(WATCH_SECONDS)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _call(name: str, pickled: bytes | Path, item: Any) -> Any:
    """On a worker: unpickle a function once, and call it.

    Threads take turns, since tasks put hooks on shared models and seed torch's generator.
    """
    with _turn:
        if name not in _functions:
            _functions.clear()
            data = pickled.read_bytes() if isinstance(pickled, Path) else pickled
            _functions[name] = pickle.loads(data)
        return _functions[name](item)
