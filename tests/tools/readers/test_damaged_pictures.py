"""Images come back as they were saved, and damage never yields fewer of them in silence."""

import gzip
import io
import shutil
import struct
import tarfile
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from advgeom.data import formats
from advgeom.tools.readers.pictures import Pictures

PIXELS = np.random.default_rng(0).integers(256, size=(5, 6, 7, 3), dtype=np.uint8)
ORIENTATION = 0x0112
ASCII, SHORT = 2, 3  # EXIF's numbers for two types


def as_archive(kind):
    def write(path, pixels):
        folder = path.with_name("files")
        shutil.rmtree(folder, ignore_errors=True)
        for i, image in enumerate(pixels):
            (folder / f"class {i}").mkdir(parents=True)
            Image.fromarray(image).save(folder / f"class {i}" / "a.png")
        shutil.move(shutil.make_archive(folder, kind, folder), path)

    return write


def idx(pixels):
    return (
        bytes([0, 0, 8, pixels.ndim]) + np.array(pixels.shape, ">u4").tobytes() + pixels.tobytes()
    )


WRITERS = {
    "a.zip": as_archive("zip"),
    "a.tar": as_archive("tar"),
    "a.tar.gz": as_archive("gztar"),
    "a.tar.xz": as_archive("xztar"),
    "a.tar.bz2": as_archive("bztar"),
    "a.npy": np.save,
    "a.npz": np.savez,
    "compressed.npz": np.savez_compressed,
    "a.idx": lambda path, pixels: path.write_bytes(idx(pixels)),
    "a.idx.gz": lambda path, pixels: path.write_bytes(gzip.compress(idx(pixels), mtime=0)),
}
WITHOUT_CHECKSUM = ("a.npy", "a.idx")  # a changed pixel cannot be noticed in these


@pytest.fixture(scope="module", params=WRITERS)
def saved(request, tmp_path_factory):
    """A file's path, and its bytes when it is whole."""
    path = tmp_path_factory.mktemp("images") / request.param
    WRITERS[path.name](path, PIXELS)
    return path, path.read_bytes()


def read(path):
    return [np.asarray(picture.image) for picture in Pictures(path)]


def read_or_refuse(path, data):
    """The images of a file with these bytes, or None if it is refused by name."""
    path.write_bytes(data)
    try:
        return read(path)
    except ValueError as error:
        assert path.name in str(error)
        return None


@settings(max_examples=8)
@given(
    count=st.integers(1, 4), height=st.integers(5, 9), width=st.integers(5, 9), grey=st.booleans()
)
def test_what_is_saved_comes_back(saved, count, height, width, grey):
    path, _ = saved
    shape = (count, height, width) if grey else (count, height, width, 3)
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    WRITERS[path.name](path, pixels)
    assert np.array_equal(read(path), pixels)


@given(data=st.data())
def test_a_file_that_is_cut_short_is_whole_or_refused(saved, data):
    path, whole = saved
    images = read_or_refuse(path, whole[: data.draw(st.integers(0, len(whole) - 1))])
    assert images is None or np.array_equal(images, PIXELS)


@given(data=st.data(), damage=st.binary(min_size=1, max_size=8) | st.just(bytes(512)))
def test_a_damaged_file_is_whole_or_refused(saved, data, damage):
    path, whole = saved
    start = data.draw(st.integers(0, len(whole) - 1))
    damaged = whole[:start] + damage + whole[start + len(damage) :]
    images = read_or_refuse(path, damaged[: len(whole)])
    if images is not None:
        assert np.shape(images) == PIXELS.shape
        assert path.name in WITHOUT_CHECKSUM or np.array_equal(images, PIXELS)


def test_a_tar_is_refused_at_every_header_that_is_missing_or_damaged(tmp_path):
    path = tmp_path / "a.tar"
    WRITERS[path.name](path, PIXELS)
    whole = path.read_bytes()
    with tarfile.open(path) as archive:
        offsets = [entry.offset for entry in archive]
    for offset in offsets:
        assert read_or_refuse(path, whole[:offset]) is None
        for block in (bytes(512), b"x" * 512):
            assert read_or_refuse(path, whole[:offset] + block + whole[offset + 512 :]) is None


def test_no_damaged_byte_of_a_zips_directory_hides_an_image(tmp_path):
    path = tmp_path / "a.zip"
    WRITERS[path.name](path, PIXELS[:2])
    whole = path.read_bytes()
    for i in range(whole.index(formats.ZIP_ENTRY), len(whole)):
        images = read_or_refuse(path, whole[:i] + bytes([whole[i] ^ 64]) + whole[i + 1 :])
        assert images is None or np.array_equal(images, PIXELS[:2])


def test_a_cut_zip_is_not_taken_for_one_inside_it(tmp_path):
    inner = tmp_path / "inner.zip"
    WRITERS["a.zip"](inner, PIXELS)
    with zipfile.ZipFile(outer := io.BytesIO(), "w") as archive:
        archive.write(inner, inner.name)
    whole = outer.getvalue()
    assert read_or_refuse(tmp_path / "a.zip", whole[: whole.rindex(formats.ZIP_ENTRY)]) is None


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "webp", "gif", "ppm"])
def test_an_image_that_is_cut_short_is_whole_or_refused(suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(PIXELS[0]).save(path)
    whole = path.read_bytes()
    expected = read(path)
    for length in range(len(whole) - 1, 0, -7):
        images = read_or_refuse(path, whole[:length])
        assert images is None or np.array_equal(images, expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"(5, 6", b"(2, 6", "more than its header's shape"),
        (b"(5, 6", b"(9, 6", "a.npy"),
        (b"3), }", b"3,  }", "a.npy"),
        (b"'descr'", b"'desc' ", "a.npy"),
    ],
)
def test_a_damaged_npy_header(old, new, message, tmp_path):
    np.save(path := tmp_path / "a.npy", PIXELS)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(ValueError, match=message):
        read(path)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.idx"])
def test_the_limit_holds_for_every_kind_of_array(name, tmp_path, monkeypatch):
    WRITERS[name](tmp_path / name, PIXELS)
    monkeypatch.setattr(formats, "MOST_BYTES", PIXELS.size - 1)
    with pytest.raises(ValueError, match="the limit is"):
        read(tmp_path / name)


def save_with_exif(path, *tags):
    """Each tag is its number, its type, its length and four bytes of value."""
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)
    Image.fromarray(PIXELS[0]).save(path, exif=exif)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mistyped_tag_does_not_stop_a_photograph_being_turned(orientation, tmp_path):
    turn = (ORIENTATION, SHORT, 1, struct.pack("<I", orientation))
    resolution_as_text = (0x011A, ASCII, 3, b"72")
    save_with_exif(tmp_path / "clean.jpg", turn)
    save_with_exif(tmp_path / "mistyped.jpg", turn, resolution_as_text)
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "clean.jpg"))
    assert np.array_equal(read(tmp_path / "mistyped.jpg"), [expected])


def test_an_orientation_that_is_no_number_is_refused(tmp_path):
    save_with_exif(tmp_path / "a.jpg", (ORIENTATION, ASCII, 2, b"6"))
    with pytest.raises(ValueError, match=r"a\.jpg.*orientation"):
        read(tmp_path / "a.jpg")
