"""The folder for downloads and for results that are slow to recompute."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pooch
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

Arrays = dict[str, np.ndarray]


def cache_folder() -> Path:
    """``ADVGEOM_CACHE``, or the user's standard cache folder. It is safe to delete."""
    return Path(os.environ.get("ADVGEOM_CACHE") or pooch.os_cache("advgeom")).expanduser()


def cached(name: str, inputs: Iterable[bytes], compute: Callable[[], Arrays]) -> Arrays:
    """The result of ``compute``, stored under a hash of all the ``inputs`` that it depends on."""
    digest = hashlib.sha256()
    for item in inputs:
        digest.update(hashlib.sha256(item).digest())
    path = cache_folder() / f"{name}-{digest.hexdigest()[:16]}.safetensors"
    try:
        return load_file(path)
    except (FileNotFoundError, SafetensorError):
        arrays = {key: np.asarray(value, order="C") for key, value in compute().items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        save_file(arrays, draft := Path(scratch, path.name))
        draft.replace(path)
    return arrays
