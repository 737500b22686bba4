"""The benchmark: races against the plain way, each detector's cost, and growth with the input."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import torch
from tqdm import tqdm

from advgeom.experiments.records import Record
from advgeom.experiments.speed import costs, growth, races
from advgeom.experiments.tasks import Ledger


def benchmark(quick: bool = False) -> Record:
    """Measure on this machine's processor. ``quick`` only tries the code, on small inputs."""
    parts = {"races": races.run, "costs": costs.run, "growth": growth.run}
    tables = {
        name: pd.DataFrame(tqdm(run(quick), name, leave=False, disable=None))
        for name, run in parts.items()
    }
    found = Ledger().provenance()
    return Record(
        tables,
        {
            "command": "advgeom benchmark" + " --quick" * quick,
            "commits": found["commits"],
            "libraries": found["libraries"] | {n: version(n) for n in ("pot", "scikit-learn")},
            "hardware": f"{_processor()}, {os.cpu_count()} cores, {platform.system()}",
            "instructions": torch.backends.cpu.get_cpu_capability(),
            "threads": torch.get_num_threads(),
        },
    )


def _processor() -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines()
        return next(line.partition(":")[2].strip() for line in lines if "model name" in line)
    except (OSError, StopIteration):
        return platform.processor() or platform.machine()
