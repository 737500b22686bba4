"""Collect each MyST chapter for nbval, which by itself reads only .ipynb files."""

import os
import tempfile
from unittest import mock

import jupytext
import pytest
from hypothesis import settings
from jupyter_client.manager import KernelManager
from nbval.plugin import IPyNbFile

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


class Chapter(IPyNbFile):
    """Runs each code cell as a test, with or without ``--nbval``.

    A chapter stores no outputs for nbval to compare, so its cells carry their own asserts.
    """

    def setup(self):
        self.sockets = tempfile.TemporaryDirectory()
        with mock.patch("nbval.kernel.KernelManager", self.manager):
            super().setup()

    def manager(self, **options):
        manager = KernelManager(**options)
        if os.name == "posix":  # sockets in a folder, since two kernels can pick the same port
            manager.transport = "ipc"
            manager.ip = f"{self.sockets.name}/kernel"
        return manager

    def teardown(self):
        super().teardown()
        self.sockets.cleanup()

    def collect(self):
        self.add_marker(pytest.mark.slow)
        notebook = jupytext.read(self.path)
        with mock.patch("nbval.plugin.nbformat.read", return_value=notebook):
            cells = list(super().collect())
        if not cells:
            pytest.fail(f"jupytext found no code cell in {self.path}")
        return cells


def pytest_configure(config):
    """Notebooks run in pytest's own environment, unless a kernel is named."""
    if not config.option.nbval_kernel_name:
        config.option.nbval_current_env = True


def pytest_collect_file(file_path, parent):
    if file_path.suffix == ".md" and "```{code-cell}" in file_path.read_text(encoding="utf-8"):
        return Chapter.from_parent(parent, path=file_path)
    return None
