"""That the benchmark runs and that its checks can fail. Nothing here is timed."""

import json
from dataclasses import replace

import pytest

from advgeom import cli, entropic_gw
from advgeom.experiments import Record, speed
from advgeom.experiments.records import SHIPPED


@pytest.mark.slow
def test_both_sides_of_every_race_agree(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(speed, "QUICK_SIZES", (20,))  # each size starts a process
    assert cli.main(["benchmark", "--quick", "--json", "--out", str(tmp_path)]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [row["agree"] for row in found["races"]] == [True] * 4
    record = Record.load(tmp_path / "benchmark-quick.zip")
    assert list(record.tables) == ["races", "costs", "growth"]
    shipped = Record.load(SHIPPED / "benchmark.zip")
    assert record.provenance.keys() == shipped.provenance.keys()
    for name, table in record.tables.items():
        assert list(table) == list(shipped[name])


def test_a_wrong_answer_gives_status_1(monkeypatch):
    def slightly_wrong(A, B):
        right = entropic_gw(A, B)
        return replace(right, energy=1.001 * right.energy)

    monkeypatch.setattr(speed, "entropic_gw", slightly_wrong)
    monkeypatch.setattr(speed, "races", lambda quick: [speed._transport_race(quick=True)])
    for part in ("costs", "growth"):
        monkeypatch.setattr(speed, part, lambda quick: [])
    assert cli.main(["benchmark"]) == 1


def test_the_shipped_record_is_a_whole_run_of_committed_code():
    provenance = Record.load(SHIPPED / "benchmark.zip").provenance
    assert provenance["command"] == "advgeom benchmark"
    assert all(int(commit, 16) for commit in provenance["commits"])
