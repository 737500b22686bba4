import copy

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from advgeom.text import Proxy, Target
from advgeom.tools.audit.edits import Swap, reword
from advgeom.tools.audit.geometry import Lexicon, Substitutions

TEXT = "The profit of the bank grew in a strong year."


@pytest.fixture(scope="module")
def charts(english):
    return Substitutions(Target(english[0]), Proxy(english[1]))


@pytest.fixture(scope="module")
def lexicon(real):
    return Lexicon(real[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Profits at Apple never doubled to ten million.", {"Profits", "doubled"}),
        ("It won't re-open. Sales fell at 9 a.m. Finnish time.", {"Sales", "fell", "time"}),
        ("PROFITS FALL", {"PROFITS", "FALL"}),
        ("Profits Fall in the North", {"Profits", "Fall", "North"}),
    ],
)
def test_which_words_are_swapped(lexicon, text, words):
    swaps = lexicon.swaps(text)
    assert {text[swap.start : swap.end] for swap in swaps} == words
    for start, end, word in swaps:
        old = text[start:end]
        assert word != old
        assert (word.istitle(), word.isupper()) == (old.istitle(), old.isupper())


@pytest.mark.slow
def test_a_replacement_is_near_and_keeps_the_ending(lexicon):
    words = [swap.word for swap in lexicon.swaps("purchased")]
    assert "acquired" in words
    assert all(word.endswith("ed") for word in words)
    assert {"rise", "grow"}.isdisjoint(swap.word for swap in lexicon.swaps("rose, grew"))


def test_reword_applies_swaps_in_any_order():
    assert reword("a bb c", [Swap(0, 1, "xxx"), Swap(5, 6, "z"), Swap(2, 4, "y")]) == "xxx y z"


def finite_difference(target, text, moves):
    """The change in each logit, less the leading one's, per unit of a small move of the tokens.

    It is taken in float64: in float32 the quotient's rounding error depends on the processor.
    """
    target = copy.deepcopy(target)
    target.model.double()
    x = target.table.weight[list(target.token_ids(text))]
    up, down = (
        target.W @ target.from_tokens(x + h * moves.double()).numpy() for h in (1e-6, -1e-6)
    )
    slope = (up - down) / 2e-6
    return slope - slope[target.logits([text]).argmax()]


def test_the_columns_are_slopes_of_the_target_and_moves_of_the_proxy(charts):
    chart, target, proxy = charts.chart(TEXT), charts.target, charts.proxy
    assert len(chart.swaps) > 10
    assert chart.logits == pytest.approx(target.logits([TEXT])[0], abs=1e-5)
    for k, swap in enumerate(chart.swaps):
        new = reword(TEXT, [swap])
        before, after = (target.table.weight[list(target.token_ids(t))] for t in (TEXT, new))
        expected = finite_difference(target, TEXT, after - before)
        assert chart.J_M[:, k] == pytest.approx(expected, abs=1e-4)
        move = np.diff(proxy.embed([TEXT, new]), axis=0)[0]
        assert chart.J_P[:, k] == pytest.approx(move, abs=1e-5)


@pytest.mark.slow
def test_a_word_that_the_target_splits_in_two(charts, real):
    target, text = charts.target, "the factory"
    chart = Substitutions(target, real[1]).chart("the plants")
    table, ids = target.table.weight, list(target.token_ids("the plants"))
    assert len(ids) == len(target.token_ids(text)) + 1
    k = next(k for k, s in enumerate(chart.swaps) if len(target.token_ids(s.word)) == 3)
    moves = torch.zeros_like(table[ids])
    moves[2:4] = table[target.token_ids(chart.swaps[k].word)[1]] - table[ids[2:4]]
    assert chart.J_M[:, k] == pytest.approx(
        finite_difference(target, "the plants", moves), abs=1e-4
    )


def test_the_budgets_match_an_optimiser(charts):
    chart = charts.chart(TEXT)
    B, top = chart.J_P.T @ chart.J_P, chart.logits.argmax()
    B += 1e-3 * np.trace(B) / len(B) * np.eye(len(B))
    for rival in set(range(3)) - {top}:
        gap = chart.logits[top] - chart.logits[rival]
        best = minimize(
            lambda u: u @ B @ u,
            np.zeros(len(B)),
            jac=lambda u: 2 * B @ u,
            constraints={"type": "eq", "fun": lambda u, j=rival, gap=gap: chart.J_M[j] @ u - gap},
            options={"ftol": 1e-14, "maxiter": 1000},
        )
        assert chart.budgets[rival] == pytest.approx(np.sqrt(best.fun), rel=1e-4)
    assert chart.flip_budget == np.delete(chart.budgets, top).min()


def test_the_target_runs_once_and_in_reverse_for_both_rivals_together(charts):
    calls, layer = [], charts.target.model.bert.pooler
    hooks = [
        layer.register_forward_hook(lambda *_: calls.append("forward")),
        layer.register_full_backward_hook(lambda *_: calls.append("reverse")),
    ]
    charts.chart(TEXT)
    for hook in hooks:
        hook.remove()
    assert calls == ["forward", "reverse"]


def test_a_text_without_swaps(charts):
    chart = charts.chart("the 5")
    assert (chart.swaps, chart.flip_budget) == ([], np.inf)
