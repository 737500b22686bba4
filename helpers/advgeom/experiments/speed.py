"""The benchmark, which has three parts.

``races`` does each piece of work the package's way and the plain way, and checks that they agree.
``costs`` times each detector. ``growth`` measures time and memory at a usual input, and at ten
times that input.
"""

import os
import platform
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple

import loky
import numpy as np
import ot
import pandas as pd
import psutil
import torch
import transformers
from scipy.spatial.distance import cdist, jensenshannon
from sklearn.neighbors import NearestNeighbors
from torch import nn
from tqdm import tqdm

from advgeom import defaults
from advgeom._checks import Floats
from advgeom._torch import loading
from advgeom.data import fashion_sample, load_fashion_mnist, sentences
from advgeom.experiments.paper2.networks import ResNet18
from advgeom.experiments.records import Record, provenance
from advgeom.store import Store
from advgeom.text import Chart, Proxy, SoftTokens, Target
from advgeom.theory.gw import entropic_gw
from advgeom.theory.primes import make_key, prime_quantize
from advgeom.tools.audit.auditor import Auditor
from advgeom.tools.audit.files import audit_file
from advgeom.tools.detect.detector import CalibratedDetector
from advgeom.vision import CrossSpaceDetector, CrossSpaceFeatures, embed, fgsm, predict, small_cnn
from advgeom.vision.baselines import MagNet, Mahalanobis, MetaDetector, feature_squeezing
from advgeom.vision.inference import logits

BERT = "google-bert/bert-base-uncased"
TOKENS = 28  # the length of the sentence that is timed
DIGITS = 4  # of the quantizer
CHART_TOLERANCE = 0.05  # relative. In float32 the recipe's softmax loses about 1%
GW_TOLERANCE = 1e-6  # absolute, on energies below 1
FITTING_IMAGES = 200
SAMPLING_INTERVAL = 0.005  # seconds between two readings of the memory
QUICK_SIZES = (20, 200)

pot_energy = partial(ot.gromov.entropic_gromov_wasserstein2, epsilon=0.5, max_iter=10_000)


def benchmark(quick: bool = False) -> Record:
    """Measure on this machine's processor. ``quick`` only tries the code, on small inputs."""
    parts = {"races": races, "costs": costs, "growth": growth}
    tables = {}
    for name, run in parts.items():
        tables[name] = pd.DataFrame(tqdm(run(quick), name, leave=False, disable=None))

    with Store.temporary() as empty:  # a timing is never reused
        code = provenance(empty)
    plain_libraries = {name: version(name) for name in ("pot", "scikit-learn")}
    return Record(
        tables,
        {
            "command": "advgeom benchmark --quick" if quick else "advgeom benchmark",
            "commits": code["commits"],
            "libraries": code["libraries"] | plain_libraries,
            "hardware": f"{_processor()}, {os.cpu_count()} cores, {platform.system()}",
            "instructions": torch.backends.cpu.get_cpu_capability(),
            "threads": torch.get_num_threads(),
        },
    )


def _processor() -> str:
    """Return the processor's model, which ``platform`` does not give on Linux."""
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines():
            name, _, value = line.partition(":")
            if name.strip() == "model name":
                return value.strip()
    return platform.processor() or platform.machine()


class Timed(NamedTuple):
    """What some work returned, and the median of its wall-clock seconds."""

    result: Any
    seconds: float


def repetitions(quick: bool) -> int:
    """Return how often to time the package's way. The plain way is too slow to repeat."""
    return 1 if quick else 3


def timed(work: Callable[[], Any], repeats: int = 1) -> Timed:
    """Do the work ``repeats`` times."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return Timed(result, statistics.median(seconds))


class ChartNumbers(NamedTuple):
    """What paper 1 computes from a sentence's chart."""

    lambda_star: float
    sigma: float
    Z: float


class PlainNeighbourhood(NamedTuple):
    """The references nearest to one query, in one space."""

    distances: Floats
    label_counts: np.ndarray


def races(quick: bool) -> Iterator[dict[str, Any]]:
    """Yield a row for each race between the package's way and the plain way."""
    yield from _sentence_races(quick)
    yield _transport_race(quick)
    yield _features_race(quick)


