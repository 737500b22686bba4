"""A user's own object, named on the command line as ``module:name``."""

import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

REFERENCE = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


def is_reference(value: Any) -> bool:
    """Return whether ``value`` has the form ``module:name``, and is no file or folder."""
    return isinstance(value, str) and bool(REFERENCE.fullmatch(value)) and not Path(value).exists()


def imported(reference: str) -> Any:
    """Import the object that ``module:name`` names. Its module may be in the working directory."""
    if "" not in sys.path:
        sys.path.append("")  # last, so that no file there can stand in for a library
    try:
        return pkgutil.resolve_name(reference)
    except (
        Exception,
        SystemExit,
    ) as error:  # the user's code can raise anything
        raise ValueError(f"cannot import {reference}: {type(error).__name__}: {error}") from error
