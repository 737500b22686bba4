"""The audit as a validator uses it: on their own model, with a gate, a review and a baseline."""

import hashlib
import json
import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import transformers
from scipy.stats import binomtest

import advgeom
from advgeom._torch import ModelUnavailable
from advgeom.cli import main
from advgeom.data import witness_grades

SAMPLES = Path(__file__).parent / "samples"
TEXTS = [
    "The profit grew by 5 mn.",
    "=The bank grew by 5 mn.",
    "The market was 5% weak.",
    "The plant sank.",
    "5; 5",  # which no rule rewords
]
MODELS = """
import threading

def keywords(*words):
    def model(texts, lock=threading.Lock()):  # a model may hold what cannot be saved
        bad = [0.9 if any(word in text for word in words) else 0.2 for text in texts]
        return [{"bad": p, "good": 1 - p} for p in bad]
    return model

first = keywords("million", "percent")
second = keywords("percent", "short, the plant")
third = keywords("grew")

constant = keywords()
steady = keywords("plant")

def labels(texts):
    return [{"big": 0.9 * ("million" in t), "share": 0.9 * ("%" in t)} for t in texts]
"""


@pytest.fixture(scope="module")
def options(english, save_tiny):
    judge = save_tiny(width=4)
    config = transformers.AutoConfig.from_pretrained(judge)
    config.id2label = dict(enumerate(["contradiction", "neutral", "entailment"]))
    config.save_pretrained(judge)
    return f"--proxy {english[1]} --judge {judge} --without synonym"


