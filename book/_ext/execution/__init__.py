"""Run the pages side by side before Sphinx reads them, and reuse each run while it is current.

myst-nb can keep a page's outputs or evaluate the ``eval`` roles in its prose, but not both. So
the cells and the roles are run here, and myst-nb is handed a client that replays them. Sphinx
renders every page in every build, which is quick, and so repeats each warning until it is mended.
"""

import asyncio
import os
import time
from pathlib import Path
from typing import Any

import myst_nb.sphinx_
from myst_nb.core.execute import NotebookClientBase
from myst_nb.core.read import is_myst_markdown_notebook, read_myst_markdown_notebook
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.errors import SphinxError
from sphinx.util import logging

from execution.inputs import Inputs
from execution.kernel import Kernels
from execution.replay import Replay
from execution.runs import Run, Step, steps_of

LOGGER = logging.getLogger(__name__)


class PagesFailed(SphinxError):
    category = "Some pages failed"


def setup(app: Sphinx) -> None:
    app.add_config_value("slowest_pages", [], rebuild="")
    app.connect("env-get-outdated", _every_page)
    app.connect("env-before-read-docs", _prepare_runs)


def _every_page(app: Sphinx, env: BuildEnvironment, *changes: set[str]) -> set[str]:
    return env.found_docs


def _prepare_runs(app: Sphinx, env: BuildEnvironment, names: list[str]) -> None:
    scripts = {}
    for name in names:
        text = Path(env.doc2path(name)).read_text(encoding="utf-8")
        if is_myst_markdown_notebook(text):
            scripts[name] = steps_of(read_myst_markdown_notebook(text))

    inputs = Inputs.now(Path(app.srcdir, app.config.root_doc).parent)
    runs = {}
    for name, steps in scripts.items():
        run = Run.load(_run_file(app, name))
        if run and run.steps == steps and inputs.still_match(run.inputs):
            runs[name] = run
    outdated = {name: steps for name, steps in scripts.items() if name not in runs}
    LOGGER.info(f"{len(outdated)} pages to run, {len(runs)} up to date")
    if outdated:
        runs |= asyncio.run(_run_pages(app, outdated, inputs))
    if failed := sorted(scripts.keys() - runs.keys()):
        raise PagesFailed(", ".join(failed))

    def replay(notebook: Any, source: str, config: Any, logger: Any, _: Any) -> NotebookClientBase:
        return Replay(notebook, Path(source), config, logger, run=runs[env.docname])

    myst_nb.sphinx_.create_client = replay


async def _run_pages(app: Sphinx, scripts: dict[str, list[Step]], inputs: Inputs) -> dict[str, Run]:
    """The runs that succeed. The slowest start first, so that no core waits long at the end."""
    jobs = min(_jobs(), len(scripts))
    kernels = Kernels(max(1, _cores() // jobs), app.config.nb_execution_timeout)
    free_kernel = asyncio.Semaphore(jobs)
    runs = {}

    async def run_page(name: str) -> None:
        async with free_kernel:
            _run_file(app, name).unlink(missing_ok=True)
            folder = Path(app.env.doc2path(name)).parent
            start = time.perf_counter()
            try:
                result = await kernels.execute(scripts[name], folder)
            except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
                LOGGER.info(f"{name} failed\n{error}", color="red")
                return
        LOGGER.info(f"{name} ran in {time.perf_counter() - start:.0f} s")
        run = Run(scripts[name], result.outputs, result.language, inputs.among(result.opened))
        runs[name] = run
        if run.stderr:  # not saved, since the cause, such as a slow network, may go by itself
            LOGGER.info(run.stderr, color="red")
        else:
            run.save(_run_file(app, name))

    slowest = [name for name in app.config.slowest_pages if name in scripts]
    others = [name for name in scripts if name not in slowest]
    await asyncio.gather(*map(run_page, slowest + others))
    return runs


def _run_file(app: Sphinx, name: str) -> Path:
    return Path(app.outdir).parent / "runs" / f"{name}.json"


def _jobs() -> int:
    """How many pages run at once. The default is small because each may hold a few gigabytes."""
    jobs = os.environ.get("ADVGEOM_BOOK_JOBS", "2")
    if not jobs.isdecimal() or int(jobs) < 1:
        raise SphinxError(f"JOBS must be a positive whole number, not {jobs!r}")
    return int(jobs)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
