"""Each piece of work, done the package's way and the plain way, with a check that they agree."""

import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import ot
import torch
import transformers
from scipy.spatial.distance import cdist, jensenshannon
from sklearn.neighbors import NearestNeighbors

from advgeom import defaults
from advgeom._checks import Floats
from advgeom._torch import loading
from advgeom.data import fashion_sample, load_fashion_mnist, sentences
from advgeom.experiments.speed.timing import timed
from advgeom.text import Chart, Proxy, SoftTokens, Target
from advgeom.theory.gw import entropic_gw
from advgeom.theory.primes import make_key, prime_quantize
from advgeom.vision import CrossSpaceFeatures, embed, small_cnn

BERT = "google-bert/bert-base-uncased"
Row = dict[str, Any]
pot = partial(ot.gromov.entropic_gromov_wasserstein2, epsilon=0.5, max_iter=10_000)


def run(quick: bool) -> Iterator[Row]:
    """A row for each race."""
    yield from _sentence(quick)
    yield _transport(20 if quick else 2000)
    yield _features(quick)


def _row(work: str, goal: int, ours: float, plain: float, error: float, tolerance: float) -> Row:
    times = {"work": work, "ours": ours, "plain": plain, "ratio": plain / ours, "goal": goal}
    return times | {"difference": error, "tolerance": tolerance, "agree": bool(error <= tolerance)}


def _sentence(quick: bool) -> Iterator[Row]:
    """Our directions have G's law but are not G. So the check gives the package the recipe's G."""
    target, proxy, q = Target(defaults.TARGET) if quick else _bert(), Proxy(), 2 if quick else 32
    charts = SoftTokens(target, proxy)
    text = min((s.text for s in sentences()), key=lambda t: abs(len(target.token_ids(t)) - 28))
    ids = torch.tensor([target.token_ids(text)] * q)

    def numbers(chart: Chart) -> Floats:
        pencil = chart.pencil()
        Z = pencil.multiclass_budget(chart.z, target.W, target.b)
        return np.array([pencil.lambda_star, pencil.sigma(target.W[0] - target.W[1]), Z])

    def recipe() -> tuple[torch.Tensor, Floats]:
        G, chart = _papers_recipe(charts, text, q)
        return G, numbers(chart)

    charts.chart(text, 1)  # the first call factorises the token tables
    (G, theirs), plain = timed(recipe)
    errors = abs(numbers(charts.chart_along(text, G.numpy())) / theirs - 1)
    whole, seconds = timed(lambda: numbers(charts.chart(text, q)), 3)
    _, floor = timed(lambda: (target.model(ids), proxy.model[0].auto_model(ids)), 3)
    # float32 loses about 1% in the recipe's softmax.
    yield _row("λ*, Σ_w and Z", 12, seconds, plain, errors.max(), 0.05) | {"floor": floor}
    Z, seconds = timed(lambda: charts.flip_budget(text, q), 3)
    _, floor = timed(lambda: (target.model(ids[:1]), proxy.model[0].auto_model(ids)), 3)
    error = errors[2] + abs(Z / whole[2] - 1)
    yield _row("Z alone", 45, seconds, plain, error, 0.05) | {"floor": floor}


def _bert() -> Target:
    """BERT-base with an untrained head for three classes, which costs what FinBERT does."""
    with tempfile.TemporaryDirectory() as folder, torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        with loading(BERT):
            model = transformers.AutoModelForSequenceClassification.from_pretrained(
                BERT, num_labels=3
            )
            for part in (model, transformers.AutoTokenizer.from_pretrained(BERT)):
                part.save_pretrained(folder)
        return Target(folder)


def _papers_recipe(charts: SoftTokens, text: str, q: int) -> tuple[torch.Tensor, Chart]:
    """A dense orthonormal G, and q forward-mode passes through the softmax and each model."""
    ids, V = torch.tensor(charts.target.token_ids(text)), len(charts.target.tokenizer)
    G = torch.linalg.qr(torch.randn(len(ids) * V, q, generator=torch.Generator().manual_seed(0))).Q
    logits, found = charts.tau * torch.nn.functional.one_hot(ids, V), []

    def relaxed(model: Target | Proxy, u: torch.Tensor) -> torch.Tensor:
        return model.from_tokens((logits + (G @ u).view(-1, V)).softmax(dim=1) @ model.table.weight)

    for model in (charts.target, charts.proxy):
        passes = [
            torch.func.jvp(partial(relaxed, model), (torch.zeros(q),), (e,)) for e in torch.eye(q)
        ]
        found.append((passes[0][0].numpy(), torch.column_stack([p[1] for p in passes]).numpy()))
    return G, Chart(*found[0], found[1][1])


def _transport(n: int) -> Row:
    clouds = np.random.default_rng(0).standard_normal((2, n, 8, 5))
    A, B = (np.array(list(map(_distances, side))) for side in clouds)
    ours, seconds = timed(lambda: entropic_gw(A, B), 3)
    theirs, plain = timed(lambda: list(map(pot, A, B)))
    error = abs(ours.energy - theirs).max() if ours.converged.all() else np.inf
    return _row(f"{n:,} GW problems", 50, seconds, plain, error, 1e-6)


def _features(quick: bool) -> Row:
    """Both sides index the references before the clock starts, and embed the queries in batches."""
    model, n = small_cnn(), 10 if quick else 1000
    known = fashion_sample("train")[:500] if quick else load_fashion_mnist()[:50_000]
    images, key = fashion_sample("test").images[:n], make_key(known.images.shape[1:], 0)
    features = CrossSpaceFeatures(model, random_state=0).fit(known.images, known.labels)
    ours, seconds = timed(lambda: features.transform(images), 3)
    scales = [
        [(NearestNeighbors(n_neighbors=K).fit(s.points), s.points, s.labels) for s in spaces]
        for K, spaces in zip((8, 3), features.spaces_.values(), strict=True)
    ]

    def one(*query: Floats) -> Iterator[float]:
        for spaces in scales:
            found = []
            for (index, points, labels), x in zip(spaces, query, strict=True):
                (rows,) = index.kneighbors([x], return_distance=False)
                shares = np.unique(labels[rows], return_counts=True)[1] / len(rows)
                found.append(
                    (_distances(points[rows]), shares, np.bincount(labels[rows], None, 10))
                )
            (A, p, f), (B, q, g) = found
            yield pot(A, B)
            yield pot(1 - np.eye(len(p)), 1 - np.eye(len(q)), p, q)
            yield jensenshannon(f, g) ** 2

    def loop() -> list[list[float]]:
        pixels = prime_quantize(images, key, 4).reshape(n, -1)
        return [list(one(*query)) for query in zip(embed(model, images), pixels, strict=True)]

    theirs, plain = timed(loop)
    work = f"features of {n:,} images, {len(known):,} references"
    return _row(work, 20, seconds, plain, abs(ours - theirs).max(), 1e-6)


def _distances(points: Floats) -> Floats:
    return (C := cdist(points, points)) / C.max()
