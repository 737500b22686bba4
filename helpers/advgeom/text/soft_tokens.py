"""The soft-token chart (paper 1, section 8.2), without its dense matrix G.

The paper blurs each of L tokens into softmax(ℓ + Gu) over V words, where ℓ is τ at the token and
0 elsewhere, and G is an LV × q matrix with orthonormal columns. Let E stack both models' token
tables side by side, E_c be E less its mean row, ε = 1/(e^τ + V − 1) and a = 1 − εV. At a position
with token t, and with μ the mean row less E_t, the blurred embedding and its derivative along a
column g of G are exactly

    E_t + εVμ    and    ε · (E_cᵀg + a · (Σg − V·g_t) · μ).

For Gaussian g the bracket is Gaussian with covariance E_cᵀE_c + κ²μμᵀ, κ² = 2aV + a²V(V − 1). So it
can be drawn in the width of the tables rather than the size of the vocabulary. The closed form
also avoids the softmax's cancellation, which ruins float32 derivatives as τ grows.
"""

from functools import cached_property

import numpy as np
import scipy.special
import scipy.stats
import torch
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from advgeom import _checks as check
from advgeom._checks import Floats
from advgeom.text.charts import Chart
from advgeom.text.encoders import Proxy, Target


class SoftTokens:
    """Draws soft-token charts for a target and a proxy that share a vocabulary.

    Args:
        target, proxy: The two models.
        tau: The logit of each original token. Every position is relaxed, special tokens too.
    """

    def __init__(self, target: Target, proxy: Proxy, tau: float = 20.0) -> None:
        vocabulary = target.tokenizer.get_vocab()
        if vocabulary != proxy.tokenizer.get_vocab():
            raise ValueError(
                f"{target.name} and {proxy.name} have different vocabularies: use cloud_chart"
            )
        self.target, self.proxy, self.tau = target, proxy, check.number("tau", tau, 0, 200)
        self._V = len(vocabulary)
        self._epsilon = 1 / (np.exp(self.tau) + self._V - 1)
        tables = [model.table.weight[: self._V].cpu().numpy() for model in (target, proxy)]
        self._centred = np.hstack(tables, dtype=np.float64)
        self._mean = self._centred.mean(axis=0)
        self._centred -= self._mean

    def chart(self, text: str, q: int = 32, seed: int = 0) -> Chart:
        """The chart along q random directions, with the law that an orthonormal Gaussian G has."""
        return self._chart(*self.tangents(text, q, seed))

    def flip_budget(self, text: str, q: int = 32, seed: int = 0, ridge: float = 1e-3) -> float:
        """Z in that chart, against the easiest rival, without the target's Jacobian.

        Only the logits' slopes matter, and they take one reverse pass for each rival.
        """
        (base, tangents), h = self.tangents(text, q, seed), self.target.table.embedding_dim
        logits, slopes = self.target.gradients(base[:, :h])
        tangents /= self._epsilon
        _, J_P = self.proxy.jacobian(base[:, h:], tangents[..., h:])
        chart = Chart(logits, np.einsum("clh,qlh->cq", slopes, tangents[..., :h]), J_P)
        with threadpool_limits(1, "blas"):  # more would spin on, and slow the next text
            return chart.pencil(ridge).multiclass_budget(logits, np.eye(len(logits)), 0 * logits)

    def chart_along(self, text: str, G: ArrayLike) -> Chart:
        """The chart for a given matrix G, LV × q."""
        ids, base, fade = self._blur(text)
        L, V = len(ids), self._V
        g = check.array("G", G, L * V, None).T.reshape(-1, L, V)
        pull = (1 - self._epsilon * V) * (g.sum(axis=2) - V * g[:, range(L), ids])
        return self._chart(base, self._epsilon * (g @ self._centred + pull[:, :, None] * fade))

    def embed_along(self, text: str, shift: ArrayLike, steps: ArrayLike) -> tuple[Floats, Floats]:
        """Both models' embeddings, not linearised, with each step times ``shift`` added to ℓ.

        ``shift`` has LV entries, such as Gu.
        """
        ids, h = self._blur(text)[0], self.target.table.embedding_dim
        shift = check.array("shift", shift, len(ids) * self._V).reshape(len(ids), self._V)
        M, P = [], []
        for step in check.array("steps", steps, None):
            logits = step * shift
            logits[range(len(ids)), ids] += self.tau
            x = scipy.special.softmax(logits, axis=1) @ self._centred + self._mean
            point = torch.as_tensor(x).to(self.target.table.weight)
            M.append(self.target.from_tokens(point[:, :h]).cpu().numpy())
            P.append(self.proxy.from_tokens(point[:, h:]).cpu().numpy())
        return np.array(M, dtype=np.float64), np.array(P, dtype=np.float64)

    def tangents(self, text: str, q: int = 32, seed: int = 0) -> tuple[Floats, Floats]:
        """The blurred token embeddings (L × h) and their derivatives (q × L × h).

        The last axis holds the target's coordinates, then the proxy's.
        """
        ids, base, fade = self._blur(text)
        L, V, a = len(ids), self._V, 1 - self._epsilon * self._V
        q, rng = check.integer("q", q, 1, L * V), np.random.default_rng(seed)
        draws = rng.standard_normal((q, L * (len(self._root) + 1)))

        # The rest of G reaches the models only through the Gram matrix that orthonormalises it.
        unseen = L * V - draws.shape[1]
        if unseen >= q:
            gram = scipy.stats.wishart(unseen, np.eye(q)).rvs(random_state=rng)
        else:
            gram = (rest := rng.standard_normal((q, unseen))) @ rest.T

        # In torch, because NumPy's threads would go on spinning while the models need the cores.
        seen = torch.from_numpy(draws)
        factor = torch.linalg.cholesky(seen @ seen.T + torch.tensor(gram))
        seen = (self._epsilon * factor.inverse() @ seen).reshape(q, L, -1)
        spread = seen[..., 1:] @ torch.from_numpy(self._root)
        kappa = np.sqrt(2 * a * V + a**2 * V * (V - 1))
        return base, spread.addcmul_(seen[..., :1], torch.from_numpy(kappa * fade)).numpy()

    @cached_property
    def _root(self) -> Floats:
        """A matrix C with CᵀC = E_cᵀE_c, and no more rows than E_c can have rank."""
        values, vectors = np.linalg.eigh(self._centred.T @ self._centred)
        return (vectors * np.sqrt(values.clip(min=0))).T[-(self._V - 1) :]

    def _blur(self, text: str) -> tuple[list[int], Floats, Floats]:
        """The tokens, their blurred embeddings, and μ for each."""
        ids = list(self.target.token_ids(text))
        if ids != list(self.proxy.token_ids(text)):
            raise ValueError(f"the two models split {text[:30]!r} differently: use cloud_chart")
        fade = -self._centred[ids]
        return ids, self._mean - (1 - self._epsilon * self._V) * fade, fade

    def _chart(self, base: Floats, tangents: Floats) -> Chart:
        h, unit = self.target.table.embedding_dim, self._epsilon  # ε can underflow in float32
        z, J_M = self.target.jacobian(base[:, :h], tangents[..., :h] / unit)
        _, J_P = self.proxy.jacobian(base[:, h:], tangents[..., h:] / unit)
        return Chart(z, unit * J_M, unit * J_P)
