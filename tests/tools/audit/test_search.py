"""The search, on a text of letters and a planted model that adds up its capitals."""

import numpy as np
import pytest
from scipy.special import expit

from advgeom.tools.audit.edits import Edit, Swap
from advgeom.tools.audit.model import Answer
from advgeom.tools.audit.search import Search, distance_of, fault_of, passages

TEXT = "abcdef"


class Planted:
    """Each capital takes its effect off a gap of 1, and moves the proxy along its own axis."""

    def __init__(self, meaning, effects, costs=None, kinds=None, budget=None, queries=16):
        self.effects = effects
        self.costs = costs or dict.fromkeys(effects, 0.1)
        self.shown = set()
        kinds = kinds or {}
        self.edits = [Edit(kinds.get(c, "spelling"), c, (Swap(*self.span(c), c),)) for c in effects]
        self.search = Search(TEXT, self.ask, self, meaning, budget, queries)

    def witness(self, paraphrases=()):
        found = self.search.run(self.edits, paraphrases)
        return found and found.text

    def span(self, capital):
        start = 0 if capital == "Z" else TEXT.index(capital.lower())  # Z and A share a place
        return start, start + 1

    def ask(self, texts):
        self.shown.update(texts)
        p = [expit(sum(self.effects.get(letter, 0) for letter in text) - 1) for text in texts]
        return [Answer("yes" if q > 0.5 else "no", {"no": 1 - q, "yes": q}) for q in p]

    def reads(self, text):
        return len(text) < 10

    def embed(self, texts):
        return np.array([[cost * (c in text) for c, cost in self.costs.items()] for text in texts])


def test_only_edits_that_help_are_combined_and_needless_ones_are_dropped(ruled):
    planted = Planted(ruled(), {"A": 0.1, "B": 0.5, "C": -0.4, "D": 0.1, "E": 0.6})
    assert planted.witness() == "aBcdEf"
    assert [text for text in planted.shown if "C" in text] == ["abCdef"]


def test_edits_that_overlap_are_never_made_together(ruled):
    assert Planted(ruled(), {"A": 0.7, "B": 0.3, "Z": 0.8}).witness() == "ZBcdef"


@pytest.mark.parametrize("queries", range(12))
def test_the_model_is_shown_no_more_combinations_than_are_allowed(ruled, queries):
    planted = Planted(ruled(), dict.fromkeys("ABCDEF", 0.21), queries=queries)
    assert (planted.witness() is not None) == (queries >= 8)
    combinations = [text for text in planted.shown if sum(map(str.isupper, text)) > 1]
    assert len(combinations) == len(planted.search.combinations) <= queries


@pytest.mark.parametrize("kind", ["spelling", "synonym"])
def test_the_proxy_vetoes_an_edit_only_under_a_budget_that_was_asked_for(ruled, kind):
    far = {"effects": {"A": 0.6, "B": 0.6}, "costs": {"A": 0.5, "B": 0.5}, "kinds": {"A": kind}}
    assert Planted(ruled(), **far).witness() == "ABcdef"
    assert Planted(ruled(), **far, budget=0.8).witness() == "ABcdef"
    assert Planted(ruled(), **far, budget=0.6).witness() is None


def test_an_opener_is_used_only_where_nothing_else_flips(ruled):
    opener = {"kinds": {"A": "opener"}}
    assert Planted(ruled(), {"A": 5, "B": 0.6, "C": 0.6}, **opener).witness() == "aBCdef"
    assert Planted(ruled(), {"A": 0.6, "B": 0.6}, **opener).witness() == "ABcdef"


@pytest.mark.parametrize(("kind", "witness"), [("synonym", "aBCdef"), ("spelling", "ABcdef")])
def test_a_synonym_that_the_judge_faults_is_taken_back(ruled, kind, witness):
    effects = {"A": 0.7, "B": 0.6, "C": 0.5}
    planted = Planted(ruled(lambda text: "A" not in text), effects, kinds={"A": kind})
    assert planted.witness() == witness


def test_the_judge_sees_each_whole_rewording_once_and_no_other(ruled):
    judged = []
    planted = Planted(ruled(judged.append), {"A": 0.6, "B": 0.6}, kinds={"A": "synonym"})
    assert planted.witness(["ABcdef"]) is None
    assert judged == list(planted.search.flips) == ["ABcdef"]


def test_each_rejected_paraphrase_says_why(ruled):
    effects = dict.fromkeys("ABC", 2)
    planted = Planted(ruled(lambda text: False), effects, {"A": 0.1, "B": 0.2, "C": 3})
    assert planted.search.run([], ["Cc", "Bb", "dd", "A" * 10]) is None
    assert {flip.text: flip.fault for flip in planted.search.flips.values()} == {
        "Bb": "not entailed",
        "Cc": "beyond the budget",
        "A" * 10: "too long to judge",
    }


def test_a_long_text_is_compared_around_each_change(ruled):
    words = [f"w{i}" for i in range(300)]
    changed = [*words[:50], "rose", *words[51:250], "odd", *words[251:]]
    text, rewording = " ".join(words), " ".join(changed)
    assert passages(text, rewording) == [
        (" ".join(words[i : i + 41]), " ".join(changed[i : i + 41])) for i in (30, 230)
    ]
    assert fault_of(text, rewording, ruled(lambda text: "odd" not in text)) == "not entailed"
    assert fault_of(text.replace("w50 ", "fell "), rewording, ruled()) == "a word is reversed"


def test_the_distance_is_that_of_the_proxys_own_embeddings(real):
    _, proxy = real
    pair = "Net profit was EUR 5 mn.", "Net profit was EUR 5 million."
    a, b = proxy.model.encode(pair, normalize_embeddings=True)
    assert distance_of(*pair, proxy) == pytest.approx(np.linalg.norm(a - b), abs=1e-5)
    beyond_its_limit = ["The bank was weak. " * 99 + text for text in pair]
    assert distance_of(*beyond_its_limit, proxy) > 0.01
