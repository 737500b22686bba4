"""The folder for downloads and for results that are slow to recompute."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pooch
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

Arrays = dict[str, np.ndarray]


def cache_folder() -> Path:
    """``ADVGEOM_CACHE``, or the user's standard cache folder. It is safe to delete."""
    return Path(os.environ.get("ADVGEOM_CACHE") or pooch.os_cache("advgeom")).expanduser()


def cached(
    name: str, inputs: Iterable[bytes], compute: Callable[[], Arrays], folder: Path | None = None
) -> Arrays:
    """The result of ``compute``, stored under a hash of all the ``inputs`` that it depends on."""
    path = (folder or cache_folder()) / f"{name}-{digest(inputs)}.safetensors"
    try:
        return load_file(path)
    except (FileNotFoundError, SafetensorError):
        arrays = {key: np.asarray(value, order="C") for key, value in compute().items()}
    with atomically(path) as draft:
        save_file(arrays, draft)
    return arrays


def digest(items: Iterable[bytes]) -> str:
    """A short hash of a sequence of byte strings."""
    whole = hashlib.sha256()
    for item in items:
        whole.update(hashlib.sha256(item).digest())
    return whole.hexdigest()[:16]


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path. The file or folder written there becomes ``path`` only when whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as scratch:
        yield (draft := Path(scratch, path.name))
        draft.replace(path)
