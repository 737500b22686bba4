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

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.special
import scipy.stats
import torch
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from advgeom import _checks as check
from advgeom._checks import Floats
from advgeom.text.charts import RIDGE, Chart
from advgeom.text.encoders import Proxy, Target

LARGEST_TAU = 200  # keeps ε² well within the range of float64
STEPS_AT_ONCE = 8  # each holds L × V numbers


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
        self.target = target
        self.proxy = proxy
        self.tau = check.number("tau", tau, 0, LARGEST_TAU)
        self._V = len(vocabulary)
        self._epsilon = 1 / (np.exp(self.tau) + self._V - 1)
        self._a = 1 - self._epsilon * self._V
        tables = [model.table.weight[: self._V].cpu().numpy() for model in (target, proxy)]
        self._centred = np.hstack(tables, dtype=np.float64)
        self._mean = self._centred.mean(axis=0)
        self._centred -= self._mean

    def cache_key(self) -> list[Any]:
        """Return what a stored chart depends on."""
        return [self.target, self.proxy, self.tau]

    def chart(self, text: str, q: int = 32, seed: int = 0) -> Chart:
        """Draw the chart along q random directions, distributed as for an orthonormal G."""
        return self._chart(*self.tangents(text, q, seed))

    def flip_budget(self, text: str, q: int = 32, seed: int = 0, ridge: float = RIDGE) -> float:
        """Return Z in :meth:`chart`, against the easiest rival, without the target's Jacobian.

        Only the logits' slopes matter, and they take one reverse pass for each rival.
        """
        base, tangents = self.tangents(text, q, seed)
        target_base, proxy_base = self._split(base)
        target_tangents, proxy_tangents = self._split(tangents / self._epsilon)
        logits, slopes = self.target.gradients(target_base)
        J_M = np.einsum("clh,qlh->cq", slopes, target_tangents)
        _, J_P = self.proxy.jacobian(proxy_base, proxy_tangents)
        classes = len(logits)
        with threadpool_limits(1, "blas"):  # more would spin on, and slow the next text
            pencil = Chart(logits, J_M, J_P).pencil(ridge)
            return pencil.multiclass_budget(logits, np.eye(classes), np.zeros(classes))

    def chart_along(self, text: str, G: ArrayLike) -> Chart:
        """Return the chart for a given matrix G, LV × q."""
        ids, base, mu = self._blur(text)
        L = len(ids)
        V = self._V
        g = check.array("G", G, L * V, None).T.reshape(-1, L, V)
        along_mu = self._a * (g.sum(axis=2) - V * g[:, range(L), ids])
        return self._chart(base, self._epsilon * (self._mix(g) + along_mu[:, :, None] * mu))

    def embed_along(self, text: str, shift: ArrayLike, steps: ArrayLike) -> tuple[Floats, Floats]:
        """Return both models' true embeddings, with each step times ``shift`` added to ℓ.

        ``shift`` has LV entries, such as Gu.
        """
        ids, _, _ = self._blur(text)
        L = len(ids)
        shift = check.array("shift", shift, L * self._V).reshape(L, self._V)
        steps = check.array("steps", steps, None)
        in_target = []
        in_proxy = []
        for x in self._blurred_along(ids, shift, steps):
            target_x, proxy_x = self._split(torch.as_tensor(x).to(self.target.table.weight))
            in_target.append(self.target.from_tokens(target_x).cpu().numpy())
            in_proxy.append(self.proxy.from_tokens(proxy_x).cpu().numpy())
        return np.array(in_target, dtype=np.float64), np.array(in_proxy, dtype=np.float64)

    def tangents(self, text: str, q: int = 32, seed: int = 0) -> tuple[Floats, Floats]:
        """Return the blurred token embeddings (L × h) and their derivatives (q × L × h).

        The last axis holds the target's coordinates, then the proxy's.
        """
        ids, base, mu = self._blur(text)
        L = len(ids)
        V = self._V
        q = check.integer("q", q, 1, L * V)
        rng = np.random.default_rng(seed)
        # At each position, one draw along μ and then one for each row of the square root.
        draws = rng.standard_normal((q, L * (len(self._square_root) + 1)))

        # The rest of G reaches the models only through the Gram matrix that orthonormalises it.
        unseen = L * V - draws.shape[1]
        if unseen >= q:
            gram = scipy.stats.wishart(unseen, np.eye(q)).rvs(random_state=rng)
        else:
            rest = rng.standard_normal((q, unseen))
            gram = rest @ rest.T

        # In torch, because NumPy's threads would go on spinning while the models need the cores.
        seen = torch.from_numpy(draws)
        factor = torch.linalg.cholesky(seen @ seen.T + torch.tensor(gram))
        seen = (self._epsilon * factor.inverse() @ seen).reshape(q, L, -1)
        spread = seen[..., 1:] @ torch.from_numpy(self._square_root)
        kappa = np.sqrt(2 * self._a * V + self._a**2 * V * (V - 1))
        return base, spread.addcmul_(seen[..., :1], torch.from_numpy(kappa * mu)).numpy()

    @cached_property
    def _square_root(self) -> Floats:
        """A matrix C with CᵀC = E_cᵀE_c, and no more rows than E_c can have rank."""
        values, vectors = np.linalg.eigh(self._centred.T @ self._centred)
        return (vectors * np.sqrt(values.clip(min=0))).T[-(self._V - 1) :]

    def _blur(self, text: str) -> tuple[list[int], Floats, Floats]:
        """Return the tokens, their blurred embeddings, and μ for each."""
        ids = list(self.target.token_ids(text))
        if ids != list(self.proxy.token_ids(text)):
            raise ValueError(f"the two models split {text[:30]!r} differently: use cloud_chart")
        mu = -self._centred[ids]
        return ids, self._mean - self._a * mu, mu

    def _blurred_along(self, ids: list[int], shift: Floats, steps: Floats) -> Iterator[Floats]:
        """Return the blurred token embeddings at each step, through the real softmax."""
        for start in range(0, len(steps), STEPS_AT_ONCE):
            logits = steps[start : start + STEPS_AT_ONCE, None, None] * shift
            logits[:, range(len(ids)), ids] += self.tau
            yield from self._mix(scipy.special.softmax(logits, axis=2)) + self._mean

    def _mix(self, weights: Floats) -> Floats:
        """Multiply n × L × V weights by E_c in one product, which reads the large table once."""
        n, L, V = weights.shape
        return (weights.reshape(n * L, V) @ self._centred).reshape(n, L, -1)

    def _split(self, stacked: Any) -> tuple[Any, Any]:
        """Split the last axis into the target's coordinates and the proxy's."""
        width = self.target.table.embedding_dim
        return stacked[..., :width], stacked[..., width:]

    def _chart(self, base: Floats, tangents: Floats) -> Chart:
        target_base, proxy_base = self._split(base)
        # In units of ε, which can underflow in float32.
        target_tangents, proxy_tangents = self._split(tangents / self._epsilon)
        z, J_M = self.target.jacobian(target_base, target_tangents)
        _, J_P = self.proxy.jacobian(proxy_base, proxy_tangents)
        return Chart(z, self._epsilon * J_M, self._epsilon * J_P)
