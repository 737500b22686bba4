import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from advgeom.tools.readers.labels import LabelTable
from advgeom.tools.readers.pictures import Pictures

LABELS = {"a.png": "cat", "b.1.png": "dog", "é.jpg": "cat"}


@pytest.fixture
def flat(tmp_path):
    (tmp_path / "images").mkdir()
    for name in LABELS:
        Image.new("L", (4, 3)).save(tmp_path / "images" / name)
    return tmp_path / "images"


def table(folder, text, name="labels.csv"):
    (folder / name).write_text(text, "utf-8")
    return folder / name


def labels(pictures):
    return {Path(picture.name).name: picture.label for picture in pictures}


@pytest.mark.parametrize("kind", [None, "zip", "gztar"])
@pytest.mark.parametrize(
    "text",
    [
        "filename,label\né.jpg,cat\nb.1.png,dog\na.png,cat\n",
        "id;Class\na;cat\nb.1;dog\ne\N{COMBINING ACUTE ACCENT};cat\n",
        "id,file_name,label\n1,images/A.PNG,cat\n2,./b.1.png,dog\n3,C:\\set\\images\\é.jpg,cat\n",
        "image,label\na.png,cat\nb.1.png,dog\né.jpg,cat\na.png,cat\n",
    ],
)
def test_a_table_names_its_images_in_any_usual_way(flat, text, kind):
    images = Path(shutil.make_archive(flat, kind, flat.parent, flat.name)) if kind else flat
    assert labels(Pictures(images, table(flat.parent, text))) == LABELS


@pytest.mark.parametrize("method", ["csv", "json", "excel"])
def test_tables_that_pandas_writes(flat, method):
    path = flat.with_name("labels." + method.replace("excel", "xlsx"))
    getattr(pd.DataFrame(LABELS.items(), columns=["file", "label"]), f"to_{method}")(path)
    assert labels(Pictures(flat, path)) == LABELS


def test_columns_by_position(flat):
    path = table(flat.parent, "cat,a.png\ndog,b.1.png\ncat,é.jpg\n")
    assert labels(Pictures(flat, path, column="2", label_column="1")) == LABELS


def test_a_flat_folders_only_table_is_used_and_described(flat):
    table(flat, "file,label,size\na.png,cat,1\nb.1.png,dog,2\né.jpg,cat,3\ngone.png,dog,4\n")
    table(flat, "notes", "README.txt")
    table(flat, "x", ".DS_Store")
    pictures = Pictures(flat)
    assert labels(pictures) == LABELS
    assert pictures.skipped == ["README.txt"]
    assert pictures.description == [
        f"read {flat}: 3 images of 4 × 3, 3 grey; 2 different labels from {flat / 'labels.csv'}",
        "read labels.csv (utf-8, commas): 4 rows; file names from column 'file'; "
        "labels from column 'label'; columns ignored: 'size'",
        "rows that name none of the images: 1, from line 5",
        "hidden files skipped: 1",
    ]
    table(flat, "file,label\n", "other.csv")
    assert set(labels(Pictures(flat)).values()) == {""}


def test_class_folders_are_not_overruled_by_a_table_beside_them(flat):
    table(flat.parent, "file,label\na.png,dog\n")
    assert set(labels(Pictures(flat.parent)).values()) == {"images"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na.png,cat\n", "no row for b.1.png"),
        ("file,label\na.jpg,cat\n", "no row for a.png"),
        ("file,label\na.png,\n", "line 2 has no label"),
        ("file,label\ntrain/a.png,cat\ntest/a.png,dog\n", "lines 2 and 3 give a.png different"),
        ("file,breed\na.png,cat\n", "--label-column"),
        ("a.png,cat\nb.1.png,dog\n", "--column"),
    ],
)
def test_a_table_that_leaves_a_doubt_is_refused(flat, text, message):
    with pytest.raises(ValueError, match=message):
        labels(Pictures(flat, table(flat.parent, text)))


def test_one_row_does_not_label_two_images(flat):
    shutil.copytree(flat, flat.with_name("more"))
    path = table(flat.parent, "file,label\na.png,cat\nb.1.png,dog\né.jpg,cat\n")
    with pytest.raises(ValueError, match=r"either images/a\.png or more/a\.png"):
        labels(Pictures(flat.parent, path))


def test_options_that_would_be_ignored_are_refused(flat):
    with pytest.raises(ValueError, match="there is none"):
        Pictures(flat, column="file")
    np.save(array := flat / "a.npy", np.zeros((1, 9, 9), np.uint8))
    with pytest.raises(ValueError, match="is a table"):
        labels(Pictures(array, table(flat, "label\ncat\n")))


def test_a_table_without_rows_is_refused_at_once(tmp_path):
    (tmp_path / "labels.csv").write_text("filename,label\n")
    with pytest.raises(ValueError, match="has no rows"):
        LabelTable(tmp_path / "labels.csv", None, None, None)
