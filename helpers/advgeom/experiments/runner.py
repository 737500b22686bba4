"""Runs a recipe, and gives its tables their provenance.

This is apart from ``records``, which the recipes import, so that an edit to the registry does not
change the keys of their stored results.
"""

import shlex
from contextlib import nullcontext
from pathlib import Path

from advgeom.experiments import registry
from advgeom.experiments.records import Record, provenance
from advgeom.store import Store
from advgeom.workers import Workers


def reproduce(
    name: str,
    scale: str = "quick",
    target: str | Path | None = None,
    paraphrases: str | Path | None = None,
    device: str = "cpu",
    jobs: int = 1,
    scheduler: str | None = None,
) -> Record:
    """Run one of the ``RECIPES``. Beyond the quick scale, it resumes where it was stopped.

    Args:
        name: The recipe.
        scale: "quick" for a little built-in data, or "paper". Paper 1 also has "development", with
            other sentences on which to choose settings.
        target: For paper 1, a classifier's Hub name or folder, or "stand-in". By default FinBERT,
            or its stand-in where it cannot be downloaded; at the quick scale, the SST-2 model.
            For "caltech101", a CLIP or SigLIP model.
        paraphrases: For paper 1, a file of paraphrases to use in place of the local generator.
        device: Where to run the models.
        jobs: The number of processes that share the tasks.
        scheduler: The address of a Dask scheduler, whose workers share them instead.
    """
    options = {"target": target, "paraphrases": paraphrases}
    given = {option: value for option, value in options.items() if value}
    recipe = registry.recipe(name, scale, given)
    workers = Workers(jobs, scheduler)
    opened = Store.temporary(workers) if scale == "quick" else nullcontext(Store(workers=workers))
    with opened as store:
        record = recipe.run.bind(scale=scale, device=device, store=store, **given)()

    words = ["advgeom", "reproduce", name, "--scale", scale]
    for option, value in given.items():
        words += [f"--{option}", str(value)]
    command = {"command": shlex.join(words), "device": _named(device)}
    return Record(record.tables, command | record.provenance | provenance(store))


def _named(device: str) -> str:
    """Return a device, with its make if it is a CUDA one."""
    if not device.startswith("cuda"):
        return device
    import torch

    return f"{device} ({torch.cuda.get_device_name(device)})"
