import gzip
import io
import shutil
import struct
import tarfile
import zlib

import numpy as np
import pytest
from PIL import Image

from advgeom.data import formats
from advgeom.data.images import fitted
from advgeom.tools.readers.pictures import Pictures, Unreadable

PIXELS = np.random.default_rng(0).integers(256, size=(6, 10, 12, 3), dtype=np.uint8)
LABELS = ["0", "0", "0", "1", "1", "1"]


def read(path, **options):
    pictures = list(Pictures(path, **options))
    return [p.label for p in pictures], np.stack([np.asarray(p.image) for p in pictures])


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


@pytest.fixture
def folder(tmp_path):
    for i, (pixels, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
        (path := tmp_path / "set" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path / f"{i}.{'PNG' if i % 2 else 'bmp'}")
    return tmp_path / "set"


@pytest.mark.parametrize("kind", [None, "zip", "tar", "gztar", "xztar", "bztar"])
def test_folders_and_archives_agree_and_stray_files_are_reported(folder, kind):
    (folder / "0" / "Thumbs.db").write_text("x")
    (folder / "0" / "._0.png").write_text("a resource fork")
    (folder / "__MACOSX").mkdir()
    (folder / "__MACOSX" / "1.png").write_text("another")
    if kind:
        folder = type(folder)(shutil.make_archive(folder.parent / "a", kind, folder))
    labels, pixels = read(folder)
    assert labels == LABELS and np.array_equal(pixels, PIXELS)
    list(pictures := Pictures(folder))
    assert pictures.skipped == ["0/Thumbs.db"]


def test_linked_folders_are_entered_and_loops_are_not(folder):
    (folder / "1").rename(folder.parent / "elsewhere")
    (folder / "1").symlink_to(folder.parent / "elsewhere")
    (folder / "0" / "loop").symlink_to(folder)
    assert read(folder)[0] == LABELS


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": PIXELS, "labels": np.array(LABELS)},
        {"arr_0": np.array(LABELS, int), "arr_1": PIXELS.transpose(0, 3, 1, 2)},
        {"x": PIXELS / 255, "y": np.array(LABELS, "S")[:, None], "ids": np.arange(6)},
        {"x": PIXELS, "y": np.eye(2)[np.array(LABELS, int)]},
        {"x": PIXELS.astype(int), "y": np.array(LABELS, int), "names": np.array(["a", "b"])},
        {"x": np.pad(PIXELS, [(0, 0)] * 3 + [(0, 1)]), "y": np.array(LABELS)},
    ],
)
def test_npz_files_in_each_layout(arrays, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    labels, pixels = read(tmp_path / "a.npz")
    assert labels == LABELS and np.array_equal(pixels, PIXELS)


def test_the_arrays_that_were_used_and_ignored_are_named(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=PIXELS, y=np.array(LABELS), ids=np.arange(6))
    list(pictures := Pictures(path))
    assert pictures.description == [
        f"read {path} (array 'x' of uint8, (6, 10, 12, 3), with labels from 'y', ignoring 'ids'): "
        "6 images of 12 × 10, 0 grey; 2 different labels"
    ]


def test_one_colour_image_is_not_many_grey_ones(tmp_path):
    np.save(tmp_path / "x.npy", PIXELS[0])
    assert np.array_equal(read(tmp_path / "x.npy")[1], PIXELS[:1])


def test_labels_that_are_not_wanted_do_no_harm(tmp_path):
    np.savez(tmp_path / "a.npz", x=PIXELS, one_hot=np.eye(6), ids=np.arange(6))
    np.save(tmp_path / "y.npy", np.array(LABELS))
    assert read(tmp_path / "a.npz", labelled=False)[0] == [""] * 6
    assert read(tmp_path / "a.npz", labels=tmp_path / "y.npy")[0] == LABELS


def test_a_dangling_link_matters_only_if_it_is_an_image(folder):
    for name in (".#lock", "notes.txt"):
        (folder / name).symlink_to("nowhere")
    assert read(folder)[0] == LABELS
    (folder / "gone.png").symlink_to("nowhere")
    with pytest.raises(ValueError, match=r"gone\.png in .*No such file"):
        read(folder)


def test_npy_files(tmp_path):
    np.save(tmp_path / "x.npy", PIXELS)
    np.save(tmp_path / "y.npy", np.array(LABELS, int))
    labels, pixels = read(tmp_path / "x.npy", labels=tmp_path / "y.npy")
    assert labels == LABELS and np.array_equal(pixels, PIXELS)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("print.jpg", "CMYK", {}),
        ("web.jfif", "RGB", {"format": "JPEG", "progressive": True}),
        ("really a png.jpeg", "RGB", {"format": "PNG"}),
        ("phone.JPG", "RGB", {"format": "MPO", "save_all": True}),
        ("é 写真.webp", "RGB", {}),
    ],
)
def test_photographs_as_cameras_and_browsers_save_them(name, mode, options, tmp_path):
    image = Image.new("RGB", (16, 16), (200, 100, 50)).convert(mode)
    image.save(tmp_path / name, append_images=[image] * ("save_all" in options), **options)
    assert abs(read(tmp_path)[1] - np.array([200, 100, 50])).max() <= 3