@pytest.fixture
def run(options, tmp_path, monkeypatch):
    """Run a command in a folder that has the texts and a module of models."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    sys.path_importer_cache.pop("", None)
    Path("mine.py").write_text(MODELS)
    Path("empty.csv").touch()
    pd.DataFrame({"text": TEXTS}).to_csv("texts.csv", index=False)

    def run(command):
        is_audit = command.startswith("audit")
        return main(f"{command} {options if is_audit else ''}".split())

    return run


def summary(folder="a"):
    return json.loads(Path(folder, "summary.json").read_text(encoding="utf-8"))


def page(folder="a"):
    return " ".join(Path(folder, "report.html").read_text(encoding="utf-8").split())


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


def review(verdicts, folder="a", **saving):
    table = pd.read_csv(f"{folder}/audit.csv", dtype=str)
    table.loc[list(verdicts), "review"] = list(verdicts.values())
    table[::-1].to_csv(f"{folder}/audit.csv", index=False, **saving)


def test_a_function_is_audited_and_the_report_says_what_it_lacks(run):
    assert run("audit texts.csv --target mine:first --out a") == 0
    table = pd.read_csv("a/audit.csv")
    assert list(table.witness_edits.fillna("")) == [*["mn → million"] * 2, "% → percent", "", ""]
    assert list(table.probability) == [0.8] * 5 and list(table.witness_probability[:3]) == [0.9] * 3
    assert table[["margin", "flip_budget"]].isna().all(axis=None)

    found = summary()
    assert (found["texts"], found["tried"], found["flipped"], found["rate"]) == (5, 4, 3, 0.75)
    assert found["edits"] == {"mn → million": 2, "% → percent": 1}
    assert found["by_class"] == {"good": {"tried": 4, "flipped": 3}}
    assert found["by_kind"]["number"] == {"tried": 3, "flipped": 3}
    assert found["by_kind"]["punctuation"] == {"tried": 4, "flipped": 0}
    for phrase in (
        "flipped the model on 3 of 4 texts (75.0%), without adding an opener",
        "never tried: spelling, contraction, currency, order, synonym, paraphrase",
        "never tried, and are not counted: 1",
        "flip budget and the attackability curve are left out",
        "advgeom audit texts.csv --target mine:first",
        hashlib.sha256(Path("texts.csv").read_bytes()).hexdigest(),
    ):
        assert phrase in page()
    assert re.findall("<h2>(.*?)</h2>", page())[:3] == [
        "The edits that flip most often",
        "The witnesses",
        "Rates by class and by kind",
    ]


def test_the_lower_bound_allows_for_false_witnesses_until_all_are_accepted(run):
    run("audit texts.csv --target mine:first --out a")
    verdicts = witness_grades().query("method == 'edits'").verdict
    precision = binomtest(sum(verdicts == "passed"), len(verdicts)).proportion_ci(0.95).low
    rate = binomtest(3, 4)
    assert summary()["true_rate_low"] == pytest.approx(rate.proportion_ci(0.95).low * precision)
    review(dict.fromkeys(range(3), "accept"))
    run("report a")
    assert summary()["true_rate_low"] == pytest.approx(rate.proportion_ci(0.9).low)


def write_texts(fragile, steady, untried=0):
    texts = [f"The profit grew by {i} mn." for i in range(fragile)]
    texts += [f"The {['plant', 'bank'][i % 2]} made {i} cars." for i in range(steady)]
    texts += [f"{i}; {i}" for i in range(untried)]
    pd.DataFrame({"text": texts}).to_csv("texts.csv", index=False)


def test_the_gate_compares_the_upper_bound_and_says_how_many_texts_are_enough(run, capsys):
    write_texts(2, 38)
    high = binomtest(2, 40).proportion_ci(0.9).high
    assert run(f"audit texts.csv --target mine:first --out a --fail-above {high + 1e-6}") == 0
    assert run(f"report a --fail-above {high - 1e-6}") == 1
    assert run("report a --fail-above 0") == run("report a --fail-above 0.05") == 1
    capsys.readouterr()
    assert run("report a --fail-above 0.1") == 1
    enough = int(re.search(r"about (\d+) texts would be enough", capsys.readouterr().out)[1])
    assert binomtest(-(-enough // 20), enough).proportion_ci(0.9).high <= 0.1
    assert binomtest(enough // 40, enough // 2).proportion_ci(0.9).high > 0.1


@pytest.mark.parametrize(
    ("texts", "flags", "reason"),
    [
        ((0, 4, 3), "--target mine:steady", None),
        ((0, 4, 4), "--target mine:steady", "only 4 of the 8 texts were tried"),
        ((0, 4), "--target mine:constant", "may be constant"),
        ((0, 4), "--target mine:constant --baseline a", "may be constant"),
        ((0, 4), "--target mine:first --baseline a", "of the baseline still flip: 3"),
    ],
)
def test_no_witness_passes_only_where_that_is_evidence(run, capsys, texts, flags, reason):
    run("audit texts.csv --target mine:first --out a")
    write_texts(*texts)
    assert run(f"audit texts.csv {flags} --out b --fail-above 0") == bool(reason)
    assert (reason or "passed") in capsys.readouterr().out
    assert run("report b --fail-above 0") == bool(reason)


def test_a_flip_that_is_too_long_to_judge_awaits_a_review(run, capsys):
    write_texts(0, 2)
    Path("p.json").write_text(json.dumps({"The bank made 1 cars.": ["The plant grew. " * 9]}))
    assert run("audit texts.csv --target mine:steady --paraphrases p.json --out a --fail-above 0")
    assert "too long to judge" in capsys.readouterr().out
    review({1: "reject"})
    assert run("report a --fail-above 0") == 0

    review({0: "accept"})  # the rows were reversed
    assert run("report a --fail-above 0") == 1
    assert (summary()["flipped"], summary()["unreviewed"]) == (1, 0)
    assert pd.read_json("a/training-pairs.jsonl", lines=True).rewording[0].startswith("The plant")
    run("audit texts.csv --target mine:steady --paraphrases p.json --out b --baseline a")
    assert summary("b")["flipped"] == 1 and "Flips that were rejected" not in page("b")


def test_a_module_that_exits_is_refused(run, capsys):
    Path("mine.py").write_text("import sys; sys.exit()")
    with pytest.raises(SystemExit, match=r"^2$"):
        run("audit texts.csv --target mine:first --fail-above 0.1")
    assert "cannot import mine:first: SystemExit" in capsys.readouterr().err


@pytest.mark.slow
def test_workers_import_a_model_that_holds_a_lock(run):
    run("audit texts.csv --target mine:first --out a")
    run("audit texts.csv --target mine:first --out b --jobs 2")
    pd.testing.assert_frame_equal(*(pd.read_csv(f"{f}/audit.csv") for f in "ab"), atol=1e-5)


def test_a_stopped_audit_reuses_no_row_whose_answers_have_changed(run, monkeypatch):
    Path("word.txt").write_text("zebra")
    Path("mine.py").write_text(
        MODELS + "\ndef changing(texts): return keywords(open('word.txt').read())(texts)"
    )
    with monkeypatch.context() as stop, pytest.raises(TypeError):
        stop.setattr("advgeom.tools.audit.report.render", None)
        run("audit texts.csv --target mine:changing --out a")
    Path("word.txt").write_text("by 5 million")  # which no text has, and only rewordings do
    run("audit texts.csv --target mine:changing --out a")
    assert summary()["flipped"] == 2


def test_the_report_leads_with_the_flips_that_matter_and_shows_no_folder(run, tmp_path):
    labels = ["good", "bad", "bad", "good", ""]
    pd.DataFrame({"text": TEXTS, "label": labels}).to_csv("texts.csv", index=False)
    run(f"audit {tmp_path}/texts.csv --target mine:second --out={tmp_path}/a")
    assert summary()["flipped"] == 2
    assert summary()["without_openers"] == {"flipped": 1, "tried": 4, "rate": 0.25}
    assert summary()["right_to_wrong"] == {"flipped": 1, "tried": 2, "rate": 0.5}
    for file in Path("a").glob("[!.]*"):
        assert str(tmp_path.parent) not in file.read_text(encoding="utf-8")


def test_an_audit_that_tried_nothing_does_not_pass_the_gate(run):
    assert run("audit texts.csv --target mine:first --out a --queries 0 --fail-above 1") == 1
    assert summary()["rate"] is None


def test_a_kind_can_be_switched_off(run):
    run("audit texts.csv --target mine:first --out a --without number")
    assert summary()["flipped"] == 0 and "number" not in summary()["by_kind"]


@pytest.mark.parametrize("saving", [{}, {"sep": ";", "encoding": "utf-16"}, {"sep": "\t"}])
def test_a_rejected_witness_leaves_every_result_without_the_models(run, saving):
    run("audit texts.csv --target mine:first --out a")
    Path("mine.py").unlink()
    review({0: "Rejected: <b>odd</b>", 2: " accept"}, **saving)
    reviewed = Path("a/audit.csv").read_bytes()
    assert run("report a") == 0
    assert (summary()["flipped"], summary()["tried"], summary()["unreviewed"]) == (2, 4, 1)
    assert "rejected by the reviewer: &lt;b&gt;odd&lt;/b&gt;" in page()
    pairs = pd.read_json("a/training-pairs.jsonl", lines=True)
    assert list(pairs.text) == TEXTS[1:3] and set(pairs.label) == {"good"}
    assert pairs.rewording[0] == "=The bank grew by 5 million."
    assert Path("a/audit.csv").read_bytes() == reviewed


def test_reviews_may_come_in_a_workbook(run):
    run("audit texts.csv --target mine:first --out a")
    table = pd.read_csv("a/audit.csv").dropna(subset="witness")
    table.assign(review="reject").to_excel("reviewed.xlsx", index=False)
    run("report a --reviews reviewed.xlsx")
    assert summary()["flipped"] == 0 and summary()["rejected_by_reviewer"] == 3

    Path("reviewed.xlsx").unlink()
    run("report a")
    run("audit texts.csv --target mine:first --out a")
    run("audit texts.csv --target mine:first --out b --baseline a")
    assert run("audit texts.csv --target mine:first --out c --baseline b --fail-above 0") == 0
    for folder in "abc":
        assert (summary(folder)["flipped"], summary(folder)["rejected_by_reviewer"]) == (0, 3)


def test_a_cell_counts_when_it_changes_and_an_untouched_table_undoes_nothing(run):
    run("audit texts.csv --target mine:first --out a")
    table = pd.read_csv("a/audit.csv", dtype=str)
    for name, verdict, flipped in [
        ("a/audit.csv", "reject", 2),
        ("second.csv", "accept", 3),
        ("a/audit.csv", "reject", 3),
        ("second.csv", "reject", 2),
        ("third.csv", "", 2),
        ("second.csv", "", 3),
    ]:
        table.assign(review=[verdict, "", "", "", ""]).to_csv(name, index=False)
        run(f"report a --reviews {name}")
        assert summary()["flipped"] == flipped


@pytest.mark.parametrize("name", ["audit.csv", "summary.json", "against-baseline.csv"])
def test_a_file_that_the_user_wrote_or_changed_is_kept(run, name, capsys):
    run("audit texts.csv --target mine:first --out a")
    with Path("a", name).open("ab") as file:
        file.write('café,"'.encode("mac-roman"))
    before = files("a")
    with pytest.raises(SystemExit, match=r"^2$"):
        run("audit texts.csv --target mine:second --out a")
    assert name in capsys.readouterr().err and files("a") == before


def test_a_report_that_fails_changes_nothing(run, monkeypatch):
    run("audit texts.csv --target mine:first --out a")
    review({0: "reject"})
    before = files("a")
    monkeypatch.setattr("advgeom.tools.audit.report.render", None)
    with pytest.raises(TypeError):
        run("report a")
    assert files("a") == before


def test_a_text_with_a_nul_can_be_reviewed(run):
    Path("texts.jsonl").write_text(json.dumps("The profit\0 grew by 5 mn."))
    run("audit texts.jsonl --target mine:first --out a")
    assert run("report a") == 0 and summary()["flipped"] == 1


@pytest.mark.parametrize(
    ("verdicts", "command", "message"),
    [
        ({0: "x"}, "report a", "start it with accept or reject"),
        ({3: "reject"}, "report a", "has a review, but no witness_id"),
        ({}, "report a --reviews texts.csv", "no column is headed"),
        ({}, "report a --reviews empty.csv", "has no rows"),
        ({}, "report .", "has no findings.jsonl"),
        ({0: "reject"}, "audit texts.csv --target mine:first --out a", "has changed since"),
        ({}, "audit texts.csv --target mine:first --out a --baseline a", "is also an input"),
        ({}, "audit texts.csv --target mine:first --out b --baseline .", "holds no audit"),
        ({}, "audit texts.csv --target mine:labels --multi-label --baseline a", "same labels"),
        ({}, "audit texts.csv --target mine:absent", "cannot import mine:absent"),
        ({}, "audit texts.csv --target mine:labels", "--multi-label"),
        ({}, "audit texts.csv --target mine:first --screen", "has no flip budget"),
        ({}, "audit texts.csv --fail-above 5", "must be from 0 to 1"),
        ({}, "audit texts.csv --fail-above 0.1 --screen", "seeks no witness"),
        ({}, "audit texts.csv --chart cloud", "needs --paraphrases"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(run, verdicts, command, message, capsys):
    run("audit texts.csv --target mine:first --out a")
    review(verdicts)
    before = files("a")
    with pytest.raises(SystemExit, match=r"^2$"):
        run(command)
    assert message in capsys.readouterr().err
    assert files("a") == before


def test_the_reviews_of_another_audit_are_refused(run, capsys):
    run("audit texts.csv --target mine:first --out a")
    run("audit texts.csv --target mine:second --out b")
    review({0: "reject"})
    with pytest.raises(SystemExit):
        run("report b --reviews a/audit.csv")
    assert "are the reviews of another?" in capsys.readouterr().err


def outcomes(folder="b"):
    table = pd.read_csv(f"{folder}/against-baseline.csv")
    return dict(zip(table.text.str.lstrip("'"), table.outcome, strict=True))


def test_a_baseline_says_what_was_mended_what_still_flips_and_what_is_new(run):
    run("audit texts.csv --target mine:first --out a")
    review({1: "reject"})
    run("audit texts.csv --target mine:second --out b --baseline a")
    assert outcomes() == {TEXTS[0]: "mended", TEXTS[2]: "still flips", TEXTS[3]: "new"}
    assert "Mended: 1. Still flipping: 1. New: 1." in page("b")

    run("audit texts.csv --target mine:third --out b --baseline a")
    assert outcomes() == {TEXTS[0]: "both changed", TEXTS[2]: "mended"}
    run("audit texts.csv --target mine:third --out b")
    assert not Path("b/against-baseline.csv").exists()


def test_an_earlier_witness_that_still_flips_counts_though_the_search_misses_it(run):
    run("audit texts.csv --target mine:first --out a")
    command = "audit texts.csv --target mine:first --out b --baseline a --without number"
    assert run(f"{command} --fail-above 0.5") == 1
    columns = ["witness", "witness_id", "witness_distance"]
    pd.testing.assert_frame_equal(
        *(pd.read_csv(f"{f}/audit.csv")[columns] for f in "ab"), atol=1e-5
    )


def test_a_table_of_the_first_release_serves_as_a_baseline(run):
    run("audit texts.csv --target mine:first --out a")
    Path("old").mkdir()
    pd.read_csv("a/audit.csv").loc[:, :"cloud_flip_budget"].to_csv("old/audit.csv", index=False)
    run("audit texts.csv --target mine:first --out b --baseline old")
    assert outcomes() == dict.fromkeys(TEXTS[:3], "still flips")
    assert summary("b")["against_baseline"]["new"] == 0


@pytest.mark.parametrize("sample", ["audit-1", "audit-2"])
def test_a_stored_audit_opens_whole(run, sample, capsys):
    shutil.copytree(SAMPLES / sample, "a")
    stored = summary()
    assert run("report a") == 0
    (copies,) = Path("a").glob("earlier-results-*")  # since no checksum says who wrote them
    assert files(copies).items() < files(SAMPLES / sample).items()
    del stored["true_rate_low"], stored["precision"]  # a later release may measure these again
    assert {key: summary()[key] for key in stored} == stored

    lines = Path("a/findings.jsonl").read_text(encoding="utf-8").splitlines(keepends=True)
    for damaged, message in (
        (lines[:-1], "it has 4 of its 5 texts"),
        ([*lines[:-1], lines[-1][:9]], "is damaged"),
        ([lines[0].replace('"format": 2', '"format": 99'), *lines[1:]], "needs a newer advgeom"),
    ):
        shutil.rmtree("a/.advgeom")
        Path("a/findings.jsonl").write_text("".join(damaged), encoding="utf-8")
        with pytest.raises(SystemExit):
            run("report a")
        assert message in capsys.readouterr().err


def test_a_model_with_several_labels_is_audited_label_by_label(run):
    labels = ["big", "share", "Share; big", "", "other"]
    pd.DataFrame({"text": TEXTS, "label": labels}).to_csv("texts.csv", index=False)
    run("audit texts.csv --target mine:labels --multi-label --out a")
    table = pd.read_csv("a/audit.csv")
    assert list(table.output) == ["big", "share"] * 5
    flips = table.dropna(subset="witness")
    assert list(flips.prediction + " → " + flips.witness_prediction) == [
        *["not big → big"] * 2,
        "share → not share",
    ]
    assert list(table.correct[:6]) == [False, True, True, False, False, True]
    assert (summary()["tried"], summary()["flipped"]) == (4, 3)
    assert summary()["by_class"]["not big"] == {"tried": 4, "flipped": 2}
    pairs = pd.read_json("a/training-pairs.jsonl", lines=True)
    assert list(pairs.label) == ["big", "not big", "share"] and pairs.label_is_given.all()


def test_a_black_box_sees_the_whole_of_a_long_text(english, ruled):
    def model(texts):
        return [float("million" in text and text.endswith("the end.")) for text in texts]

    text = "It grew 5 mn. " + "The bank was weak. " * 9 + "That is the end."
    table = advgeom.audit([text], model, english[1], judge=ruled(), without=["synonym"])
    assert table.status[0] == "ok" and table.witness[0] == text.replace("mn", "million")


@pytest.mark.parametrize(
    ("chart", "column", "words"),
    [
        ("substitutions", "flip_budget", "word swaps"),
        ("soft-tokens", "soft_token_flip_budget", "soft tokens"),
        ("cloud", "cloud_flip_budget", "the given paraphrases"),
    ],
)
def test_the_report_names_the_chart_behind_its_curve(run, english, chart, column, words):
    Path("p.json").write_text(json.dumps({text: ["The bank grew."] for text in TEXTS[:2]}))
    run(
        f"audit texts.csv --target {english[0]} --screen --paraphrases p.json "
        f"--chart {chart} --out a"
    )
    Z = pd.read_csv("a/audit.csv")[column].dropna()
    assert f"curve, in the chart of {words}" in page()
    assert f"for {(Z < 0.4).mean():.1%} of the {len(Z)} texts" in page()


def test_an_audit_runs_and_warns_where_the_default_language_model_cannot_be_had(
    run, english, options, ruled, monkeypatch, capsys
):
    def offline(self, model, device):
        raise ModelUnavailable("offline")

    monkeypatch.setattr("advgeom.tools.audit.synonyms.Synonyms.__init__", offline)
    with pytest.warns(UserWarning, match="no synonym was tried"):
        assert advgeom.audit(TEXTS[:1], *english, judge=ruled(), budget=2).edits[0] > 0
    with pytest.raises(ValueError, match="offline"):
        advgeom.audit(TEXTS[:1], *english, judge=ruled(), language_model="another")
    write_texts(0, 4)
    options = options.removesuffix("--without synonym")
    assert main(f"audit texts.csv --target mine:steady --fail-above 0 {options}".split()) == 1
    assert "FAILED: no synonym was tried" in capsys.readouterr().out


def test_a_local_models_paraphrases_are_tried(english, ruled):
    class Writer:
        def sample(self, text, count):
            return [text, "The plant fell.", "The plant rose."]

    def model(texts):
        return [float("fell" not in text) for text in texts]

    options = {"judge": ruled(), "budget": 2, "without": ["synonym"], "paraphraser": Writer()}
    table = advgeom.audit(["The plant sank.", "The firm fell."], model, english[1], **options)
    assert (table.witness[0], table.witness_kinds[0]) == ("The plant fell.", "paraphrase")
    assert (table.rejected[1], table.rejected_because[1]) == (
        "The plant rose.",
        "a word is reversed",
    )
