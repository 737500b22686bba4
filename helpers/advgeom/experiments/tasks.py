"""Long runs as independent tasks, each kept on disk once it is done, so that a run can resume."""

import json
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from advgeom.data.cache import atomically, cache_folder, digest


@dataclass(frozen=True)
class Done:
    """A task's result, the processor time that it took, and the commit of the code that ran it."""

    result: Any
    seconds: float
    commit: str


def run_task(name: str, inputs: list[Any], compute: Callable[[], Any]) -> Done:
    """The result of ``compute``, stored as JSON under ``name`` and a hash of its ``inputs``.

    Rename a task whenever a change to the code changes its results.
    """
    path = cache_folder() / "tasks" / name / f"{digest([json.dumps(inputs).encode()])}.json"
    try:
        return Done(**json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        code, start = commit(), time.process_time()
    done = Done(compute(), time.process_time() - start, code)
    text = json.dumps(vars(done), default=lambda value: value.tolist())
    with atomically(path) as draft:
        draft.write_text(text, encoding="utf-8")
    return Done(**json.loads(text))


@cache
def commit() -> str:
    """The commit that the package is running from, or "unknown" outside its own repository."""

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
