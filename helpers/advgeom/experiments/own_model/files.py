"""``advgeom table-1``: from a user's files of images to the table's files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from advgeom.tools.detect.commands import read_clean
from advgeom.tools.outputs import Outputs
from advgeom.tools.readers.pictures import Pictures


def table_1_of_files(
    pictures: Pictures,
    model: str | Path,
    outputs: Outputs,
    device: str,
    say: Callable[[str], object],
    size: tuple[int, int] | None = None,
    **options: Any,
) -> None:
    """Say the table of an image classifier, and write its numbers and its record as ``outputs``.

    Args:
        options: Those of :func:`~advgeom.experiments.table_1`.
    """
    classifier, images, labels = read_clean(pictures, model, device, say, size, needs_labels=True)
    assert labels is not None

    from advgeom.experiments.own_model.run import table_1  # this imports torch

    numbers, record = outputs.paths
    with outputs.progress() as progress, outputs.drafts() as drafts:
        found = table_1(classifier, images, labels, cache=progress, say=say, **options)
        found.record.save(drafts / record.name)
        found.numbers().to_csv(drafts / numbers.name, index=False, float_format="%.6g")
    say(f"\n{found.text()}\n")
