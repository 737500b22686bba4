"""How many witnesses the audit finds in real sentences, and how many of them are true."""

import time
from functools import partial
from typing import Any, Literal

import pandas as pd

from advgeom.data import load_phrasebank, sentences, witness_grades
from advgeom.data.datasets import load_sst2
from advgeom.defaults import JUDGE, PROXY, TARGET
from advgeom.experiments.paper1 import phrasebank
from advgeom.experiments.paper1.study import Scale
from advgeom.experiments.records import Record
from advgeom.store import Store, digest
from advgeom.tools.audit.auditor import Auditor

SIZE = 100  # sentences of each data set, for testing and again for development
QUICK_STRIDE = 15
SETTINGS = ("target", "target_fingerprint", "proxy", "judge", "language_model", "queries")


def witnesses(scale: Scale, device: str, store: Store) -> Record:
    """Return the default audit's result for each sentence.

    Of a witness, the record holds only a hash.
    """
    record = with_their_words(scale, device, store)
    table = record["witnesses"].drop(columns=["text", "witness"])
    return Record({"witnesses": table}, record.provenance)


def with_their_words(scale: Scale, device: str, store: Store) -> Record:
    """Return the same record with each text and its witness, which a reader needs in order to grade
    it.
    """
    drawn = _sentences(scale)
    texts = list(drawn.text)
    auditor = Auditor(TARGET, PROXY, JUDGE, device=device)
    found = store.map(partial(_audited, auditor), texts, "" if scale == "quick" else "witnesses")
    settings = auditor.settings()
    provenance = {name.replace("_", " "): settings[name] for name in SETTINGS}
    provenance["data checksum"] = digest(map(str.encode, texts))
    return Record({"witnesses": drawn.join(pd.DataFrame(found))}, provenance)


def graded(record: Record) -> pd.DataFrame:
    """Return a record's witnesses, each with its verdict. One that was not graded is not true."""
    verdicts = witness_grades().drop_duplicates("pair").set_index("pair").verdict
    rows = record["witnesses"]
    verdict = rows.pair.map(verdicts).where(rows.flips)
    return rows.assign(verdict=verdict, true=verdict == "passed")


def _audited(auditor: Auditor, text: str) -> dict[str, Any]:
    start = time.process_time()
    (row,), _ = auditor.examine((text, ()))
    witness = row.get("witness")
    return {
        "prediction": row["prediction"],
        "logit_margin": row["logit_margin"],
        "flip_budget": row.get("flip_budget"),
        "flips": witness is not None,
        "witness": witness,
        "pair": witness and "p" + digest([text.encode(), witness.encode()]),
        "kinds": row.get("witness_kinds"),
        "edits": row.get("witness_edits"),
        "distance": row.get("witness_distance"),
        "queries": row.get("edits", 0) + row.get("queries", 0),
        "seconds": time.process_time() - start,
    }


def _sentences(scale: Scale) -> pd.DataFrame:
    """Return the columns data, row, text and label.

    The quick scale has a few built-in sentences.
    """
    if scale == "quick":
        built_in = pd.DataFrame(map(vars, sentences()))[["text", "label"]]
        drawn = {"built-in": built_in[::QUICK_STRIDE]}
    else:
        used = phrasebank.split()  # by Part I
        agreed = load_phrasebank("all").drop_duplicates("text")
        unused = agreed.drop([*used["test"].index, *used["development"].index])
        use: Literal["test", "development"] = "test" if scale == "paper" else "development"
        drawn = {"SST-2": _divided(load_sst2())[use], "PhraseBank": _divided(unused)[use]}
    return pd.concat(drawn, names=["data", "row"]).reset_index()


def _divided(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    shuffled = rows.sample(frac=1, random_state=0)
    return {"test": shuffled[:SIZE], "development": shuffled[SIZE : 2 * SIZE]}
