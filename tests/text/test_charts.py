import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import ks_2samp

from advgeom.data import Sentence
from advgeom.text import Proxy, SoftTokens, Target, builtin_clouds, cloud_chart


def in_float64(model):
    model = copy.deepcopy(model)
    model.model.double()
    return model


def literal_tokens(model, text, G, tau):
    """Equation (8.1) as printed: the map from u to the blurred token embeddings."""
    table = model.table.weight.double()
    logits = tau * torch.nn.functional.one_hot(torch.tensor(model.token_ids(text)), len(table))
    return lambda u: (logits + (torch.as_tensor(G) @ u).view_as(logits)).softmax(dim=1) @ table


def orthonormal(rng, model, text, q):
    rows = len(model.token_ids(text)) * model.table.num_embeddings
    Q, R = np.linalg.qr(rng.normal(size=(rows, q)))
    return Q * np.sign(R.diagonal())


def relative_error(found, expected):
    return np.linalg.norm(found - np.asarray(expected)) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("size", "tau"),
    [
        ("tiny", 2),
        ("tiny", 20),
        *(pytest.param("real", tau, marks=pytest.mark.slow) for tau in (10, 20)),
    ],
)
def test_the_closed_form_is_the_papers_recipe(request, size, tau):
    models, text = request.getfixturevalue(size), "a b a"
    G = orthonormal(np.random.default_rng(0), models[0], text, q=2)
    chart = SoftTokens(*models, tau).chart_along(text, G)
    origin, steps = torch.zeros(2).double(), 1e-3 * torch.eye(2).double()
    for model, J in zip(map(in_float64, models), (chart.J_M, chart.J_P), strict=True):
        tokens = literal_tokens(model, text, G, tau)

        def E(u, model=model, tokens=tokens):
            return model.from_tokens(tokens(u))

        assert relative_error(J, torch.func.jacfwd(E)(origin)) < 1e-4
        assert relative_error(J.T, torch.stack([(E(u) - E(-u)) / 2e-3 for u in steps])) < 1e-3
        if J is chart.J_M:
            assert relative_error(chart.z, E(origin)) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(("words", "tau"), [(24, 3), (24, 12), (7, 1)])
def test_drawn_tangents_have_the_law_of_a_dense_orthonormal_g(save_tiny, words, tau):
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmnopqrs"][:words]
    models = Target(save_tiny(words=vocabulary)), Proxy(save_tiny("Bert", "Model", 6, vocabulary))
    soft, rng, text, q, n = SoftTokens(*models, tau), np.random.default_rng(0), "a", 3, 3000
    fast = np.array([soft.tangents(text, q, seed)[1].reshape(q, -1) for seed in range(n)])

    everything = np.eye(3 * words)
    origin = torch.zeros(3 * words).double()
    maps = [torch.func.jacfwd(literal_tokens(m, text, everything, tau))(origin) for m in models]
    derivative = torch.cat(maps, dim=1).flatten(0, 1).numpy()
    dense = np.array([(derivative @ orthonormal(rng, models[0], text, q)).T for _ in range(n)])

    exact = derivative @ derivative.T / (3 * words)  # E[ggᵀ] is a multiple of the identity
    # By Laurent and Massart's inequality, about one seed in a thousand at most exceeds this.
    assert relative_error(np.einsum("nqi,nqj", fast, fast) / (n * q), exact) < 0.06
    for statistic in (lambda H: np.sum(H**2, axis=(1, 2)), lambda H: np.linalg.svdvals(H)[:, -1]):
        assert ks_2samp(statistic(fast), statistic(dense)).pvalue > 1e-3


def test_a_drawn_chart_differentiates_along_its_tangents(tiny):
    soft = SoftTokens(*tiny, tau=3)
    (base, tangents), chart = soft.tangents("a b c", q=40), soft.chart("a b c", q=40)
    for model, part, J in zip(
        tiny, (slice(8), slice(8, None)), (chart.J_M, chart.J_P), strict=True
    ):
        E = in_float64(model).from_tokens
        ends = [[E(torch.tensor(base + s * t)[:, part]) for t in tangents] for s in (1e-5, -1e-5)]
        assert relative_error(J.T, np.subtract(*ends) / 2e-5) < 1e-4


def test_the_budget_converges_as_the_blur_sharpens(tiny):
    charts = [SoftTokens(*tiny, tau).chart("a b c", q=4) for tau in (25, 150)]
    assert_allclose(
        *(c.pencil().multiclass_budget(c.z, tiny[0].W, tiny[0].b) for c in charts), 1e-4
    )


def test_soft_tokens_need_one_vocabulary(tiny, english):
    with pytest.raises(ValueError, match="different vocabularies"):
        SoftTokens(Target(english[0]), tiny[1])


@pytest.mark.slow
def test_the_cloud_is_exact_at_each_paraphrase(real):
    target, proxy = real
    text, others = "Sales rose.", ["Revenue went up.", "Turnover was higher than before."]
    chart = cloud_chart(text, others, target, proxy)
    assert_allclose(
        (chart.z + chart.J_M.T) @ target.W.T + target.b, target.logits(others), atol=1e-4
    )
    cosines = proxy.model.encode(others) @ proxy.model.encode(text)
    assert_allclose(np.sum(chart.J_P**2, axis=0), 2 - 2 * cosines, atol=1e-5)

    untidy = cloud_chart(text, [text.upper(), *others, others[0]], target, proxy)
    assert_allclose(untidy.pencil(0).lambda_star, chart.pencil(0).lambda_star)
    assert cloud_chart(text, [text], target, proxy).pencil().lambda_star == 0
    for nothing in ([], "Revenue went up."):
        with pytest.raises(ValueError, match="paraphrases"):
            cloud_chart(text, nothing, target, proxy)


def test_cached_clouds_follow_the_weights(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("ADVGEOM_CACHE", str(tmp_path))
    monkeypatch.setattr(
        "advgeom.text.charts.sentences", lambda: [Sentence("a b", "positive", ("c", "d e"))]
    )
    changed = copy.deepcopy(tiny[0])
    changed.table.weight[changed.token_ids("c")[1], 0] += 1
    for target in (tiny[0], tiny[0], changed):
        (chart,) = builtin_clouds(target, tiny[1])
        assert_array_equal(chart.J_M, cloud_chart("a b", ["c", "d e"], target, tiny[1]).J_M)
    assert len(list(tmp_path.rglob("*.npz"))) == 2


def test_real_steps_through_the_softmax_have_the_charts_slopes(tiny):
    charts, rng = SoftTokens(*tiny, tau=3), np.random.default_rng(0)
    G = rng.normal(size=(5 * len(tiny[0].tokenizer), 1))
    chart = charts.chart_along("a b c", G)
    M, P = charts.embed_along("a b c", G[:, 0], [-0.01, 0, 0.01])
    assert M[1] == pytest.approx(chart.z, abs=1e-5)
    for moved, J in ((M, chart.J_M), (P, chart.J_P)):
        assert (moved[2] - moved[0]) / 0.02 == pytest.approx(J[:, 0], abs=0.01 * abs(J).max())


@pytest.mark.parametrize("tau", [3, 20, 100])
def test_the_flip_budget_alone_is_that_of_the_whole_chart(tiny, tau):
    charts, target = SoftTokens(*tiny, tau), tiny[0]
    chart = charts.chart("a b c d", q=5, seed=3)
    expected = chart.pencil(0.01).multiclass_budget(chart.z, target.W, target.b)
    assert charts.flip_budget("a b c d", 5, 3, 0.01) == pytest.approx(expected, rel=1e-4)
