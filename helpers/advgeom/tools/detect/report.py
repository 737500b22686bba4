"""A scored batch as one HTML page that needs nothing else, beside its table."""

import base64
import io
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np

from advgeom.data.images import as_pillow
from advgeom.tools.detect.batch import Batch
from advgeom.tools.detect.lines import percent

THUMBNAIL = (160, 160)  # the most pixels of a picture
LONGEST = 200  # characters of a name


class Facts(NamedTuple):
    """What the page says of the run."""

    source: str
    read: list[str]
    model: str
    detector: str
    shape: tuple[int, ...]
    harmless: tuple[str, ...]
    table: str


def write(path: Path, batch: Batch, facts: Facts) -> None:
    """Write the page, in which every text is escaped."""
    environment = jinja2.Environment(
        autoescape=True, loader=jinja2.FileSystemLoader(Path(__file__).parent)
    )
    environment.filters |= {
        "percent": percent,
        "figure": "{:.3g}".format,
        "thousands": "{:,}".format,
        "shortened": _shortened,
        "thumbnail": _thumbnail,
    }
    page = environment.get_template("report.html").render(
        facts._asdict(),
        batch=batch,
        date=datetime.now(UTC).date().isoformat(),
        version=version("advgeom"),
    )
    path.write_bytes(page.encode(errors="replace"))  # a file's name need not be Unicode


def _shortened(text: str) -> str:
    """The end of a long path says the most."""
    return text if len(text) <= LONGEST else f"…{text[-LONGEST:]}"


def _thumbnail(pixels: np.ndarray) -> str:
    """A PNG file in base 64."""
    image = as_pillow(pixels)
    image.thumbnail(THUMBNAIL)
    file = io.BytesIO()
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