def _race_row(
    work: str, ours: float, plain: float, *, difference: float, tolerance: float
) -> dict[str, Any]:
    """Describe one race. ``ours`` and ``plain`` are seconds."""
    return {
        "work": work,
        "ours": ours,
        "plain": plain,
        "ratio": plain / ours,
        "difference": difference,
        "tolerance": tolerance,
        "agree": bool(difference <= tolerance),
    }


def _sentence_races(quick: bool) -> Iterator[dict[str, Any]]:
    """Race the soft-token chart against the paper's recipe, on one sentence.

    Our directions have the distribution of G but are not G, so the check gives both sides one G.
    """
    q = 2 if quick else 32
    target = Target(defaults.TARGET) if quick else _bert()
    proxy = Proxy()
    charts = SoftTokens(target, proxy)
    texts = [sentence.text for sentence in sentences()]
    text = min(texts, key=lambda text: abs(len(target.token_ids(text)) - TOKENS))
    ids = torch.tensor(target.token_ids(text))

    def numbers(chart: Chart) -> ChartNumbers:
        pencil = chart.pencil()
        Z = pencil.multiclass_budget(chart.z, target.W, target.b)
        return ChartNumbers(pencil.lambda_star, pencil.sigma(target.W[0] - target.W[1]), Z)

    def recipe() -> tuple[torch.Tensor, ChartNumbers]:
        G, chart = _papers_recipe(charts, text, q)
        return G, numbers(chart)

    def forward_passes(of_target: int) -> float:
        """Return the seconds of plain passes on batches of the sizes that our way needs."""

        def work() -> None:
            target.model(ids.repeat(of_target, 1))
            proxy.model[0].auto_model(ids.repeat(q, 1))

        return timed(work, repetitions(quick)).seconds

    charts.chart(text, 1)  # the first call factorises the token tables
    plain = timed(recipe)
    G, theirs = plain.result
    along_G = numbers(charts.chart_along(text, G.numpy()))

    whole = timed(lambda: numbers(charts.chart(text, q)), repetitions(quick))
    row = _race_row(
        "λ*, Σ_w and Z",
        whole.seconds,
        plain.seconds,
        difference=abs(np.divide(along_G, theirs) - 1).max(),
        tolerance=CHART_TOLERANCE,
    )
    yield row | {"floor": forward_passes(of_target=q)}

    alone = timed(lambda: charts.flip_budget(text, q), repetitions(quick))
    row = _race_row(
        "Z alone",
        alone.seconds,
        plain.seconds,
        difference=abs(along_G.Z / theirs.Z - 1) + abs(alone.result / whole.result.Z - 1),
        tolerance=CHART_TOLERANCE,
    )
    yield row | {"floor": forward_passes(of_target=1)}


def _bert() -> Target:
    """Load BERT-base with an untrained head for three classes, which costs what FinBERT does."""
    with torch.random.fork_rng(devices=[]), loading(BERT):
        torch.manual_seed(0)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(BERT, num_labels=3)
    return Target(model)


def _papers_recipe(charts: SoftTokens, text: str, q: int) -> tuple[torch.Tensor, Chart]:
    """Form a dense orthonormal G, and make q forward-mode passes through each model."""
    ids = torch.tensor(charts.target.token_ids(text))
    V = len(charts.target.tokenizer)
    G = torch.linalg.qr(torch.randn(len(ids) * V, q, generator=torch.Generator().manual_seed(0))).Q
    logits = charts.tau * torch.nn.functional.one_hot(ids, V)

    def embedding_and_jacobian(model: Target | Proxy) -> tuple[np.ndarray, np.ndarray]:
        def relaxed(u: torch.Tensor) -> torch.Tensor:
            mixture = (logits + (G @ u).view(-1, V)).softmax(dim=1)
            return model.from_tokens(mixture @ model.table.weight)

        columns = []
        for axis in torch.eye(q):
            embedding, derivative, *_ = torch.func.jvp(relaxed, (torch.zeros(q),), (axis,))
            columns.append(derivative)
        return embedding.numpy(), torch.column_stack(columns).numpy()

    z, J_M = embedding_and_jacobian(charts.target)
    _, J_P = embedding_and_jacobian(charts.proxy)
    return G, Chart(z, J_M, J_P)


