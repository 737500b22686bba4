"""The five public data sets of the two papers.

Each loader reads the official files from the folder named by ``ADVGEOM_DATA``, or downloads them.
Some also accept an unofficial copy in that folder, and then say so in ``Images.source``.
"""

import hashlib
import io
import pickle
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from advgeom import _checks as check
from advgeom.data.download import Download, fetch, local_file
from advgeom.data.images import Images, read_class_archive, read_idx, read_npz

PHRASEBANK = Download(
    "FinancialPhraseBank-v1.0.zip",
    "https://huggingface.co/datasets/takala/financial_phrasebank/resolve/main/data/"
    "FinancialPhraseBank-v1.0.zip",
    "sha256:0e1a06c4900fdae46091d031068601e3773ba067c7cecb5b0da1dcba5ce989a6",
)
CIFAR10 = Download(
    "cifar-10-python.tar.gz",
    "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
    "sha256:6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
)
CALTECH101 = Download(
    "caltech-101.zip",
    "https://data.caltech.edu/records/mzrjq-6wc02/files/caltech-101.zip",
    "md5:3138e1922a9193bfa496528edbbc45d0",
)


def _idx_files(folder: str, url: str, *md5s: str) -> dict[str, list[Download]]:
    names = [f"{s}-{k}-ubyte.gz" for s in ("train", "t10k") for k in ("images-idx3", "labels-idx1")]
    files = [
        Download(f"{folder}/{name}", url + name, f"md5:{md5}")
        for name, md5 in zip(names, md5s, strict=True)
    ]
    return {"train": files[:2], "test": files[2:]}


FASHION_MNIST = _idx_files(
    "fashion-mnist",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "25c81989df183df01b3e8a0aad5dffbe",
    "bef4ecab320f06d8554ea6380940ec79",
    "bb300cfdad3c16e7a12a480ee83cd310",
)
KMNIST = _idx_files(
    "kmnist",
    "http://codh.rois.ac.jp/kmnist/dataset/kmnist/",
    "bdb82020997e1d708af4cf47b453dcf7",
    "e144d726b3acfaa3e44228e80efcd344",
    "5c965bf0a639b31b8f53240b1b52f4d7",
    "7320c461ea6c1c855c0b718fb2a4b134",
)
DEBIAN_DATASETS = Path("/usr/share/datasets")  # where dataset-fashion-mnist installs

CIFAR_CLASSES = (
    "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
)  # fmt: skip
FASHION_CLASSES = (
    "T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot",
)  # fmt: skip
KMNIST_CLASSES = ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo")


def load_phrasebank(agreement: str = "all") -> pd.DataFrame:
    """Financial PhraseBank (Malo et al. 2014, CC BY-NC-SA 3.0), as columns text and label.

    ``agreement`` is the share of its annotators who agreed: "all", "75", "66" or "50".
    """
    check.choice("agreement", agreement, "all", "75", "66", "50")
    with zipfile.ZipFile(fetch(PHRASEBANK)) as archive:
        data = archive.read(f"FinancialPhraseBank-v1.0/Sentences_{agreement.title()}Agree.txt")
    rows = [line.decode("latin-1").rsplit("@", 1) for line in data.splitlines()]
    return pd.DataFrame(rows, columns=["text", "label"])


def load_fashion_mnist(split: str = "train") -> Images:
    """Fashion-MNIST (Xiao, Rasul and Vollgraf 2017, MIT). Debian's package is used if installed."""
    check.choice("split", split, "train", "test")
    # Debian compresses the same files again, so the official checksums do not apply to its copy.
    files, copy = [DEBIAN_DATASETS / file.name for file in FASHION_MNIST[split]], "Debian's package"
    if local_file(FASHION_MNIST[split][0].name) or not all(map(Path.exists, files)):
        files, copy = [fetch(file) for file in FASHION_MNIST[split]], "official"
    images, labels = map(read_idx, files)
    return _grey(images, labels, FASHION_CLASSES, f"Fashion-MNIST {split}, {copy}")


def load_kmnist(split: str = "train") -> Images:
    """KMNIST (CODH; Clanuwat et al. 2018, CC BY-SA 4.0), from its IDX or its NumPy files."""
    check.choice("split", split, "train", "test")
    imgs, labs = (local_file(f"kmnist/kmnist-{split}-{kind}.npz") for kind in ("imgs", "labels"))
    if imgs and labs and not local_file(KMNIST[split][0].name):
        source = f"KMNIST {split}, NumPy files, {_fingerprint(imgs)}"
        return _grey(read_npz(imgs), read_npz(labs), KMNIST_CLASSES, source)
    images, labels = (read_idx(fetch(file)) for file in KMNIST[split])
    return _grey(images, labels, KMNIST_CLASSES, f"KMNIST {split}, official")


def load_cifar10(split: str = "train") -> Images:
    """CIFAR-10 (Krizhevsky 2009), or a JPEG copy of it named ``cifar10-jpeg.tar.xz``.

    JPEG smooths the images, which flatters any detector that looks at high frequencies. The copy
    is ordered by class, so shuffle it before taking a part.
    """
    check.choice("split", split, "train", "test")
    if not local_file(CIFAR10.name) and (copy := local_file("cifar10-jpeg.tar.xz")):
        source = f"CIFAR-10 {split}, JPEG copy, {_fingerprint(copy)}"
        return read_class_archive(copy, 32, source, split=split)
    prefix = "data_batch" if split == "train" else "test_batch"
    with tarfile.open(fetch(CIFAR10)) as archive:  # safe to unpickle: the checksum has matched
        by_name = {
            member.name: pickle.load(data, encoding="latin-1")
            for member in archive
            if Path(member.name).name.startswith(prefix) and (data := archive.extractfile(member))
        }
    batches = [by_name[name] for name in sorted(by_name)]
    images = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
    labels = np.concatenate([batch["labels"] for batch in batches])
    return Images(images, labels, CIFAR_CLASSES, f"CIFAR-10 {split}, official")


def load_caltech101(size: int = 224) -> Images:
    """Caltech-101 (Fei-Fei, Fergus and Perona 2004, CC BY 4.0), without its background class.

    Images are scaled and centre-cropped to ``size``, and ordered by class. A sample named
    ``caltech101-sample.tar.xz`` is accepted too.
    """
    size, skip = check.integer("size", size, 1, 1024), "BACKGROUND_Google"
    if not local_file(CALTECH101.name) and (copy := local_file("caltech101-sample.tar.xz")):
        source = f"Caltech-101, a sample, {_fingerprint(copy)}"
        return read_class_archive(copy, size, source, skip=skip)
    with zipfile.ZipFile(fetch(CALTECH101)) as archive:
        (name,) = (n for n in archive.namelist() if Path(n).name == "101_ObjectCategories.tar.gz")
        inner = io.BytesIO(archive.read(name))
    return read_class_archive(inner, size, "Caltech-101, official", skip=skip)


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return f"SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}"


def _grey(images: np.ndarray, labels: np.ndarray, classes: tuple[str, ...], source: str) -> Images:
    if images.dtype != np.uint8 or images.ndim != 3 or labels.shape != images.shape[:1]:
        raise ValueError(
            f"{source}: expected N × H × W bytes and N labels, "
            f"not {images.dtype} {images.shape} and {labels.shape}"
        )
    if not np.isin(labels, range(len(classes))).all():
        raise ValueError(f"{source}: labels must run from 0 to {len(classes) - 1}")
    return Images(images[:, None], labels.astype(np.int64), classes, source)
