"""Each loader, on small files in the official formats that a local server hands out."""

import gzip
import hashlib
import io
import pickle
import tarfile
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from advgeom.data import datasets
from advgeom.data.datasets import Unavailable, fetch
from advgeom.data.formats import read_class_archive, read_idx, read_npz
from advgeom.experiments.paper2 import stages as paper2_data
from advgeom.experiments.registry import DATA_SETS

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 3, 32, 32), dtype=np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty ADVGEOM_DATA and an empty cache."""
    (tmp_path / "data").mkdir()
    monkeypatch.setenv("ADVGEOM_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("ADVGEOM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(datasets, "DEBIAN_DATASETS", tmp_path / "none")
    return tmp_path / "data"


@pytest.fixture
def publish(tmp_path):
    """Serve some bytes in the place of an official file."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def publish(file, data):
            name = Path(file.name).name
            (tmp_path / name).write_bytes(data)
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            return replace(file, url=url, checksum=f"md5:{hashlib.md5(data).hexdigest()}")

        yield publish
        server.shutdown()


def as_tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, data in files.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def as_zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def as_idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def as_png(image, **options):
    image.save(buffer := io.BytesIO(), "PNG", **options)
    return buffer.getvalue()


def test_a_download_is_kept(publish, tmp_path):
    file = publish(datasets.PHRASEBANK, b"data")
    assert fetch(file).read_bytes() == b"data"
    (tmp_path / file.name).unlink()
    assert fetch(file).read_bytes() == b"data"


def test_a_bad_download_is_explained_and_not_kept(publish, tmp_path):
    file = publish(datasets.PHRASEBANK, b"data")
    (tmp_path / file.name).write_text("<html>Sign in</html>")
    with pytest.raises(ValueError, match=r"wrong checksum.*ADVGEOM_DATA") as refusal:
        fetch(file)
    assert not isinstance(refusal.value, Unavailable)
    (tmp_path / file.name).unlink()
    with pytest.raises(Unavailable, match=r"HTTPError.*ADVGEOM_DATA"):
        fetch(file)
    assert not list((tmp_path / "cache/downloads").iterdir())


