"""Run a page's steps in a new kernel, and note which files it opens."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from execution.runs import Step

STARTUP = Path(__file__).with_name("startup")
THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Result:
    outputs: list[list[dict[str, Any]]]
    language: dict[str, Any]
    opened: set[Path]


class Kernels:
    """Gives each page a kernel of its own.

    Args:
        threads: How many each kernel may use, unless the environment already says.
        timeout: The seconds that one step may take.
    """

    def __init__(self, threads: int, timeout: int) -> None:
        self.timeout = timeout
        self.environment = _environment(threads)

    async def execute(self, steps: list[Step], folder: Path) -> Result:
        """Run the steps in ``folder``. One that fails raises."""
        cells = [new_code_cell(step.source, metadata={"tags": step.tags}) for step in steps]
        with tempfile.TemporaryDirectory() as scratch:
            log = Path(scratch, "opened")
            manager = self._manager(Path(scratch))
            client = NotebookClient(new_notebook(cells=cells), manager, timeout=self.timeout)
            environment = self.environment | {"ADVGEOM_OPENED_LOG": str(log)}
            await client.async_start_new_kernel(cwd=folder, env=environment)
            try:
                channels = await client.async_start_new_kernel_client()
                reply = await client.async_wait_for_reply(channels.kernel_info())
                assert reply is not None
                for index, cell in enumerate(cells):
                    await client.async_execute_cell(cell, index)
            finally:
                if client.kc:
                    client.kc.stop_channels()
                if manager.has_kernel:
                    await manager.shutdown_kernel(now=True)
            opened = {Path(os.fsdecode(line)) for line in log.read_bytes().splitlines()}
        return Result([cell.outputs for cell in cells], reply["content"]["language_info"], opened)

    def _manager(self, scratch: Path) -> AsyncKernelManager:
        manager = AsyncKernelManager(kernel_name="python3")
        if os.name == "posix":  # sockets in a folder, since two kernels can pick the same port
            manager.transport = "ipc"
            manager.ip = str(scratch / "kernel")
        return manager


def _environment(threads: int) -> dict[str, str]:
    environment = dict.fromkeys(THREAD_LIMITS, str(threads)) | dict(os.environ)
    search_path = filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")])
    environment["PYTHONPATH"] = os.pathsep.join(search_path)
    if records := os.environ.get("ADVGEOM_RECORDS"):  # each page runs in its own folder
        environment["ADVGEOM_RECORDS"] = str(Path(records).resolve())
    return environment
