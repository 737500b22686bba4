"""Run ruff on the chapters' code cells. `make lint` calls this."""

import subprocess
import sys
from pathlib import Path

import jupytext


def main():
    failed = False
    for path in sorted(Path("book").rglob("*.md")):
        notebook = jupytext.read(path)
        if notebook.metadata.get("kernelspec"):
            text = jupytext.writes(notebook, "ipynb").encode()
            for command in (["check", "--quiet"], ["format", "--diff", "--quiet"]):
                name = ["--stdin-filename", path.with_suffix(".ipynb")]
                if subprocess.run(
                    [sys.executable, "-m", "ruff", *command, *name], input=text
                ).returncode:
                    print(f"{path}: ruff {command[0]} failed")
                    failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())
