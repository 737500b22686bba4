"""What csv, pandas and openpyxl write comes back the same, and damage is never silent."""

import csv
import io
from functools import cache
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from advgeom.tools.readers.texts import entries_of, text_table

# The characters and words that mean something to a reader.
PIECES = [*"ab1 ,;\t|\"'\n@=#é€", "text", "Comment", "label", "NA", "😀", "Sales rose."]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).map(str.strip)
ROWS = st.lists(st.tuples(TEXTS, st.sampled_from(["up", "down", "0"])), min_size=1, max_size=5)
HEADER = ("text", "label")


def read_texts(path, **options):
    return entries_of(text_table(path, **options))


def with_csv(**options):
    def write(path, rows):
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, **options).writerows([HEADER, *rows])

    return write


def with_pandas(method, **options):
    return lambda path, rows: getattr(pd.DataFrame(rows, columns=HEADER), method)(path, **options)


def with_openpyxl(path, rows):
    book = openpyxl.Workbook()
    for row in [HEADER, *rows]:
        book.active.append(row)
    book.save(path)


WRITERS = {
    "commas.csv": with_csv(),
    "semicolons.csv": with_csv(delimiter=";"),
    "tabs.tsv": with_csv(delimiter="\t"),
    "quoted.csv": with_csv(quoting=csv.QUOTE_ALL),
    "index.csv": with_pandas("to_csv"),
    "utf-16.txt": with_pandas("to_csv", sep="\t", encoding="utf-16"),
    "lines.jsonl": with_pandas("to_json", orient="records", lines=True),
    "openpyxl.xlsx": with_openpyxl,
    "pandas.xlsx": with_pandas("to_excel"),
} | {
    f"{orient}.json": with_pandas("to_json", orient=orient, force_ascii=False)
    for orient in ("columns", "index", "records", "split", "table")
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


def may_be_refused(name, rows):
    """Only a formula, or a text whose lines could each be a row, has two readings."""
    if name.endswith(".xlsx"):
        return any(text.startswith("=") for text, _ in rows)
    return "json" not in name and any("\n" in text for text, _ in rows)


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=15)
@given(rows=ROWS)
def test_what_a_library_writes_comes_back_the_same_or_is_refused(folder, name, rows):
    WRITERS[name](folder / name, rows)
    try:
        found = [(entry.text, entry.label) for entry in read_texts(folder / name)]
    except ValueError as error:
        assert may_be_refused(name, rows)
        assert "formula" in str(error) or "each look like a row" in str(error)
    else:
        assert found == rows


@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "values"])
def test_a_position_counts_columns_in_each_json_layout(folder, orient):
    rows = [("up", "Sales rose."), ("down", "Costs rose."), ("up", "Costs fell.")]
    pd.DataFrame(rows, columns=["tone", "body"]).to_json(folder / "a.json", orient=orient)
    entries = read_texts(folder / "a.json", column=2, label_column=1)
    assert [(entry.label, entry.text) for entry in entries] == rows


@given(texts=st.lists(TEXTS, min_size=1, max_size=5), index=st.booleans())
def test_one_column_comes_back_the_same(folder, texts, index):
    pd.DataFrame({"text": texts}).to_csv(folder / "one.csv", index=index)
    try:
        found = [entry.text for entry in read_texts(folder / "one.csv")]
    except ValueError as error:
        assert "each look like a row" in str(error)
    else:
        assert found == texts


SAMPLE = [(f"Sales rose {i}, as expected.", ["up", "down"][i % 2]) for i in range(6)]


@cache  # a workbook holds the time, so its size may change from one writing to the next
def written(folder, name):
    WRITERS[name](folder / name, SAMPLE)
    return (folder / name).read_bytes()


def outcome(path: Path, content: bytes):
    """The rows and the description of a file, or None if it is refused."""
    path.write_bytes(content)
    try:
        table = text_table(path)
        return [entry[1:] for entry in entries_of(table)], " ".join(table.description)
    except ValueError:
        return None


@pytest.mark.parametrize("name", [name for name in WRITERS if name.endswith((".json", ".xlsx"))])
@settings(max_examples=15)
@given(data=st.data())
def test_a_workbook_or_a_json_file_that_is_cut_short_is_refused(folder, name, data):
    whole = written(folder, name)
    assert outcome(folder / name, whole[: data.draw(st.integers(0, len(whole) - 1))]) is None


@pytest.mark.parametrize("name", ["commas.csv", "tabs.tsv", "quoted.csv", "lines.jsonl"])
def test_a_cut_inside_any_text_is_refused_or_reported(folder, name):
    """A cut between two rows, or in a last cell without quotation marks, leaves no trace."""
    whole = written(folder, name)
    start = whole.index(SAMPLE[3][0].encode())
    for end in range(start + 1, start + len(SAMPLE[3][0]) + 1):
        found = outcome(folder / name, whole[:end])
        assert found is None or "cut short" in found[1]


@settings(max_examples=60)
@given(data=st.data())
def test_a_damaged_workbook_is_refused_or_read_whole(folder, data):
    content = bytearray(written(folder, "openpyxl.xlsx"))
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    found = outcome(folder / "damaged.xlsx", bytes(content))
    assert found is None or found[0] == SAMPLE


@pytest.mark.parametrize("name", ["commas.csv", "tabs.tsv", "lines.jsonl", "columns.json"])
@given(data=st.data())
def test_a_block_of_zeros_is_refused(folder, name, data):
    """That is what a crash or a failed copy leaves."""
    content = io.BytesIO(written(folder, name))
    content.seek(data.draw(st.integers(0, len(content.getvalue()))))
    content.write(bytes(data.draw(st.integers(1, 64))))
    assert outcome(folder / name, content.getvalue()) is None
