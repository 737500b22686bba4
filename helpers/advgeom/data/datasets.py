"""The public data sets of the two papers, and the code that downloads and verifies them.

Each loader reads the official files from the folder named by ``ADVGEOM_DATA``, or downloads them.
Some also accept an unofficial copy in that folder, and then say so in ``Images.source``.
"""

import csv
import hashlib
import io
import os
import pickle
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import numpy as np

from advgeom import _checks as check
from advgeom.data.formats import read_class_archive, read_idx, read_npz, reading
from advgeom.data.images import Images

if TYPE_CHECKING:
    import pandas as pd

Split = Literal["train", "test"]
Agreement = Literal["all", "75", "66", "50"]
TIMEOUT = 60  # seconds without a byte from the server


class Unavailable(ValueError):
    """There is no copy of a file here, and its server did not give one."""


@dataclass(frozen=True)
class Download:
    """An official file. ``name`` is its path inside ``ADVGEOM_DATA`` or the cache."""

    name: str
    url: str
    checksum: str  # "algorithm:digest"


PHRASEBANK = Download(
    "FinancialPhraseBank-v1.0.zip",
    "https://huggingface.co/datasets/takala/financial_phrasebank/resolve/main/data/"
    "FinancialPhraseBank-v1.0.zip",
    "sha256:0e1a06c4900fdae46091d031068601e3773ba067c7cecb5b0da1dcba5ce989a6",
)
SST2 = "rewordings/sst2-dev.tsv"
CIFAR10 = Download(
    "cifar-10-python.tar.gz",
    "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
    "sha256:6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
)
CIFAR10_BINARY = Download(
    "cifar-10-binary.tar.gz",
    "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
    "sha1:e8aa088b9774a44ad217101d2e2569f823d2d491",
)
CIFAR10_FOLDER = "cifar-10-batches-bin"  # which that archive unpacks to
CIFAR10_BATCHES = {  # with the SHA-1 sums that MXNet lists
    "train": {
        "data_batch_1.bin": "aadd24acce27caa71bf4b10992e9e7b2d74c2540",
        "data_batch_2.bin": "c0ba65cce70568cd57b4e03e9ac8d2a5367c1795",
        "data_batch_3.bin": "1dd00a74ab1d17a6e7d73e185b69dbf31242f295",
        "data_batch_4.bin": "aab85764eb3584312d3c7f65fd2fd016e36a258e",
        "data_batch_5.bin": "26e2849e66a845b7f1e4614ae70f4889ae604628",
    },
    "test": {"test_batch.bin": "67eb016db431130d61cd03c7ad570b013799c88c"},
}
CALTECH101 = Download(
    "caltech-101.zip",
    "https://data.caltech.edu/records/mzrjq-6wc02/files/caltech-101.zip",
    "md5:3138e1922a9193bfa496528edbbc45d0",
)


class IdxFiles(NamedTuple):
    """The two official files of one split, under the names that MNIST gave them."""

    images: Download
    labels: Download


def _idx_files(folder: str, url: str, prefix: str, images_md5: str, labels_md5: str) -> IdxFiles:
    images = f"{prefix}-images-idx3-ubyte.gz"
    labels = f"{prefix}-labels-idx1-ubyte.gz"
    return IdxFiles(
        Download(f"{folder}/{images}", url + images, f"md5:{images_md5}"),
        Download(f"{folder}/{labels}", url + labels, f"md5:{labels_md5}"),
    )


FASHION_MNIST_URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
FASHION_MNIST = {
    "train": _idx_files(
        "fashion-mnist",
        FASHION_MNIST_URL,
        "train",
        images_md5="8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        labels_md5="25c81989df183df01b3e8a0aad5dffbe",
    ),
    "test": _idx_files(
        "fashion-mnist",
        FASHION_MNIST_URL,
        "t10k",
        images_md5="bef4ecab320f06d8554ea6380940ec79",
        labels_md5="bb300cfdad3c16e7a12a480ee83cd310",
    ),
}
KMNIST_URL = "http://codh.rois.ac.jp/kmnist/dataset/kmnist/"
KMNIST = {
    "train": _idx_files(
        "kmnist",
        KMNIST_URL,
        "train",
        images_md5="bdb82020997e1d708af4cf47b453dcf7",
        labels_md5="e144d726b3acfaa3e44228e80efcd344",
    ),
    "test": _idx_files(
        "kmnist",
        KMNIST_URL,
        "t10k",
        images_md5="5c965bf0a639b31b8f53240b1b52f4d7",
        labels_md5="7320c461ea6c1c855c0b718fb2a4b134",
    ),
}
CIFAR_SIDE = 32
LARGEST_SIDE = 1024  # to which Caltech-101 may be scaled
DEBIAN_DATASETS = Path("/usr/share/datasets")  # where dataset-fashion-mnist installs

