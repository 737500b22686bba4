"""The recipe that measures the audit, at its quick scale, and the grades of its witnesses."""

import pandas as pd
import pytest

from advgeom.data import planted_faults, witness_grades
from advgeom.experiments import load_record, reproduce


def test_every_recorded_witness_has_one_grade():
    ours = load_record("witnesses")["witnesses"].assign(method="edits")
    others = load_record("witness-baselines")["witnesses"].query("method in ['word swaps', 'PWWS']")
    found = pd.concat([ours, others]).query("flips")
    grades = witness_grades()
    assert sorted(zip(found.method, found.pair, strict=True)) == sorted(
        zip(grades.method, grades.pair, strict=True)
    )
    assert set(grades.verdict) == {"passed", "awkward", "changed"}
    assert grades.groupby("pair").verdict.nunique().max() == 1


def test_each_fault_is_planted_equally_often():
    assert list(planted_faults().fault.value_counts()) == [50] * 4


@pytest.mark.slow
def test_the_quick_scale_has_the_tables_of_the_shipped_record():
    quick = reproduce("witnesses")
    for table, shipped in load_record("witnesses").tables.items():
        assert len(quick[table]) and set(quick[table]) <= set(shipped)
