"""The file of a saved detector: safetensors, with a format number and a checksum.

This is the one module that opens stored detectors. It reads every format so far, and fills in what
an older one lacks. In format 1 a Hub classifier showed its network the whole image, and format 2
records how it prepares images. Format 3 adds the harmless changes and the test of novelty. Format 4
adds a hash of each image that the score learned from.
"""

from dataclasses import fields
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from advgeom._checks import Arrays
from advgeom.store import atomically, digest
from advgeom.tools.detect import fixed_source
from advgeom.tools.detect.design import Gaussian, Novelty
from advgeom.vision.hub import Preparation

KIND = "advgeom detector"
FORMAT = 4
UNKNOWN_ATTACK = "an attack"  # the reason given for an attack that is numbered -1
GAUSSIAN = [field.name for field in fields(Gaussian)]


class Saved(NamedTuple):
    """A saved detector consists of these parts."""

    arrays: Arrays
    novelty: Novelty
    model: str
    """The fingerprint of the weights that the arrays belong to."""
    preparation: Preparation
    harmless: tuple[str, ...]


def write(path: Path, saved: Saved) -> None:
    """Save a detector in the latest format."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder: give the name of a file")
    arrays = saved.arrays | {"novelty calibration": saved.novelty.calibration}
    for name in GAUSSIAN:
        each = [getattr(gaussian, name) for gaussian in saved.novelty.gaussians]
        arrays[f"novelty {name}"] = np.stack(each)
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {
        "kind": KIND,
        "format": str(FORMAT),
        "model": saved.model,
        "preparation": saved.preparation,
        "harmless": " ".join(saved.harmless),
    }
    with atomically(path) as draft:
        # Safetensors' own writer would hide the file from other users, and rename a disk's errors.
        draft.write_bytes(save(arrays, header | {"sum": _checksum(arrays, header)}))


def read(path: Path) -> Saved:
    """Read a detector of any format so far."""
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get("kind") != KIND:
                raise ValueError("it is some other safetensors file")
            if int(header["format"]) > FORMAT:
                raise ValueError(f"its format, {header['format']}, needs a newer advgeom")
            names = file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
        if header["sum"] != _checksum(arrays, header):
            raise ValueError("it is damaged, for its checksum does not match")
    except (SafetensorError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or is not a saved detector ({error})") from error
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read the detector {path}: {error}") from error
    if int(header["format"]) < 3:
        arrays["attacks"] = _learned_attacks(arrays["weights"])
        gaussian = Gaussian(*(arrays[name] for name in GAUSSIAN))  # the score's own
        novelty = Novelty([gaussian], calibration=np.empty((1, 0)))
    else:
        stacked = [arrays[f"novelty {name}"] for name in GAUSSIAN]
        gaussians = [Gaussian(*parts) for parts in zip(*stacked, strict=True)]
        novelty = Novelty(gaussians, arrays["novelty calibration"])
    arrays.setdefault("training hashes", np.empty(0, np.uint64))  # before format 4
    preparation = "whole" if header["format"] == "1" else header["preparation"]
    harmless = header.get("harmless", "").split()
    return Saved(arrays, novelty, header["model"], cast(Preparation, preparation), tuple(harmless))


def _learned_attacks(weights: np.ndarray) -> np.ndarray:
    """Before format 3, a file does not say which attacks had no success and so have no column."""
    count = weights.shape[1]
    return np.arange(count) if count == len(fixed_source.ATTACKS) else np.full(count, -1)


def _checksum(arrays: Arrays, header: dict[str, str]) -> str:
    names = sorted(arrays)
    layout = [(name, arrays[name].dtype.str, arrays[name].shape) for name in names]
    description = f"{header['format']} {header['model']} {layout}"
    if int(header["format"]) >= 2:
        description += f" {header['preparation']}"
    if int(header["format"]) >= 3:
        description += f" {header['harmless']}"
    contents = [arrays[name].tobytes() for name in names]
    return digest([description.encode(), *contents])
