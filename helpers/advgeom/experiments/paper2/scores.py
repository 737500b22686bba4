"""Every cell of Tables 1 to 3 and 9 to 16, and how ours is computed from the records."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from advgeom.experiments.paper2.analysis import Outcomes, assistant_is_right
from advgeom.experiments.published import Published, Score
from advgeom.experiments.records import load_record
from advgeom.experiments.statistics import share

KEYS = ["table", "data", "attack", "seen", "metric"]
HIGH = (80, 100)
"""What would support the paper's conclusion that its detector is accurate."""
ASSISTANT = {"clean": "61.8", "PGD": "55.2", "APGD": "53.7", "FG": "51.5"}


def published() -> pd.DataFrame:
    """The paper's tables as printed, with a column for each detector.

    Where a table gives no budget, we inferred it from the tables that do. The last digit of
    MagNet's column in Table 1b is cut off in our copy.
    """
    return pd.read_csv(Path(__file__).with_name("published.csv"), dtype=str, index_col=KEYS)


def scores() -> Iterator[Score]:
    """Paper 2's rows of the scorecard."""
    tables = published()
    records = {name: load_record(name) for name in tables.index.unique("data")}
    for (table, data, attack, seen, metric), cells in tables.iterrows():
        trial = Outcomes(records[data], attack, seen)
        note = re.sub(
            r", SHA-256 \w+", "", "{target} on {data}".format_map(records[data].provenance)
        )
        for detector, printed in cells.dropna().items():
            name = f"{data}, {attack}, {detector}: {metric}"
            number = Published(
                f"Table {table}", name, printed, HIGH if detector == "Algorithm 1" else None
            )
            yield Score(2, number, trial.measure(detector, metric), len(trial), note)
    right = assistant_is_right(records["caltech101"])
    note = "{assistant} in place of LLaVA".format_map(records["caltech101"].provenance)
    for attack, printed in ASSISTANT.items():
        number = Published("Table 3", f"caltech101, {attack}, assistant: accuracy", printed)
        yield Score(2, number, share(right[attack], per=100), len(right), note)
