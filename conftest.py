"""Collect each MyST chapter for nbval, which by itself reads only .ipynb files."""

import os
import tempfile
from collections import defaultdict
from functools import partial
from unittest import mock

import jupytext
import nbval.kernel
import pytest
from hypothesis import settings
from nbval.plugin import IPyNbCell, IPyNbFile

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


class Chapter(IPyNbFile):
    """Runs each code cell as a test. No output is stored, so the cells carry their own asserts."""

    def setup(self):
        # Sockets in a folder, since kernels that start together can pick the same ports.
        self.sockets = tempfile.TemporaryDirectory()
        options = {"transport": "ipc", "ip": f"{self.sockets.name}/kernel"}
        manager = partial(nbval.kernel.KernelManager, **options if os.name == "posix" else {})
        with mock.patch("nbval.kernel.KernelManager", manager):
            super().setup()

    def teardown(self):
        super().teardown()
        self.sockets.cleanup()

    def collect(self):
        self.nb = jupytext.read(self.path)
        cells = [cell for cell in self.nb.cells if cell.cell_type == "code"]
        if not cells:
            pytest.fail(f"jupytext found no code cell in {self.path}")
        for number, cell in enumerate(cells):
            options = defaultdict(bool, check=False)
            yield IPyNbCell.from_parent(
                self, name=f"Cell {number}", cell_num=number, cell=cell, options=options
            )


def pytest_collect_file(file_path, parent):
    if file_path.suffix == ".md" and "```{code-cell}" in file_path.read_text(encoding="utf-8"):
        return Chapter.from_parent(parent, path=file_path)
    return None