def _transport_race(quick: bool) -> dict[str, Any]:
    """Race our GW solver against POT's, on pairs of clouds of 8 points in 5 dimensions."""
    n = 20 if quick else 2000
    first, second = np.random.default_rng(0).standard_normal((2, n, 8, 5))
    A = np.array([_distances(cloud) for cloud in first])
    B = np.array([_distances(cloud) for cloud in second])
    ours = timed(lambda: entropic_gw(A, B), repetitions(quick))
    plain = timed(lambda: list(map(pot_energy, A, B)))
    converged = ours.result.converged.all()
    return _race_row(
        f"{n:,} GW problems",
        ours.seconds,
        plain.seconds,
        difference=abs(ours.result.energy - plain.result).max() if converged else np.inf,
        tolerance=GW_TOLERANCE,
    )


def _features_race(quick: bool) -> dict[str, Any]:
    """Race Algorithm 1's features against a plain loop. Both index the references beforehand."""
    model = small_cnn()
    known = fashion_sample("train")[:500] if quick else load_fashion_mnist()[:50_000]
    images = fashion_sample("test").images[: 10 if quick else 1000]
    features = CrossSpaceFeatures(model, k=DIGITS, random_state=0).fit(known.images, known.labels)
    key = make_key(known.images.shape[1:], seed=0)
    ours = timed(lambda: features.transform(images), repetitions(quick))

    searches = []  # for each scale, in Z and in P
    for scale, K in (("local", features.n_local), ("global", features.n_global)):
        spaces = features.spaces_[scale]
        searches.append([_plain_search(space.points[:], space.labels, K) for space in spaces])

    def loop() -> Floats:
        pixels = prime_quantize(images, key, DIGITS).reshape(len(images), -1)
        rows = []
        for z, p in zip(embed(model, images), pixels, strict=True):
            rows.append([_plain_features(in_Z(z), in_P(p)) for in_Z, in_P in searches])
        return np.reshape(rows, (len(images), -1))

    plain = timed(loop)
    return _race_row(
        f"features of {len(images):,} images, {len(known):,} references",
        ours.seconds,
        plain.seconds,
        difference=abs(ours.result - plain.result).max(),
        tolerance=GW_TOLERANCE,
    )


def _plain_search(
    points: Floats, labels: np.ndarray, K: int
) -> Callable[[Floats], PlainNeighbourhood]:
    """Return a function that asks scikit-learn for the neighbours of one query."""
    index = NearestNeighbors(n_neighbors=K).fit(points)
    classes = labels.max() + 1

    def search(query: Floats) -> PlainNeighbourhood:
        (rows,) = index.kneighbors([query], return_distance=False)
        counts = np.bincount(labels[rows], minlength=classes)
        return PlainNeighbourhood(_distances(points[rows]), counts)

    return search


def _plain_features(Z: PlainNeighbourhood, P: PlainNeighbourhood) -> list[float]:
    """Compute Algorithm 1's three features at one scale, with POT and SciPy."""
    p = Z.label_counts[Z.label_counts > 0] / Z.label_counts.sum()
    q = P.label_counts[P.label_counts > 0] / P.label_counts.sum()
    spatial = pot_energy(Z.distances, P.distances)
    semantic = pot_energy(1 - np.eye(len(p)), 1 - np.eye(len(q)), p, q)
    return [spatial, semantic, jensenshannon(Z.label_counts, P.label_counts) ** 2]


def _distances(points: Floats) -> Floats:
    """Return the distance matrix, divided by its largest entry."""
    distances = cdist(points, points)
    return distances / distances.max()


def costs(quick: bool) -> Iterator[dict[str, Any]]:
    """Yield each detector's time for an image, beside the classifier's own.

    ResNet-18, MagNet and MetaAdvDet are left untrained, which does not change their cost.
    """
    models: dict[str, nn.Module] = {"small CNN": small_cnn()}
    if not quick:
        models["ResNet-18"] = _untrained_resnet()
    references = 200 if quick else 5000
    images = fashion_sample("test").images[: 20 if quick else 1000]
    for name, model in models.items():
        for detector, work in _detectors(model, references).items():
            seconds = timed(partial(work, images), repetitions(quick)).seconds / len(images)
            yield {"model": name, "detector": detector, "milliseconds": 1000 * seconds}


def _untrained_resnet() -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        resnet = ResNet18(size=28)
    # A detector refuses a model that gives every image one class, as an untrained one does.
    mean_logits = logits(resnet, fashion_sample("test").images[-FITTING_IMAGES:]).mean(axis=0)
    resnet.head.bias.data -= torch.from_numpy(mean_logits).float()
    resnet.streamline()
    return resnet