CIFAR_CLASSES = (
    "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
)  # fmt: skip
FASHION_CLASSES = (
    "T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot",
)  # fmt: skip
KMNIST_CLASSES = ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo")


def local_file(name: str) -> Path | None:
    """Return the file or folder ``name`` inside ``ADVGEOM_DATA``, if there is one."""
    setting = os.environ.get("ADVGEOM_DATA")
    if not setting:
        return None
    folder = Path(setting).expanduser()
    if not folder.is_dir():
        raise ValueError(f"ADVGEOM_DATA is set to {folder}, which is not a folder")
    return folder / name if (folder / name).exists() else None


def fetch(file: Download) -> Path:
    """Return the verified file: from ``ADVGEOM_DATA``, the cache or its address.

    A copy with the wrong checksum raises a plain ``ValueError``, and a full disk an ``OSError``.
    """
    import pooch  # these are slow to import, and the built-in samples need none of them
    import requests

    from advgeom.store import cache_folder

    path = local_file(file.name)
    if path:
        algorithm, digest = file.checksum.split(":")
        if not path.is_file() or pooch.file_hash(str(path), algorithm) != digest:
            raise ValueError(f"{path} does not have the checksum of {file.url}: download it again")
        return path
    path = cache_folder() / "downloads" / file.name
    remedy = f"save it as {file.name} in a folder, and set ADVGEOM_DATA to that folder"
    try:
        downloader = pooch.HTTPDownloader(timeout=TIMEOUT)
        pooch.retrieve(file.url, file.checksum, path.name, path.parent, downloader=downloader)
    except requests.RequestException as error:
        failure = f"could not download {file.url} ({type(error).__name__}): {remedy}"
        if path.exists():  # pooch replaces only a copy that fails its check
            raise ValueError(f"{path} has the wrong checksum, and we {failure}") from error
        raise Unavailable(failure) from error
    except ValueError as error:
        raise ValueError(f"{file.url} came with the wrong checksum: {remedy}") from error
    except OSError as error:
        raise OSError(f"cannot save {path}: {error}") from error
    return path


def check_split(split: Split) -> None:
    """Refuse a split that the data sets do not have."""
    check.choice("split", split, *get_args(Split))


def load_phrasebank(agreement: Agreement = "all") -> "pd.DataFrame":
    """Load Financial PhraseBank (Malo et al. 2014, CC BY-NC-SA 3.0), as columns text and label.

    ``agreement`` is the share of its annotators who agreed: "all", "75", "66" or "50".
    """
    import pandas as pd  # slow to import, and the loaders of images do not need it

    check.choice("agreement", agreement, *get_args(Agreement))
    with zipfile.ZipFile(fetch(PHRASEBANK)) as archive:
        data = archive.read(f"FinancialPhraseBank-v1.0/Sentences_{agreement.title()}Agree.txt")
    rows = [line.decode("latin-1").rsplit("@", 1) for line in data.splitlines()]
    return pd.DataFrame(rows, columns=["text", "label"])


def load_sst2() -> "pd.DataFrame":
    """Load the 872 development sentences of SST-2, as columns text and label.

    They have no official file with a checksum, so they are read only from ``ADVGEOM_DATA``.
    """
    import pandas as pd

    path = local_file(SST2)
    if path is None:
        raise Unavailable(
            f"SST-2 is needed: save it as {SST2} in a folder, and set ADVGEOM_DATA to that "
            "folder. The manual's page on data says where it is from"
        )
    table = pd.read_csv(path, sep="\t", quoting=csv.QUOTE_NONE)
    labels = table.label.map({0: "negative", 1: "positive"})
    return pd.DataFrame({"text": table.sentence.str.strip(), "label": labels})


def load_fashion_mnist(split: Split = "train") -> Images:
    """Load Fashion-MNIST (Xiao, Rasul and Vollgraf 2017, MIT), from Debian's package if present."""
    check_split(split)
    official = FASHION_MNIST[split]
    # Debian compresses the same files again, so the official checksums do not apply to its copy.
    debian = [DEBIAN_DATASETS / file.name for file in official]
    if not local_file(official.images.name) and all(path.exists() for path in debian):
        copy = "Debian's package"
        images, labels = (read_idx(path) for path in debian)
    else:
        copy = "official"
        images, labels = (read_idx(fetch(file)) for file in official)
    return _grey(images, labels, FASHION_CLASSES, f"Fashion-MNIST {split}, {copy}")


