"""Where the cache is, and how a file is written so that no reader sees half of it."""

import os
import re
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Return ``ADVGEOM_CACHE``, or the user's standard cache folder. It is safe to delete."""
    folder = os.environ.get("ADVGEOM_CACHE") or platformdirs.user_cache_dir("advgeom")
    return Path(folder).expanduser()


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path. The file or folder written there becomes ``path`` only when whole.

    An error of the disk names ``path``. The scratch folder is named for this machine and process,
    so that a later run can tell that it was abandoned.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_drafts(path.parent.absolute())
    prefix = f".draft-{socket.gethostname()}-{os.getpid()}-"
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=prefix) as scratch:
            draft = Path(scratch, path.name)
            yield draft
            if path.is_file():
                shutil.copymode(path, draft)
            draft.replace(path)
    except OSError as error:
        if error.errno and prefix in str(error.filename or prefix):  # a write names no file
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


@cache  # once is enough, and a store's folder can be very large
def _remove_abandoned_drafts(folder: Path) -> None:
    """Remove what killed processes of this machine were writing."""
    import psutil  # only a writer needs it

    pattern = re.compile(rf"\.draft-{re.escape(socket.gethostname())}-(\d+)-\w+")
    for draft in folder.glob(".draft-*"):
        owner = pattern.fullmatch(draft.name)
        if owner and not psutil.pid_exists(int(owner[1])):
            shutil.rmtree(draft, ignore_errors=True)