def test_a_cache_that_cannot_be_written_is_not_blamed_on_the_server(publish, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(OSError, match=r"cannot save .*cache"):
        fetch(publish(datasets.PHRASEBANK, b"data"))


@pytest.mark.parametrize("damaged", [None, "data", "cache/downloads", "server"])
def test_only_absent_training_images_give_way_to_the_test_file(
    damaged, publish, tmp_path, monkeypatch
):
    arrays = np.zeros((5, 2, 2), np.uint8), np.zeros(5, np.uint8)
    for split, official in datasets.KMNIST.items():
        files = map(publish, official, (gzip.compress(as_idx(array)) for array in arrays))
        monkeypatch.setitem(datasets.KMNIST, split, datasets.IdxFiles(*files))
    name = Path(datasets.KMNIST["train"].images.name)
    (tmp_path / name.name).unlink()
    if damaged is None:
        train, test = paper2_data.load(DATA_SETS["kmnist"], "paper")
        assert (len(train), len(test)) == (4, 1)
    else:
        copy = tmp_path / name.name if damaged == "server" else tmp_path / damaged / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(b"damaged")
        with pytest.raises(ValueError, match="checksum"):
            paper2_data.load(DATA_SETS["kmnist"], "paper")


def test_a_local_file_with_the_wrong_sum_is_neither_opened_nor_removed(folder):
    (path := folder / datasets.CIFAR10.name).write_bytes(as_tar({"test_batch": b"not a pickle"}))
    with pytest.raises(ValueError, match="checksum"):
        datasets.load_cifar10("test")
    assert path.exists()


def test_a_mistyped_data_folder_is_reported(folder):
    folder.rmdir()
    with pytest.raises(ValueError, match="not a folder"):
        datasets.load_phrasebank()


def test_phrasebank(publish, monkeypatch):
    text = "Caf\xe9 \x85 sales rose .@positive\r\nWrite to a@b .@neutral\r\n".encode("latin-1")
    archive = as_zip({"FinancialPhraseBank-v1.0/Sentences_AllAgree.txt": text})
    monkeypatch.setattr(datasets, "PHRASEBANK", publish(datasets.PHRASEBANK, archive))
    assert datasets.load_phrasebank().to_dict("list") == {
        "text": ["Caf\xe9 \x85 sales rose .", "Write to a@b ."],
        "label": ["positive", "neutral"],
    }


@pytest.mark.parametrize("name", ["fashion_mnist", "kmnist"])
def test_the_idx_data_sets(publish, monkeypatch, name):
    table, arrays = getattr(datasets, name.upper()), (PIXELS[:, 0], np.uint8([9, 0, 3]))
    files = [
        publish(f, gzip.compress(as_idx(a))) for f, a in zip(table["test"], arrays, strict=True)
    ]
    monkeypatch.setitem(table, "test", datasets.IdxFiles(*files))
    found = getattr(datasets, f"load_{name}")("test")
    assert_array_equal(found.images, PIXELS[:, :1])
    assert found.labels.tolist() == [9, 0, 3]


def test_kmnist_from_numpy_files(folder):
    (folder / "kmnist").mkdir()
    np.savez(folder / "kmnist/kmnist-test-imgs.npz", PIXELS[:, 0])
    np.savez(labels := folder / "kmnist/kmnist-test-labels.npz", [1, 2, 3])
    assert_array_equal(datasets.load_kmnist("test").images, PIXELS[:, :1])
    np.savez(labels, [1, 2])
    with pytest.raises(ValueError, match="N labels"):
        datasets.load_kmnist("test")
    np.savez(labels, np.array([1, 2, None]))
    with pytest.raises(ValueError, match="pickle"):
        read_npz(labels)


BINARY = {
    name: bytes([label]) + PIXELS[label].tobytes()
    for label, name in ((1, "data_batch_2.bin"), (2, "test_batch.bin"), (0, "data_batch_1.bin"))
}


@pytest.fixture
def binary_sums(monkeypatch):
    sums = {name: hashlib.sha1(BINARY[name]).hexdigest() for name in sorted(BINARY)}
    test = {"test_batch.bin": sums.pop("test_batch.bin")}
    monkeypatch.setattr(datasets, "CIFAR10_BATCHES", {"train": sums, "test": test})


def test_cifar10_is_downloaded_in_its_binary_version(publish, monkeypatch, binary_sums):
    archive = as_tar({f"cifar-10-batches-bin/{name}": data for name, data in BINARY.items()})
    monkeypatch.setattr(datasets, "CIFAR10_BINARY", publish(datasets.CIFAR10_BINARY, archive))
    assert_array_equal(datasets.load_cifar10("train").images, PIXELS[:2])
    assert datasets.load_cifar10("test").labels.tolist() == [2]


def test_cifar10_has_the_checksum_that_is_listed_for_its_address():
    """PyDTNN lists this pair. MXNet lists another sum, for its own archive of the same name."""
    assert (datasets.CIFAR10_BINARY.url, datasets.CIFAR10_BINARY.checksum) == (
        "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        "sha1:e8aa088b9774a44ad217101d2e2569f823d2d491",
    )


def test_unpacked_cifar10_is_preferred_to_the_python_version_and_is_checked(folder, binary_sums):
    (folder / datasets.CIFAR10.name).write_bytes(b"never opened")
    (batches := folder / "cifar-10-batches-bin").mkdir()
    for name, data in BINARY.items():
        (batches / name).write_bytes(data)
    found = datasets.load_cifar10("train")
    assert_array_equal(found.images, PIXELS[:2])
    assert (found.labels.tolist(), found.source) == ([0, 1], "CIFAR-10 train, official")

    (batches / "data_batch_2.bin").write_bytes(BINARY["data_batch_1.bin"])
    with pytest.raises(ValueError, match=r"data_batch_2\.bin.*official checksum"):
        datasets.load_cifar10("train")
    (batches / "test_batch.bin").unlink()
    with pytest.raises(ValueError, match=r"test_batch\.bin: No such file"):
        datasets.load_cifar10("test")


def test_the_python_version_of_cifar10(publish, monkeypatch, folder):
    batches = {
        f"cifar-10-batches-py/{name}": pickle.dumps(
            {"data": PIXELS[i].reshape(1, -1), "labels": [i]}
        )
        for i, name in ((1, "data_batch_2"), (2, "test_batch"), (0, "data_batch_1"))
    }
    (folder / datasets.CIFAR10.name).write_bytes(archive := as_tar(batches))
    monkeypatch.setattr(datasets, "CIFAR10", publish(datasets.CIFAR10, archive))
    assert_array_equal(datasets.load_cifar10("train").images, PIXELS[:2])
    assert datasets.load_cifar10("test").labels.tolist() == [2]


def test_caltech101_with_every_kind_of_image(publish, monkeypatch):
    grey = Image.new("L", (30, 20), 200)
    kinds = [grey, *map(grey.convert, ("RGBA", "P")), Image.new("I;16", (9, 9), 200 * 257)]
    files = {f"101/ant/{i}.PNG": as_png(image) for i, image in enumerate(kinds)}
    files |= {"101/BACKGROUND_Google/0.png": as_png(grey), "101/ant/._0.png": b"", "101/a.txt": b""}
    archive = as_zip({"caltech-101/101_ObjectCategories.tar.gz": as_tar(files)})
    monkeypatch.setattr(datasets, "CALTECH101", publish(datasets.CALTECH101, archive))
    found = datasets.load_caltech101(size=8)
    assert found.classes == ("ant",)
    assert_array_equal(found.images, np.full((4, 3, 8, 8), 200))


def test_exif_rotation_is_applied():
    (exif := Image.Exif())[0x0112] = 3  # upside down
    archive = as_tar({"a/0.png": as_png(Image.fromarray(PIXELS[0, 0]), exif=exif)})
    found = read_class_archive(io.BytesIO(archive), 32, "test")
    assert_array_equal(found.images[0, 0], PIXELS[0, 0, ::-1, ::-1])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"<html>", "cannot read test"),
        (as_tar({"notes.txt": b""}), "no CLASS/IMAGE"),
        (as_tar({"a/0.jpg": b"<html>"}), "a/0.jpg: it is damaged, or is in no format"),
    ],
    ids=["not an archive", "no images", "not an image"],
)
def test_a_bad_archive_is_explained(data, message):
    with pytest.raises(ValueError, match=message):
        read_class_archive(io.BytesIO(data), 8, "test")


@pytest.mark.parametrize("length", [0, 3, 6, 100])
def test_a_cut_idx_file_is_explained(tmp_path, length):
    for name, data in {"x": as_idx(PIXELS), "x.gz": gzip.compress(as_idx(PIXELS))}.items():
        (tmp_path / name).write_bytes(data[:length])
        with pytest.raises(ValueError, match="cannot read"):
            read_idx(tmp_path / name)
