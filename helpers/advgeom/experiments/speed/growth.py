"""Time and memory at a usual input, and at ten times that."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import loky
import numpy as np
import psutil

from advgeom import defaults
from advgeom.data import fashion_sample, sentences
from advgeom.experiments.speed.timing import timed
from advgeom.tools.audit.auditor import Auditor
from advgeom.tools.audit.files import audit_file
from advgeom.tools.detect.calibrated import CalibratedDetector
from advgeom.vision import CrossSpaceFeatures, embed, small_cnn

SAMPLING_INTERVAL = 0.005  # seconds between two readings of the memory
QUICK_SIZES = (20, 200)


class Work(NamedTuple):
    """Something to time, and the bytes of its input and of the index that it builds."""

    run: Callable[[], object]
    held: int


class Case(NamedTuple):
    """What prepares the work for an input of size n, and the usual n."""

    prepare: Callable[[int], Work]
    usual: int


def run(quick: bool) -> Iterator[dict[str, Any]]:
    """Each size runs in a new process, so that none inherits another's memory."""
    for name in ["queries, our detector"] if quick else CASES:
        case = CASES[name]
        for n in QUICK_SIZES if quick else (case.usual, 10 * case.usual):
            with loky.ProcessPoolExecutor(1) as process:
                yield {"input": name, "n": n} | process.submit(_measure, case.prepare, n).result()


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


def _sentences(n: int) -> Work:
    """Rewordings of the same 20 sentences, so that both sizes have texts of like length."""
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
    """The built-in images, repeated as often as it takes."""
    data = fashion_sample(split)
    data = data[np.arange(n) % len(data)]
    return data.images, data.labels


def _calibrated(n: int) -> Work:
    detector = CalibratedDetector(small_cnn(), harmless=()).fit(*_images(200, "test"))
    queries, _ = _images(n, "test")
    return Work(partial(detector.p_values, queries), queries.nbytes)


def _queries(n: int) -> Work:
    features = CrossSpaceFeatures(small_cnn(), random_state=0).fit(*_images(5000, "train"))
    queries, _ = _images(n, "test")
    return Work(partial(features.transform, queries), queries.nbytes)


def _references(n: int) -> Work:
    model = small_cnn()
    features = CrossSpaceFeatures(model, random_state=0)
    references, labels = _images(n, "train")
    queries, _ = _images(1000, "test")
    coordinates = references[0].size + embed(model, references[:1]).size  # in P and in Z
    index = n * coordinates * np.dtype(np.float64).itemsize

    def work() -> None:
        features.fit(references, labels).transform(queries)

    return Work(work, references.nbytes + index)


CASES = {
    "sentences, screened": Case(_sentences, usual=20),
    "queries, Algorithm 1": Case(_queries, usual=1000),
    "references, Algorithm 1": Case(_references, usual=5000),
    "queries, our detector": Case(_calibrated, usual=1000),
}
