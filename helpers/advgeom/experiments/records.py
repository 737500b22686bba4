"""Records: what a run measured for each sample, and how the run was made."""

import io
import json
import os
import platform
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import pandas as pd

from advgeom.store import Store, atomically
from advgeom.store.results import commit

FORMAT = 1
SHIPPED = Path(__file__).parents[1] / "records"
LIBRARIES = ("advgeom", "numpy", "scipy", "torch", "transformers", "sentence-transformers")


@dataclass(frozen=True, eq=False)
class Record:
    """Named tables of per-sample values. On disk, a zip of CSV files and ``provenance.json``."""

    tables: dict[str, pd.DataFrame]
    provenance: dict[str, Any]
    shipped: bool = False
    """Whether it came with the package. The book's prose is checked against those records."""
    path: Path | None = None
    """The file that it was read from."""

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self.tables:
            raise ValueError(
                f"{self.path or 'the record'} has no table {name!r}, only {list(self.tables)}: "
                "is it a whole record of the right recipe?"
            )
        return self.tables[name]

    def save(self, path: str | Path) -> None:
        """Write the record, with nine significant digits."""
        files = {"provenance.json": json.dumps({"format": FORMAT} | self.provenance, indent=1)}
        for name, table in self.tables.items():
            files[f"{name}.csv"] = table.to_csv(index=False, float_format="%.9g")
        with atomically(Path(path)) as draft, zipfile.ZipFile(draft, "w") as archive:
            for name, text in files.items():
                archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)

    @classmethod
    def load(cls, path: str | Path, tables: Collection[str] | None = None) -> Self:
        """Read a record: all of its tables, or only those named."""
        try:
            with zipfile.ZipFile(path) as archive:
                provenance = json.loads(archive.read("provenance.json"))
                version = provenance.pop("format")
                if version > FORMAT:
                    raise ValueError(f"its format, {version}, needs a newer advgeom")
                files = (name for name in archive.namelist() if name.endswith(".csv"))
                present = [name.removesuffix(".csv") for name in files]
                wanted = present if tables is None else tables
                if missing := sorted(set(wanted).difference(present)):
                    raise ValueError(f"it has no table {missing[0]!r}")
                found = {name: _table(archive.read(f"{name}.csv")) for name in wanted}
        except Exception as error:  # a damaged archive can raise nearly anything
            raise ValueError(f"cannot read the record {path}: {error}") from error
        return cls(found, provenance, Path(path).parent == SHIPPED, Path(path))

    def describe(self) -> pd.DataFrame:
        """Return the provenance, as a table."""

        def written(value: Any) -> str:
            if isinstance(value, dict):
                value = [f"{name} {version}" for name, version in value.items()]
            return ", ".join(value) if isinstance(value, list) else str(value)

        return pd.Series(self.provenance).map(written).to_frame("")


def load_record(name: str, tables: Collection[str] | None = None) -> Record:
    """Load a recipe's paper-scale record, from ``ADVGEOM_RECORDS`` or else as shipped."""
    own = Path(os.environ.get("ADVGEOM_RECORDS") or SHIPPED)
    if not own.is_dir():
        raise ValueError(f"ADVGEOM_RECORDS is set to {own}, which is not a folder")
    folder = own if (own / f"{name}.zip").exists() else SHIPPED
    return Record.load(folder / f"{name}.zip", tables)


def _table(text: bytes) -> pd.DataFrame:
    """Read a table in which only an empty cell is missing, so that "NA" stays a word."""
    return pd.read_csv(io.BytesIO(text), keep_default_na=False, na_values=[""])


def provenance(store: Store) -> dict[str, Any]:
    """Describe the code, the machine and the time behind the results that a store has given."""
    libraries = {name: version(name) for name in LIBRARIES}
    return {
        "commits": sorted(store.commits | {commit()}),
        "libraries": {"python": platform.python_version()} | libraries,
        "hardware": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "processor seconds": round(sum(store.seconds.values())),
    }
