"""Every cell of Tables 1 to 3 and 9 to 16, and how ours is computed from the records."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from advgeom.experiments.paper2.analysis import Outcomes
from advgeom.experiments.published import Published, Score
from advgeom.experiments.records import load_record, record_path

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
    """Paper 2's rows of the scorecard. A data set without a record is marked as not run."""
    tables = published()
    records = {n: load_record(n) for n in tables.index.unique("data") if record_path(n).exists()}
    for (table, data, attack, seen, metric), cells in tables.iterrows():
        record = records.get(data)
        trial = Outcomes(record, attack, seen) if record else None
        for detector, printed in cells.dropna().items():
            name = f"{data}, {attack}, {detector}: {metric}"
            number = Published(
                f"Table {table}", name, printed, HIGH if detector == "Algorithm 1" else None
            )
            if record is None or trial is None:
                yield Score(2, number, None, 0, f"no record has been made for {data}")
            else:
                note = "{target} on {data}".format_map(record.provenance).partition(", SHA")[0]
                yield Score(2, number, trial.measure(detector, metric), len(trial), note)
    for attack, printed in ASSISTANT.items():
        number = Published("Table 3", f"caltech101, {attack}, LLaVA: accuracy", printed)
        yield Score(2, number, None, 0, "LLaVA-1.5-7B is too large for our machine")
