from decimal import Decimal

import pytest

from advgeom.experiments import load_record, scores
from advgeom.experiments.paper1.scores import scores as scores_of_paper_1


@pytest.fixture(scope="module")
def card():
    return scores()


def test_a_reader_reaches_every_verdict_from_the_written_numbers(card):
    for score in card:
        printed = Decimal(score.published.printed)
        value, low, high = map(Decimal, score.written())
        assert low <= value <= high
        half = Decimal(5).scaleb(printed.as_tuple().exponent - 1)
        assert (score.verdict == "reproduced") == (low - half <= printed <= high + half), score


def test_each_row_has_the_size_of_its_own_attack(card):
    attempts = load_record("kmnist")["attacks"].attack.value_counts()
    rows = [score for score in card if score.published.source == "Table 13"]
    assert len({score.n for score in rows}) == 2
    for score in rows:
        assert score.n == attempts[score.published.name.split(", ")[1]]


def test_budgets_are_fractions_of_the_median_distance(card):
    median = load_record("clouds")["paraphrases"].distance.median()
    for plain, score in zip(scores_of_paper_1(plain_distance=True), card, strict=False):
        name = score.published.name
        unit = median if "budget " in name and "AUC" not in name else 1
        assert score.ours.value == pytest.approx(plain.ours.value / unit), name
