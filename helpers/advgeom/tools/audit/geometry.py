"""The audit's columns that come from paper 1, and need the target's embedding and gradients."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from advgeom.text import Proxy, SoftTokens, Substitutions, SwapChart, Target, cloud_chart
from advgeom.text.lexicon import reword
from advgeom.tools.audit.model import Answer
from advgeom.tools.audit.rows import Finding

HALF_PRECISION = 0.02  # how far a logit may move when a model runs in 16 bits
TOO_LONG = {"too long": "The proxy cannot read it all, so there is no margin and no flip budget."}
ANOTHER_FUNCTION = {
    "no gradient": "The model's answer is not that of its network alone, so there is no margin "
    "and no flip budget."
}
NO_WORD = {"no word to swap": "No word has a replacement, so there is no flip budget."}
UNKNOWN_WORDS = {
    "unknown words": "The target knows neither the words nor their replacements, so there is no "
    "flip budget. Is its tokenizer made for English?"
}


class Geometry:
    """Measures a text's margin, and its flip budget in each chart that can be drawn."""

    def __init__(self, target: Target, proxy: Proxy, soft_tokens: bool) -> None:
        self.target = target
        self.proxy = proxy
        if soft_tokens and not self.shares_a_vocabulary():
            raise ValueError(
                f"{target.name} and {proxy.name} have different vocabularies, and soft tokens "
                "need one: choose another chart"
            )
        self.charts = Substitutions(target, proxy)
        self.soft_tokens = SoftTokens(target, proxy) if soft_tokens else None

    def shares_a_vocabulary(self) -> bool:
        """Whether the two models have the same tokens."""
        return self.target.tokenizer.get_vocab() == self.proxy.tokenizer.get_vocab()

    def measure(
        self, text: str, answer: Answer, paraphrases: Sequence[str], is_english: bool
    ) -> tuple[Finding, dict[str, str]]:
        """The columns. Then, if an English text has no flip budget, its status and the reason.

        Nothing is measured unless our route gives the ``answer`` that the model itself gave.
        """
        if not self._reads(text):
            return {}, TOO_LONG
        chart = self.charts.chart(text)
        if not self._agrees(chart, answer):
            return {}, ANOTHER_FUNCTION
        found = {"margin": self._margin(chart)}
        if self.soft_tokens:
            found["soft_token_flip_budget"] = self.soft_tokens.flip_budget(text)
        if readable := list(filter(self._reads, paraphrases)):
            found["cloud_flip_budget"] = self._cloud_flip_budget(text, readable)
        if not is_english:
            return found, {}
        if not chart.swaps:
            return found, NO_WORD
        if not self._sees_a_swap(chart):
            return found, UNKNOWN_WORDS
        return found | self._flip_budget(chart), {}

    def _reads(self, text: str) -> bool:
        return self.target.reads(text) and self.proxy.reads(text)

    def _agrees(self, chart: SwapChart, answer: Answer) -> bool:
        """Whether the chart has the answer's class, and its probabilities but for rounding."""
        labels = self.target.labels
        ours = Answer(
            labels[chart.logits.argmax()], dict(zip(labels, softmax(chart.logits), strict=True))
        )
        if ours.prediction != answer.prediction or answer.probabilities.keys() != set(labels):
            return False
        gaps = [[one.logit_gap(name) for name in labels] for one in (ours, answer)]
        return np.allclose(gaps[0], gaps[1], rtol=HALF_PRECISION, atol=HALF_PRECISION)

    def _margin(self, chart: SwapChart) -> float:
        """The embedding's distance from the nearest decision boundary."""
        top = int(chart.logits.argmax())
        gaps = chart.logits[top] - chart.logits
        lengths = np.linalg.norm(self.target.W[top] - self.target.W, axis=1)
        return min(gaps[lengths > 0] / lengths[lengths > 0], default=np.inf)

    def _flip_budget(self, chart: SwapChart) -> Finding:
        found: Finding = {"flip_budget": chart.flip_budget}
        if chart.flip_budget < np.inf:
            found["rival"] = self.target.labels[chart.budgets.argmin()]
        return found

    def _sees_a_swap(self, chart: SwapChart) -> bool:
        """Whether any swap changes the target's tokens. If none does, Z is infinite in vain."""
        ids = self.target.token_ids(chart.text)
        rewordings = (reword(chart.text, [swap]) for swap in chart.swaps)
        return any(self.target.token_ids(rewording) != ids for rewording in rewordings)

    def _cloud_flip_budget(self, text: str, paraphrases: Sequence[str]) -> float:
        cloud = cloud_chart(text, paraphrases, self.target, self.proxy)
        return cloud.pencil().multiclass_budget(cloud.z, self.target.W, self.target.b)
