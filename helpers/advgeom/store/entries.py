"""The file of one stored value: an ``.npz`` archive of its arrays, and JSON for the rest.

Nothing is pickled, so a file that someone else put in the store cannot run code.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from advgeom.store.files import atomically


def write(path: Path, value: Any) -> None:
    """Save arrays, tables, numbers, strings and None, in any nest of dicts, lists and tuples.

    A tensor comes back as an array, a named tuple as a plain one, and a table without its index.
    """
    arrays: list[np.ndarray] = []

    def outline(part: Any) -> Any:
        match part:
            case np.generic():
                return part.item()
            case None | bool() | int() | float() | str():
                return part
            case list():
                return [outline(item) for item in part]
            case tuple():
                return {"tuple": [outline(item) for item in part]}
            case dict():
                return {"dict": [[outline(key), outline(item)] for key, item in part.items()]}
            case pd.DataFrame():
                return {"table": outline({name: _column(part[name]) for name in part})}
            case _ if hasattr(part, "__array__"):
                arrays.append(np.asarray(part))
                if arrays[-1].dtype.hasobject:  # numpy would pickle it
                    raise TypeError("the store cannot keep an array of Python objects")
                return {"array": len(arrays) - 1}
        raise TypeError(f"the store cannot keep a {type(part).__name__}")

    text = json.dumps(outline(value))
    with atomically(path) as draft:
        np.savez(draft, *arrays, outline=np.frombuffer(text.encode(), np.uint8))


def read(path: Path) -> Any:
    """Read a stored value. A file that is missing or damaged raises ``KeyError``."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            if archive.zip.testzip():
                raise ValueError("a checksum does not match")
            return _rebuild(json.loads(archive["outline"].tobytes()), archive)
    except Exception as error:  # a damaged archive can raise nearly anything
        raise KeyError(path.stem) from error


def _column(values: pd.Series) -> np.ndarray | list:
    return values.to_numpy() if pd.api.types.is_numeric_dtype(values) else values.tolist()


def _rebuild(outline: Any, archive: Any) -> Any:
    match outline:
        case list():
            return [_rebuild(item, archive) for item in outline]
        case {"tuple": items}:
            return tuple(_rebuild(items, archive))
        case {"dict": pairs}:
            return dict(_rebuild(pairs, archive))
        case {"table": columns}:
            return pd.DataFrame(_rebuild(columns, archive))
        case {"array": number}:
            return archive[f"arr_{number}"]
    return outline
