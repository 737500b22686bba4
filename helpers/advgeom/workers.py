"""Where independent tasks run: in this process, in several on this machine, or on Dask."""

import os
import pickle
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import loky
import psutil

from advgeom import _checks as check

Item = TypeVar("Item")
Result = TypeVar("Result")
Submit = Callable[[Any], Future]
QUEUED = 256  # the most tasks that are out at once, so that memory does not grow with their number
LOST = "a worker died, perhaps for want of memory. Repeat the command to resume"

_turn = threading.Lock()
_held: dict[str, Callable] = {}


@dataclass(frozen=True)
class Workers:
    """Runs a function on many items. The function travels with its models and data, by pickle.

    Args:
        jobs: The number of processes on this machine, which share its cores.
        scheduler: The address of a Dask scheduler, whose workers are used instead.
    """

    jobs: int = 1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if check.integer("jobs", self.jobs, 1, 1024) > 1 and self.scheduler:
            raise ValueError("give jobs or a scheduler, not both")

    def __reduce__(self) -> tuple:
        return Workers, ()  # a worker starts no workers of its own

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Result]]:
        """Each item with its result, in the order in which they are finished."""
        waiting = iter(items)
        if self.jobs == 1 and not self.scheduler:
            yield from ((item, function(item)) for item in waiting)
            return
        if not (first := list(islice(waiting, QUEUED))):
            return
        with (self._cluster if self.scheduler else self._processes)(function) as submit:
            out = {submit(item): item for item in first}
            while out:
                done = wait(out, return_when=FIRST_COMPLETED).done
                for future in sorted(done, key=lambda future: future.exception() is not None):
                    yield out.pop(future), future.result()
                out |= {submit(item): item for item in islice(waiting, len(done))}

    @contextmanager
    def _processes(self, function: Callable) -> Iterator[Submit]:
        threads = str(max(1, loky.cpu_count() // self.jobs))
        limits = {f"{library}_NUM_THREADS": threads for library in ("OMP", "MKL", "OPENBLAS")}
        with tempfile.TemporaryDirectory(prefix="advgeom-") as folder:
            follow = partial(_follow, os.getpid(), folder)
            pool = loky.ProcessPoolExecutor(self.jobs, initializer=follow, env=limits)
            (parcel := Path(folder, "task")).write_bytes(cloudpickle.dumps(function))
            try:
                yield partial(pool.submit, _run, folder, parcel)
            except BrokenExecutor as error:
                raise OSError(LOST) from error
            finally:
                pool.shutdown(kill_workers=True)

    @contextmanager
    def _cluster(self, function: Callable) -> Iterator[Submit]:
        try:
            import dask
            import distributed
        except ImportError:
            raise ValueError("a scheduler needs Dask: install advgeom[cluster]") from None
        with (
            dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}),
            distributed.Client(self.scheduler, timeout=10, set_as_default=False) as client,
        ):
            # A task, not scattered data: the scheduler keeps it, so it outlives every worker.
            parcel = client.submit(bytes, cloudpickle.dumps(function), key=uuid.uuid4().hex)
            try:
                yield partial(client.get_executor(pure=False).submit, _run, parcel.key, parcel)
            except distributed.KilledWorker as error:
                raise OSError(LOST) from error


SERIAL = Workers()


def _follow(parent: int, folder: str) -> None:
    """On a worker: if the parent is killed, tidy up and die too, for the models take memory."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _run(name: str, parcel: bytes | Path, item: Any) -> Any:
    """On a worker: unpack a function once, and call it.

    Threads take turns, since tasks put hooks on shared models and seed torch's generator.
    """
    with _turn:
        if name not in _held:
            _held.clear()
            _held[name] = pickle.loads(parcel.read_bytes() if isinstance(parcel, Path) else parcel)
        return _held[name](item)
