"""Every figure in the README's findings comes from the records or the claims."""

import re
from collections import Counter
from pathlib import Path

import pytest

from advgeom.claims import causes
from advgeom.data import corpus_check
from advgeom.experiments import headline, load_record
from advgeom.experiments import tolerance_results as tolerance
from advgeom.experiments.paper1 import analysis
from advgeom.experiments.witnesses import graded

README = " ".join((Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8").split())
NAMES = r"[Pp]aper [12]|CIFAR-10|Caltech-101|SST-2|arXiv:[\d.]+|<img .*?>"


def about_the_papers():
    table = headline.numbers()
    ours, theirs = (table.loc[list(headline.TABLES.values()), c] for c in ("measured", "published"))
    yield f"scores {ours.min():.0f} to {ours.max():.0f}%"
    yield f"or {table.successes.min():.0f} to {table.successes.max():.0f}% on successful"
    yield f"reaches {headline.best_reading():.0f}% on"
    yield f"reports {theirs.min():.0f} to {theirs.max():.0f}%"
    yield f"has an AUC of {table.measured[headline.BUDGET] / 100:.2f}"
    yield f"margin alone has {table.measured[headline.MARGIN] / 100:.2f}"
    yield f"worst paraphrase seen has {table.measured[headline.BASELINE] / 100:.2f}"
    flips = analysis.held_out_flips(load_record("corpus-clouds"))
    yield f"Only {flips.any(axis=1).sum()} sentences flip within the budget"
    loose = analysis.resampled_aucs(load_record("clouds"))
    yield f"looser paraphrases, by {loose['Z'][0]:.2f} to {loose['margin'][0]:.2f}"
    verdicts = corpus_check().verdict
    yield f"passed {sum(verdicts == 'passed')} of {len(verdicts)} of them"
    yield f"apart from {len(causes(1))} slips"
    second, weights = causes(2), Counter(causes(2).weight)
    yield f"have {len(second)} causes"
    yield "{slip} slips, {gap} gaps and {central} central error".format_map(weights)
    slips = second[second.weight == "slip"]
    yield f"removes {slips.later.isin(['repaired', 'dropped']).sum()} of the slips"
    now, before = (
        load_record(name)["paraphrases"].query("flip").meaning == "kept"
        for name in ("clouds", "clouds-first-judge")
    )
    yield f"{now.sum()} of the small model's {len(now)} flips pass it"
    yield f"and {before.sum()} passed before"


def about_our_audit():
    rows = graded(load_record("witnesses"))
    rows["plain"] = rows.flips & ~rows.kinds.str.contains("opener", na=False)
    reviews, news = (rows[rows.data == name] for name in ("SST-2", "PhraseBank"))
    yield f"on {reviews.plain.sum()} of {len(reviews)} reviews"
    yield f"and on {reviews.flips.sum()} if it may add an opener"
    yield f"flips {news.plain.sum()} and {news.flips.sum()} of {len(news)}"
    yield f"passed {rows.true.sum()} of all {rows.flips.sum()} rewordings"


def about_our_detector():
    records = [load_record(name) for name in tolerance.RECIPES.values()]
    photos, *_ = records
    yield f"at a level of {tolerance.LEVEL:.0%}"
    worst = max(
        tolerance.false_alarms(r).iloc[0][tolerance.DECLARED_AND_UNSEEN].max() for r in records
    )
    yield f"at most {worst:.1f}% of clean images"
    each = tolerance.caught(photos).iloc[0]
    yield f"at least {int(each[list(tolerance.ITERATIVE)].min())}% of PGD's"  # rounded down
    yield f"and {each.mean():.0f}% in the mean over {len(each)} attacks"

    def mean(detector):
        return tolerance.caught(photos, detector).iloc[0].mean()

    yield f"rival flags {max(mean(name + tolerance.CLEAN_ONLY) for name in tolerance.RIVALS):.0f}%"
    yield f"it flags {mean(tolerance.FAMILY_UNSEEN):.0f}% on photographs"
    yield f"only {each.DDN:.0f}% of DDN's"
    yield f"on {tolerance.wins(photos, tolerance.ADAPTIVE).mean():.0%} of the correctly classified"


@pytest.fixture(scope="module")
def phrases():
    return [*about_the_papers(), *about_our_audit(), *about_our_detector()]


def test_the_readme_states_what_was_measured(phrases):
    assert [phrase for phrase in phrases if phrase not in README] == []


def test_the_findings_hold_no_other_figure(phrases):
    summary = README.partition("You need Python")[0]
    findings = README.partition("## What we found")[2].partition("## Manual")[0]
    assert summary and findings
    text = summary + findings
    for phrase in phrases:
        text = text.replace(phrase, "")
    assert re.findall(r"\S*\d\S*", re.sub(NAMES, "", text)) == []