def _detectors(model: nn.Module, references: int) -> dict[str, Callable[[np.ndarray], object]]:
    known = fashion_sample("train")[:references]
    clean = fashion_sample("test").images[-FITTING_IMAGES:]
    labels = predict(model, clean)
    attacked = fgsm(model, clean, labels).images
    published = CrossSpaceDetector(model, known.images, known.labels, random_state=0)
    published.fit(np.concatenate([clean, attacked]), np.repeat([False, True], len(clean)))
    gaussians = Mahalanobis(embed(model, known.images), known.labels)
    return {
        "the classifier": partial(predict, model),
        "Algorithm 1": published.predict,
        "ours": CalibratedDetector(model, harmless=()).fit(clean, labels).predict,
        "MD": lambda images: gaussians.score(embed(model, images)),
        "FS": partial(feature_squeezing, model),
        "MAD": partial(MetaDetector(1).score, clean[:1], attacked[:1]),
        "MN": MagNet(1).score,
    }


class Work(NamedTuple):
    """Something to time, and the bytes of its input and of the index that it builds."""

    run: Callable[[], object]
    held: int


class Workload(NamedTuple):
    """A function that prepares the work for an input of size n, and the usual n."""

    prepare: Callable[[int], Work]
    usual: int


def growth(quick: bool) -> Iterator[dict[str, Any]]:
    """Yield the time and memory of each workload at two sizes, each in a new process."""
    for name in ["queries, our detector"] if quick else WORKLOADS:
        workload = WORKLOADS[name]
        for n in QUICK_SIZES if quick else (workload.usual, 10 * workload.usual):
            with loky.ProcessPoolExecutor(1) as process:
                yield {"input": name, "n": n} | process.submit(
                    _measure, workload.prepare, n
                ).result()


def _measure(prepare: Callable[[int], Work], n: int) -> dict[str, float]:
    work = prepare(n)
    process = psutil.Process()
    finished = threading.Event()
    peak = 0

    def watch() -> None:
        nonlocal peak
        while not finished.wait(SAMPLING_INTERVAL):
            peak = max(peak, process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    seconds = timed(work.run).seconds
    finished.set()
    return {"seconds": seconds, "peak MB": peak / 1e6, "held MB": work.held / 1e6}


def _audit_work(n: int) -> Work:
    """Prepare an audit of n rewordings of 20 sentences, so that every n has like lengths."""
    sources = sentences()[::3]
    texts = [source.paraphrases[k] for k in range(n // len(sources)) for source in sources]
    auditor = Auditor(defaults.TARGET, defaults.PROXY, None)
    # What is computed on first use stays outside the clock.
    auditor.settings()
    auditor.examine((sentences()[1].text, ()))

    def work() -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "texts.txt")
            path.write_text("\n".join(texts), encoding="utf-8")
            audit_file(path, Path(folder), lambda: auditor)

    return Work(work, held=0)


def _images(n: int, split: Literal["train", "test"]) -> tuple[np.ndarray, np.ndarray]:
    """Return the built-in images, repeated as often as it takes."""
    data = fashion_sample(split)
    data = data[np.arange(n) % len(data)]
    return data.images, data.labels


def _calibrated_work(n: int) -> Work:
    detector = CalibratedDetector(small_cnn(), harmless=()).fit(*_images(200, "test"))
    queries, _ = _images(n, "test")
    return Work(partial(detector.p_values, queries), queries.nbytes)


def _query_work(n: int) -> Work:
    features = CrossSpaceFeatures(small_cnn(), random_state=0).fit(*_images(5000, "train"))
    queries, _ = _images(n, "test")
    return Work(partial(features.transform, queries), queries.nbytes)


def _reference_work(n: int) -> Work:
    model = small_cnn()
    features = CrossSpaceFeatures(model, random_state=0)
    references, labels = _images(n, "train")
    queries, _ = _images(1000, "test")
    # P is read from the references' own bytes, so only their embeddings in Z are held besides.
    embeddings = n * embed(model, references[:1]).nbytes

    def work() -> None:
        features.fit(references, labels).transform(queries)

    return Work(work, references.nbytes + embeddings)


WORKLOADS = {
    "sentences, screened": Workload(_audit_work, usual=20),
    "queries, Algorithm 1": Workload(_query_work, usual=1000),
    "references, Algorithm 1": Workload(_reference_work, usual=5000),
    "queries, our detector": Workload(_calibrated_work, usual=1000),
}
