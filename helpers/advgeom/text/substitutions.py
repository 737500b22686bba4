"""The substitution chart: each coordinate replaces one word. It needs no paraphraser."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from advgeom import _checks as check
from advgeom._checks import Floats
from advgeom.text.charts import RIDGE, moves
from advgeom.text.encoders import Proxy, Target, as_floats
from advgeom.text.lexicon import Lexicon, Swap, reword
from advgeom.theory.pencil import Pencil

SMALLEST_GAP = 1e-12  # keeps a tie between two logits from dividing by zero


@dataclass(frozen=True, eq=False)
class SwapChart:
    """One text's substitution chart. The target's side is in logits, which is all that Z needs."""

    text: str
    logits: Floats
    swaps: list[Swap]
    J_M: Floats
    """Each swap's first-order effect on each logit, less that on the leading one, C × q."""
    J_P: Floats
    """Each swap's exact move in the proxy, d_P × q."""
    ridge: float

    @cached_property
    def budgets(self) -> Floats:
        """The flip budget against each class. It is infinite for the leader, or with no swap."""
        budgets = np.full(len(self.logits), np.inf)
        for rival in range(len(budgets)):
            if self.swaps and rival != self.logits.argmax():
                budgets[rival] = self._pencil.flip_budget(self.logits, self._readout(rival), 0)
        return budgets

    @property
    def flip_budget(self) -> float:
        """Z, the least of the budgets."""
        return float(self.budgets.min())

    @cached_property
    def _pencil(self) -> Pencil:
        return Pencil.with_relative_ridge(self.J_M, self.J_P, self.ridge)

    def _readout(self, rival: int) -> Floats:
        classes = np.eye(len(self.logits))
        return classes[self.logits.argmax()] - classes[rival]


class Substitutions:
    """Draws substitution charts. The two models need not share a vocabulary.

    The target is run once, and once in reverse for each rival class. The proxy reads each swap.

    Args:
        target, proxy: The two models.
        per_word: How many replacements to offer for each word.
        most: How many swaps to keep: those that point most steeply toward a rival.
        ridge: The ridge, relative to the mean eigenvalue of B.
    """

    def __init__(
        self, target: Target, proxy: Proxy, per_word: int = 4, most: int = 32, ridge: float = RIDGE
    ) -> None:
        self.target = target
        self.proxy = proxy
        self.lexicon = Lexicon(proxy, per_word)
        self.most = check.integer("most", most)
        self.ridge = check.positive("ridge", ridge)

    def chart(self, text: str) -> SwapChart:
        """The chart of ``text``. It has no swap if no word has a replacement."""
        ids = self.target.token_ids(text)
        logits, slopes = self.target.gradients(self.target.table.weight[list(ids)], ids)
        rewordings = {swap: reword(text, [swap]) for swap in self.lexicon.swaps(text)}
        effects = {
            swap: self._effect(ids, self.target.token_ids(new), slopes)
            for swap, new in rewordings.items()
            if self.target.reads(new) and self.proxy.reads(new)
        }
        gaps = np.maximum(logits.max() - logits, SMALLEST_GAP)
        rivals = np.arange(len(logits)) != logits.argmax()

        def share_of_gap(swap: Swap) -> float:
            return (effects[swap] / gaps)[rivals].max()

        swaps = sorted(effects, key=share_of_gap, reverse=True)[: self.most]
        J_M = np.reshape([effects[swap] for swap in swaps], (len(swaps), len(logits))).T
        J_P = moves(self.proxy.embed([text, *(rewordings[swap] for swap in swaps)]))
        return SwapChart(text, logits, swaps, J_M, J_P, self.ridge)

    def _effect(self, old: tuple[int, ...], new: tuple[int, ...], slopes: Floats) -> Floats:
        """What a change of tokens does to the logits, to first order.

        Where the count of tokens changes, the old ones move to the new ones' mean.
        """
        if len(old) == len(new):
            places = [i for i in range(len(old)) if old[i] != new[i]]
            after = self._embeddings([new[i] for i in places])
        else:
            room = min(len(old), len(new)) - 1  # so that a token of each lies between the two ends
            prefix = _common_prefix(old, new, room)
            suffix = _common_prefix(old[::-1], new[::-1], room - prefix)
            places = list(range(prefix, len(old) - suffix))
            after = self._embeddings(list(new[prefix : len(new) - suffix])).mean(axis=0)
        before = self._embeddings([old[i] for i in places])
        return np.einsum("cih,ih->c", slopes[:, places], after - before)

    def _embeddings(self, ids: list[int]) -> Floats:
        return as_floats(self.target.table.weight[ids])


def _common_prefix(a: tuple[int, ...], b: tuple[int, ...], most: int) -> int:
    """How many tokens two sequences share at their start, up to ``most``."""
    return next((i for i in range(most) if a[i] != b[i]), most)