def test_idx_files(tmp_path):
    (tmp_path / "images.GZ").write_bytes(gzip.compress(idx(PIXELS[..., 0])))
    (tmp_path / "labels").write_bytes(idx(np.array(LABELS, np.uint8)))
    labels, pixels = read(tmp_path / "images.GZ", labels=tmp_path / "labels")
    assert labels == LABELS and np.array_equal(pixels, PIXELS[..., 0])


@pytest.mark.parametrize("mode", ["RGBA", "P", "L", "LA", "1", "I;16", "rotated"])
def test_every_kind_of_png_gives_the_pixels_that_a_viewer_shows(mode, tmp_path, recwarn):
    expected = np.where(PIXELS[0, ..., 0] > 127, 255, 0).astype(np.uint8)
    image, options = Image.fromarray(expected), {}
    if mode == "rotated":
        image, options["exif"] = image.rotate(90, expand=True), Image.Exif()
        options["exif"][0x0112] = 6
    elif mode == "I;16":
        image = Image.fromarray(expected.astype(np.uint16) * 257)
    else:
        image = image.convert(mode)
        options = {"transparency": bytes([128] * 256)} if mode == "P" else {}
    image.save(tmp_path / "a.png", **options)
    (picture,) = Pictures(tmp_path / "a.png")
    assert np.array_equal(fitted(picture.image, (3, 10, 12)), [expected] * 3)
    assert not recwarn.list


@pytest.mark.parametrize("kind", [None, "zip", "gztar"])
def test_an_image_is_known_by_its_contents_whatever_its_name(kind, tmp_path):
    names = {f"a.{suffix}": None for suffix in ("tif", "TIFF", "gif", "ppm", "tga", "jp2", "pcx")}
    names |= {"no suffix": "PNG", "a.jpg_large": "TIFF", "a.png.1": "PNG"}
    (path := tmp_path / "set").mkdir()
    for name, form in names.items():
        Image.fromarray(PIXELS[0]).save(path / name, form)
    others = {"a.txt": b"BMW, P1", "b.h5": b"\x89HDF\r\n\x1a\n" + bytes(99), "c": b"P1 is best"}
    for name, data in others.items():
        (path / name).write_bytes(data)
    assert np.array_equal(read(path / "no suffix")[1], PIXELS[:1])
    if kind:
        path = type(path)(shutil.make_archive(path, kind, path))
    pictures = Pictures(path)
    found = {picture.name: picture.image for picture in pictures}
    assert found.keys() == names.keys() and sorted(pictures.skipped) == sorted(others)
    assert all(np.array_equal(image, PIXELS[0]) for image in found.values())


@pytest.mark.parametrize("suffix", ["tiff", "avif"])
def test_other_formats_are_turned_upright_once(suffix, tmp_path):
    if f".{suffix}" not in Image.registered_extensions():
        pytest.skip("this Pillow is too old")
    expected = np.zeros((16, 32, 3), np.uint8)
    expected[:8, :8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(expected)).save(tmp_path / f"a.{suffix}", exif=exif)
    assert np.array_equal(read(tmp_path)[1][0] > 127, expected > 127)


@pytest.mark.parametrize("name", ["phone.HEIC", "scan.dcm", "drawing.eps"])
def test_an_image_that_pillow_cannot_decode_is_not_skipped(folder, name):
    (folder / name).write_bytes(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n")
    with pytest.raises(ValueError, match=f"{name} in .*save it as PNG"):
        read(folder)


def save_deep(path, values):
    """Pillow cannot write 16-bit colour, so that PNG is put together by hand."""
    if values.ndim == 2:
        Image.fromarray(values.astype(">u2" if "big" in path.name else "<u2")).save(path)
        return
    height, width, _ = values.shape
    chunks = [
        b"IHDR" + struct.pack(">2I5B", width, height, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)),
        b"IEND",
    ]
    framed = [
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    ]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize("name", ["grey.png", "colour.png", "little.tif", "big.tif"])
def test_a_deep_image_is_read_only_if_it_shows_what_white_is(name, tmp_path):
    expected = PIXELS[0] if "colour" in name else PIXELS[0, ..., 0]
    save_deep(tmp_path / name, expected * 257.0)
    assert np.array_equal(read(tmp_path)[1], [expected])
    for bits in (8, 10, 12, 14):
        save_deep(tmp_path / name, expected / 255 * (2**bits - 1))
        with pytest.raises(ValueError, match=f"{name} .*scale white to 65,535"):
            read(tmp_path)