def load_kmnist(split: Split = "train") -> Images:
    """Load KMNIST (CODH; Clanuwat et al. 2018, CC BY-SA 4.0), from its IDX or its NumPy files."""
    check_split(split)
    images_file = local_file(f"kmnist/kmnist-{split}-imgs.npz")
    labels_file = local_file(f"kmnist/kmnist-{split}-labels.npz")
    if images_file and labels_file and not local_file(KMNIST[split].images.name):
        source = f"KMNIST {split}, NumPy files, {_checksum(images_file)}"
        return _grey(read_npz(images_file), read_npz(labels_file), KMNIST_CLASSES, source)
    images, labels = (read_idx(fetch(file)) for file in KMNIST[split])
    return _grey(images, labels, KMNIST_CLASSES, f"KMNIST {split}, official")


def load_cifar10(split: Split = "train") -> Images:
    """Load CIFAR-10 (Krizhevsky 2009), from its official binary version, packed or unpacked.

    If ``ADVGEOM_DATA`` has only the official Python version, that is read instead.
    """
    check_split(split)
    has_binary_version = local_file(CIFAR10_FOLDER) or local_file(CIFAR10_BINARY.name)
    if not has_binary_version and local_file(CIFAR10.name):
        return _pickled_cifar10(split)
    shape = 3, CIFAR_SIDE, CIFAR_SIDE
    row = np.dtype([("label", np.uint8), ("image", np.uint8, shape)])
    rows = np.frombuffer(b"".join(_binary_batches(split)), row)
    labels = rows["label"].astype(np.int64)
    return Images(rows["image"].copy(), labels, CIFAR_CLASSES, f"CIFAR-10 {split}, official")


def _binary_batches(split: Split) -> Iterator[bytes]:
    batches = CIFAR10_BATCHES[split]
    if folder := local_file(CIFAR10_FOLDER):
        for name, checksum in batches.items():
            with reading(folder / name):
                batch = (folder / name).read_bytes()
                if hashlib.sha1(batch).hexdigest() != checksum:
                    raise ValueError("it does not have the official checksum: unpack it again")
            yield batch
        return
    with tarfile.open(fetch(CIFAR10_BINARY)) as archive:
        for name in batches:
            contents = archive.extractfile(f"{CIFAR10_FOLDER}/{name}")
            assert contents  # the archive's checksum has matched
            yield contents.read()


def _pickled_cifar10(split: Split) -> Images:
    prefix = "data_batch" if split == "train" else "test_batch"
    by_name = {}
    with tarfile.open(fetch(CIFAR10)) as archive:  # safe to unpickle: the checksum has matched
        for member in archive:
            contents = archive.extractfile(member)
            if contents and Path(member.name).name.startswith(prefix):
                by_name[member.name] = pickle.load(contents, encoding="latin-1")
    batches = [by_name[name] for name in sorted(by_name)]
    rows = np.concatenate([batch["data"] for batch in batches])
    images = rows.reshape(-1, 3, CIFAR_SIDE, CIFAR_SIDE)
    labels = np.concatenate([batch["labels"] for batch in batches])
    return Images(images, labels, CIFAR_CLASSES, f"CIFAR-10 {split}, official")


def load_caltech101(size: int = 224) -> Images:
    """Load Caltech-101 (Fei-Fei, Fergus and Perona 2004, CC BY 4.0), less its background class.

    Images are scaled and centre-cropped to ``size``, and ordered by class. A sample named
    ``caltech101-sample.tar.xz`` is accepted too.
    """
    size = check.integer("size", size, 1, LARGEST_SIDE)
    background = "BACKGROUND_Google"
    copy = local_file("caltech101-sample.tar.xz")
    if copy and not local_file(CALTECH101.name):
        source = f"Caltech-101, a sample, {_checksum(copy)}"
        return read_class_archive(copy, size, source, skip=background)
    with zipfile.ZipFile(fetch(CALTECH101)) as archive:
        (name,) = (n for n in archive.namelist() if Path(n).name == "101_ObjectCategories.tar.gz")
        inner = io.BytesIO(archive.read(name))
    return read_class_archive(inner, size, "Caltech-101, official", skip=background)


def _checksum(path: Path) -> str:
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
