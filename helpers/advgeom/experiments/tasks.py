"""Long runs as independent tasks, each kept on disk once it is done, so that a run can resume."""

import json
import os
import platform
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from advgeom.data.cache import atomically, cache_folder, digest

LIBRARIES = ("advgeom", "numpy", "scipy", "torch", "transformers", "sentence-transformers")


@dataclass
class Ledger:
    """Runs tasks, and adds up their processor time and the commits of the code that ran them.

    Args:
        keep: Whether results are stored in the cache and reused.
    """

    keep: bool = True
    seconds: dict[Path, float] = field(default_factory=dict)
    commits: set[str] = field(default_factory=set)

    def run(self, name: str, inputs: list[Any], compute: Callable[[], Any]) -> Any:
        """The result of ``compute``, stored as JSON under ``name`` and a hash of its ``inputs``.

        Rename a task whenever a change to the code changes its results.
        """
        path = cache_folder() / "tasks" / name / f"{digest([json.dumps(inputs).encode()])}.json"
        if self.keep and path.exists():
            text = path.read_text(encoding="utf-8")
        else:
            earlier, start, result = dict(self.seconds), time.process_time(), compute()
            self.seconds = earlier  # the time of a task within this one is part of this one's
            done = {"result": result, "seconds": time.process_time() - start, "commit": commit()}
            text = json.dumps(done, default=lambda value: value.tolist())
            if self.keep:
                with atomically(path) as draft:
                    draft.write_text(text, encoding="utf-8")
        done = json.loads(text)
        self.seconds[path] = done["seconds"]
        self.commits.add(done["commit"])
        return done["result"]

    def provenance(self) -> dict[str, Any]:
        """The code, the machine and the time behind the results so far."""
        return {
            "commits": sorted(self.commits),
            "libraries": {"python": platform.python_version()} | {n: version(n) for n in LIBRARIES},
            "hardware": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
            "processor seconds": round(sum(self.seconds.values())),
        }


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