def test_floats_and_a_declared_white_are_scaled_and_not_clipped(tmp_path):
    grey = PIXELS[0, ..., 0]
    twelve_bits = np.rint(grey / 255 * 4095).astype(">u2")
    (tmp_path / "a.pgm").write_bytes(b"P5 12 10 4095\n" + twelve_bits.tobytes())
    Image.fromarray(np.float32(grey / 255)).save(tmp_path / "b.tif")
    assert np.array_equal(read(tmp_path)[1], [grey, grey])
    for values, message in ((np.float32(grey), "must lie in"), (np.int32(grey) - 9, "outside 0")):
        Image.fromarray(values).save(tmp_path / "b.tif")
        with pytest.raises(ValueError, match=message):
            read(tmp_path)


def test_an_archive_writes_nothing(tmp_path):
    Image.fromarray(PIXELS[0]).save(data := io.BytesIO(), "png")
    (tmp_path / "in").mkdir()
    with tarfile.open(path := tmp_path / "in" / "a.tar", "w") as archive:
        member = tarfile.TarInfo("../cat/0.png")
        member.size = data.tell()
        archive.addfile(member, io.BytesIO(data.getvalue()))
    assert read(path)[0] == ["cat"]
    assert set(tmp_path.rglob("*")) == {path, path.parent}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": PIXELS, "b": PIXELS}, r"one array of .* but holds a \(6, 10, 12, 3\), b"),
        ({"x": PIXELS.reshape(6, -1)}, "one array of"),
        ({"x": PIXELS, "a": np.arange(6), "b": np.arange(6)}, "has a and b"),
        ({"x": PIXELS, "y": np.ones((6, 6))}, r"one-hot rows, but has shape \(6, 6\)"),
        ({"x": PIXELS.astype(float)}, "0-255 scale"),
        ({"x": np.zeros((2, 9, 9, 9))}, "four channels"),
        ({"x": np.array([{}], object)}, "allow_pickle"),
    ],
)
def test_a_bad_npz_file_is_explained(arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "a.npz")


@pytest.mark.parametrize("cut", [0, 20, 100])
def test_a_damaged_image_is_named(folder, cut):
    (path := folder / "1" / "3.PNG").write_bytes(path.read_bytes()[:cut])
    with pytest.raises(ValueError, match=r"cannot read 1/3\.PNG in .*set: \w"):
        read(folder)


@pytest.mark.parametrize("kind", [None, "zip", "gztar"])
def test_entries_go_on_past_a_damaged_image(folder, kind):
    (folder / "0" / "1.PNG").write_text("text")
    if kind:
        folder = type(folder)(shutil.make_archive(folder.parent / "a", kind, folder))
    pictures = Pictures(folder, labelled=False)
    first, damaged, *rest = pictures.entries()
    assert isinstance(damaged, Unreadable) and damaged.name == "0/1.PNG"
    assert "is damaged" in damaged.cause
    assert np.array_equal([each.image for each in (first, *rest)], np.delete(PIXELS, 1, axis=0))
    assert pictures.description == [f"read {folder}: 5 images of 12 × 10, 0 grey; 1 unreadable"]


def test_entries_do_not_go_on_past_the_end_of_a_cut_archive(folder):
    archive = type(folder)(shutil.make_archive(folder.parent / "a", "gztar", folder))
    archive.write_bytes(archive.read_bytes()[:1500])
    with pytest.raises(ValueError, match=r"cannot read .*a\.tar\.gz"):
        list(Pictures(archive).entries())


def test_one_folder_or_a_bare_array_has_no_labels(folder, tmp_path):
    np.save(tmp_path / "x.npy", PIXELS)
    archive = type(folder)(shutil.make_archive(tmp_path / "a", "zip", folder, "0"))
    for path in (folder, folder / "0", archive, tmp_path / "x.npy"):
        list(pictures := Pictures(path))
        assert pictures.has_labels == (path == folder)
        assert pictures.description[0].endswith("; no labels") == (path != folder)


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "a.npz", "a.npy", "a.7z", "a.gz"])
def test_a_file_that_is_not_what_its_name_says(name, tmp_path):
    (tmp_path / name).write_text("text")
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        read(tmp_path / name)


def test_nothing_to_read(tmp_path):
    with pytest.raises(ValueError, match="holds no image"):
        read(tmp_path)
    with pytest.raises(ValueError, match="No such file"):
        read(tmp_path / "absent")


def test_sizes_are_checked_before_reading(folder, tmp_path, monkeypatch):
    (tmp_path / "huge").write_bytes(b"\0\0\x08\3" + np.full(3, 60_000, ">u4").tobytes())
    with pytest.raises(ValueError, match="the limit is 4"):
        read(tmp_path / "huge")
    monkeypatch.setattr(formats, "MOST_PIXELS", 100)
    with pytest.raises(ValueError, match="more than 100 pixels"):
        read(folder)
