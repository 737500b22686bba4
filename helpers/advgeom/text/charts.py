"""Local charts: q ways of changing one text, as the target and the proxy each see them."""

from collections.abc import Iterable
from dataclasses import dataclass

from advgeom._checks import Floats
from advgeom.data import Sentence, sentences
from advgeom.store import Store
from advgeom.text.encoders import Proxy, Target
from advgeom.theory.pencil import Pencil

RIDGE = 1e-3
"""The paper's ridge, relative to the mean eigenvalue of B."""


@dataclass(frozen=True, eq=False)
class Chart:
    """A text's embedding and both models' Jacobians, which describe it to first order."""

    z: Floats
    """The target's embedding at the origin of the chart."""
    J_M: Floats
    """The target's Jacobian, d_M × q."""
    J_P: Floats
    """The proxy's Jacobian, d_P × q."""

    def pencil(self, ridge: float = RIDGE) -> Pencil:
        """Return the chart's pencil, with the ridge relative to the mean eigenvalue of B."""
        return Pencil.with_relative_ridge(self.J_M, self.J_P, ridge)


def cloud_chart(text: str, paraphrases: Iterable[str], target: Target, proxy: Proxy) -> Chart:
    """Return the paraphrase-cloud chart (section 8.3): column k is the move to paraphrase k.

    The two models need not share a vocabulary. Repeated paraphrases are allowed, and one that
    equals ``text`` gives a column of zeros.
    """
    texts = [text, *paraphrases]
    if isinstance(paraphrases, str) or len(texts) == 1:
        raise ValueError("paraphrases must be a non-empty list of strings")
    in_target = target.embed(texts)
    in_proxy = proxy.embed(texts)
    return Chart(in_target[0], moves(in_target), moves(in_proxy))


def moves(vectors: Floats) -> Floats:
    """Return the move from the first row to each of the others, as columns."""
    return (vectors[1:] - vectors[0]).T


def builtin_clouds(target: Target, proxy: Proxy) -> list[Chart]:
    """Return the cloud chart of each of :func:`advgeom.data.sentences`, in order.

    They are computed once, and again whenever the sentences, the models or this code change.
    """
    stored = Store().call(_cloud_arrays, sentences(), target, proxy)
    return [Chart(**arrays) for arrays in stored]


def _cloud_arrays(rows: list[Sentence], target: Target, proxy: Proxy) -> list[dict[str, Floats]]:
    return [vars(cloud_chart(row.text, row.paraphrases, target, proxy)) for row in rows]
