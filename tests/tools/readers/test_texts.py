import bz2
import csv
import gzip
import io
import json
import lzma
import os
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from advgeom.tools.export import write_csv
from advgeom.tools.readers.texts import collapse, entries_of, read_paraphrases, text_table

SAMPLES = Path(__file__).parent / "samples"
ROWS = [
    ("Profit rose, at last; €5m.", "positive"),
    ('The "café" closed | a@b.fi', "negative"),
    ("NA", "neutral"),
]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]


def table(separator=",", header=("text", "label"), rows=ROWS):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([header, *rows])
    return text.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def repacked(content, change):
    """The same archive with each part changed, or left out if ``change`` gives None."""
    original = zipfile.ZipFile(io.BytesIO(content))
    with zipfile.ZipFile(changed := io.BytesIO(), "w") as archive:
        for name in original.namelist():
            part = change(name, original.read(name))
            if part is not None:
                archive.writestr(name, part)
    return changed.getvalue()


def read_texts(path, **options):
    return entries_of(text_table(path, **options))


def description(path, **options):
    found = text_table(path, **options)
    list(entries_of(found))
    return found.description


@pytest.fixture
def read(tmp_path):
    def read(name, content, reader=read_texts, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        found = reader(path, **options)
        return found if isinstance(found, dict) else [(e.text, e.label) for e in found]

    return read


FORMS = {
    "plain.csv": table(),
    "semicolons.CSV": "sep=;\r\n" + table(";"),
    "bars.csv": table("|"),
    "tabs.tsv": table("\t"),
    "unquoted.tsv": "text\tlabel\n" + "".join(f"{t}\t{label}\n" for t, label in ROWS),
    "excel-unicode.txt": table("\t").encode("utf-16"),
    "title.csv": "Sentence\n\nExported today,\n" + table(header=(" Sentence ", "SENTIMENT")),
    "blank-rows.csv": table().replace("\r\n", "\r\n,\r\n\r\n"),
    "old-mac.csv": table().replace("\r\n", "\r"),
    "index.csv": table(header=("", "label", "text"), rows=[(7, b, a) for a, b in ROWS]),
    "phrasebank.txt": "".join(f"{t}@{label}\r\n" for t, label in ROWS).encode("cp1252"),
    "details.csv": "Exported,2024\nSource,shop\n" + table(),
    "comments.csv": "# Exported: May, 2024\n# Comment\n" + table(),
    "joined.csv": table(rows=ROWS[:1]) + "\ufeff" + table(rows=ROWS[1:]),
    "same-unused-names.csv": table(header=("text", "label", "x", "X")),
    "full-width.csv": table(header=("ｔｅｘｔ", "label\xa0")),
    "csv-by-another-name.xlsx": table(),
    "fasttext.txt": "".join(f"__label__{label}\t{t}\n" for t, label in ROWS),
    "fasttext-comma.txt": "".join(f"__label__{label} , {t}\n" for t, label in ROWS),
    "fasttext-last.txt": "".join(f"{t} __label__{label}\n" for t, label in ROWS),
    "json-by-another-name.txt": "\n".join(map(json.dumps, RECORDS)),
    "rows.json": json.dumps([("text", "label"), *ROWS]),
    "one-table-of-texts.json": json.dumps({"authors": [{"name": "a"}], "data": RECORDS}),
    "records.json": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps({"Text": [t for t, _ in ROWS], "label": [x for _, x in ROWS]}),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
} | {
    f"{encoding}.csv": table().encode(encoding)
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_rows(read, name):
    assert read(name, FORMS[name]) == ROWS


def test_a_workbook_with_a_cover_sheet_and_a_title(read, tmp_path):
    rows = [["Q3 sample"], [], ["Text", "Label"], ROWS[0], [], *ROWS[1:], [2024, 1, "=1+1"]]
    assert read("book.xlsx", workbook(Cover=[["Notes"]], Data=rows)) == [*ROWS, ("2024", "1")]
    assert description(tmp_path / "book.xlsx")[:2] == [
        "read book.xlsx (xlsx, sheet 'Data'): 4 rows; texts from column 'Text'; "
        "labels from column 'Label'; columns ignored: 3",
        "sheets ignored: 'Cover'",
    ]


BOOK = workbook(First=[["text"], ["up"]], Second=[["text"], ["down"]])


def test_a_hidden_sheet_gives_way_to_a_visible_one(read):
    hidden = repacked(BOOK, lambda _, part: part.replace(b'state="visible"', b'state="hidden"', 1))
    assert read("a.xlsx", BOOK) == [("up", "")]
    assert read("a.xlsx", hidden) == [("down", "")]


TRANSITIONAL = b"schemas.openxmlformats.org/officeDocument/2006"
STRICT = b"purl.oclc.org/ooxml/officeDocument"
BAD_BOOKS = {
    "Strict": repacked(BOOK, lambda name, part: part.replace(TRANSITIONAL, STRICT)),
    "a sheet is missing": repacked(BOOK, lambda name, part: None if "sheet1" in name else part),
    "not a readable": repacked(BOOK, lambda name, part: part[:-99] if "sheet1" in name else part),
    "line 3 has a formula": workbook(Data=[["text"], ["up"], ["=) down"]]),
    "no column is headed 'text'": workbook(Data=ROWS),
    "has no texts": workbook(Data=[]),
}


@pytest.mark.parametrize("message", BAD_BOOKS)
def test_a_bad_workbook_is_named_with_its_fault(read, message):
    with pytest.raises(ValueError, match=f"a.xlsx.*{message}"):
        read("a.xlsx", BAD_BOOKS[message])


TEXTS = [
    "Sales rose sharply in May.",
    "The plant will close next year.",
    "Orders were flat, as expected.",
    "Margins narrowed again.",
]
LABELS = ["positive", "negative", "neutral", "negative"]
RUSSIAN = ["Прибыль выросла на пять процентов.", "Завод закроется в следующем году."]


@pytest.mark.parametrize(
    ("name", "options", "texts", "labels"),
    [
        ("pandas-index.csv", {}, TEXTS, []),
        (
            "one-word-row.csv",
            {},
            ["Sales rose.", "The plant will close.", "Comment", "Margins narrowed."],
            [],
        ),
        ("one-word-row.csv", {"column": "Comment"}, ["Margins narrowed."], []),
        ("no-header.csv", {"column": 2, "label_column": "1"}, TEXTS, LABELS),
        ("no-header-numbers.csv", {"column": "3"}, TEXTS, []),
        ("no-header-numbers.csv", {"column": 3, "label_column": 1}, TEXTS, list("3413")),
        ("label-column.csv", {"label_column": "shop_sentiment"}, TEXTS, LABELS),
        ("label-column.csv", {"column": 3, "label_column": 2}, TEXTS, LABELS),
        ("fasttext.txt", {}, TEXTS, LABELS),
        ("pandas-default.json", {}, TEXTS, LABELS),
        ("pandas-split.json", {}, TEXTS, LABELS),
        ("cyrillic-1251.csv", {"encoding": "cp1251"}, RUSSIAN, []),
        ("mac-roman.csv", {"encoding": "mac-roman"}, ["It’s a café – and a “good” one."], []),
        ("carriage-return.xlsx", {}, ["Sales rose.\nCosts fell."], []),
        ("semicolon-formula.csv", {}, ["good bank;=1+1;x"], []),
    ],
)
def test_a_sample_is_read(name, options, texts, labels):
    entries = list(read_texts(SAMPLES / name, **options))
    assert [entry.text for entry in entries] == texts
    assert [entry.label for entry in entries if entry.label] == labels


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("no-header.csv", {}, "by position.*--column 2"),
        ("no-header.csv", {"column": 3}, "there is no column 3"),
        ("no-header.csv", {"column": 0}, "there is no column 0"),
        ("no-header-numbers.csv", {"column": "-1"}, "there is no column -1"),
        ("no-header-numbers.csv", {"column": 3, "label_column": -1}, "there is no column -1"),
        ("no-header.csv", {"column": 2, "label_column": 2}, "gives the column of texts"),
        ("label-column.csv", {"label_column": "tone"}, "no column is headed 'tone'"),
        ("two-tables.json", {}, "'first' and 'second' are both tables"),
        ("stray-quotes.tsv", {}, "line 2 joins 3 lines"),
        ("cyrillic-1251.csv", {}, "--encoding"),
        ("mac-roman.csv", {}, "--encoding"),
        ("pairs.csv", {}, "pairs are not supported"),
        ("mac-roman.csv", {"encoding": "utf-8"}, "not utf-8 throughout"),
        ("mac-roman.csv", {"encoding": "runes"}, "no encoding is called 'runes'"),
    ],
)
def test_a_sample_is_refused(name, options, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        list(read_texts(SAMPLES / name, **options))


def test_the_description_names_the_encoding_the_columns_and_each_row_skipped(read, tmp_path):
    content = 'Café report\n\n,text,shop\n0,"two\nlines",x\n,text,shop\n1,cut'
    assert read("a.csv", content) == [("two\nlines", ""), ("cut", "")]
    assert description(tmp_path / "a.csv") == [
        "read a.csv (utf-8, commas): 2 rows; texts from column 'text'; no labels; "
        "columns ignored: 1, 'shop'",
        "rows skipped as a title (to keep them, give --column a position, such as 1): "
        "1, from line 1",
        "blank rows skipped: 1, from line 2",
        "rows of several lines, inside quotation marks: 1, from line 4",
        "repeated headers skipped: 1, from line 6",
        "rows that lack cells, as if cut short: 1, from line 7",
    ]


@pytest.mark.parametrize(
    ("name", "content", "options", "texts"),
    [
        ("a.csv", ",text\n0,review\n1,up\n", {}, ["review", "up"]),
        ("a.csv", ",text,source\n0,up,review\n1,down,tweet\n", {}, ["up", "down"]),
        ("a.csv", "id,comment\n1,Comment\n2,up\n", {}, ["Comment", "up"]),
        ("a.csv", "text\nNice, comment\nup\n", {}, ["Nice, comment", "up"]),
        ("a.csv", "up\ndown\ncomment\nflat\n", {}, ["up", "down", "comment", "flat"]),
        ("a.csv", "It rose.\nComment\nflat\n", {}, ["It rose.", "Comment", "flat"]),
        ("a.csv", "up\n\ncomment\n\nIt fell.\n", {"column": 1}, ["up", "comment", "It fell."]),
        ("a.csv", '"up\nComment\ndown"\nflat\n', {}, ["up\nComment\ndown", "flat"]),
        ("a.txt", "Review, please\nup\ndown\n", {}, ["Review, please", "up", "down"]),
        ("a.csv", "My export\ntext\nup\n", {}, ["up"]),
        ("a.csv", "Do not edit.\nMay\n\ntext\nup\n", {}, ["up"]),
        ("a.csv", "My export\nMay\ntext\nup\n", {}, ["up"]),
        ("a.csv", "Exported,2024\nid,text\n1,up\n", {}, ["up"]),
        ("a.csv", "Comment,by Ann\n\nid,text,tone\n1,up,x\n", {}, ["up"]),
        ("a.csv", "id,text,source,\n0,up,tweet,0\n1,down,text,1\n", {}, ["up", "down"]),
        ("a.csv", 'text,id\n"Hello,\nthanks",0\n', {}, ["Hello,\nthanks"]),
        ("a.txt", "My export\nid\ttext\n1\tup\n", {}, ["up"]),
        ("a.txt", "My export\ntext;label\nup;x\n", {}, ["up"]),
        ("a.csv", "Exported today.\ntext\nup\n", {}, ["up"]),
        ("a.csv", "It rose.\nIt fell.\ntext\nup\n", {}, ["It rose.", "It fell.", "text", "up"]),
        ("a.csv", "Reviews, May\nmessage,flag\nup,1\n", {}, ["up"]),
        ("a.csv", "review,It rose\nnews,It fell\n", {"column": 2}, ["It rose", "It fell"]),
        ("a.csv", "review,Shop name\nIt fell,Big Shoes\n", {}, ["It fell"]),
        ("a.csv", "body,label\nup,1\n", {"column": 1}, ["up"]),
        ("a.csv", "body,tone\nup,1\n", {"column": 1, "label_column": "tone"}, ["up"]),
        ("a.csv", "up,class\ndown,price\n", {"column": 1}, ["up", "down"]),
        ("a.csv", 'id,text,n\n0,"Hi,\nthanks, Ann",1\n', {}, ["Hi,\nthanks, Ann"]),
        ("a.csv", 'text,n\n"a,b\nc",1\n"up, at last",2\n', {}, ["a,b\nc", "up, at last"]),
        ("a.txt", "\tup\n\tdown\n", {}, ["up", "down"]),
        ("a.csv", "Review\nid,comment\n1,up\n", {}, ["up"]),
        ("a.csv", "Source,shop\nid,comment\n1,up\n", {"column": "comment"}, ["up"]),
        ("a.csv", "0,1\n1,up\n0,down\n", {"column": "1"}, ["up", "down"]),
        ("a.csv", ",0\n0,up\n1,down\n", {"column": "0"}, ["up", "down"]),
        ("a.csv", "up,1\ndown,0\n", {"column": "1"}, ["up", "down"]),
        ("a.csv", "up, at last;1\ndown, again;0\n", {"column": 1}, ["up, at last", "down, again"]),
        ("a.csv", "text,Text\nup,down\n", {"column": 2}, ["down"]),
        ("a.txt", "up\t1\ndown\t0\n", {"column": 1}, ["up", "down"]),
        ("a.txt", "up 1,200\ndown 3,400\n", {}, ["up 1,200", "down 3,400"]),
        ("a.json", '[[1, "up"], [0, "down"]]', {"column": 2}, ["up", "down"]),
        ("a.json", '{"0": "up", "1": "down"}', {}, ["up", "down"]),
        ("a.json", '{"text": ["up"], "spans": [{"end": 2}]}', {}, ["up"]),
        ("a.json", '{"It rose.": ["It grew."]}', {}, ["It rose."]),
        ("a.json", '[{"text": NaN}, {"sentence": "up"}]', {}, ["", "up"]),
        ("a.txt", "| id | text |\n|---|:---|\n| 1 | up |\n", {}, ["up"]),
        ("a.csv", 'text\nup\n  \n""\n', {}, ["up", ""]),
    ],
)
def test_a_header_is_told_from_the_data(read, name, content, options, texts):
    assert [text for text, _ in read(name, content, **options)] == texts


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", 'One, two.\n\n"Three" four\nmail a@b\n'),
        ("headless.csv", '"One, two."\n"""Three"" four"\nmail a@b\n'),
        ("one-column.csv", 'text\nOne, two.\n"Three" four\nmail a@b\n'),
        ("strings.json", json.dumps(["One, two.", '"Three" four', "mail a@b"])),
    ],
)
def test_texts_without_labels(read, name, content):
    assert read(name, content) == [("One, two.", ""), ('"Three" four', ""), ("mail a@b", "")]


def test_an_empty_text_is_a_row_and_lines_are_those_of_the_file(tmp_path):
    (path := tmp_path / "a.csv").write_text('id,text\n1,"two\nlines"\n\n2,\n3,last\n')
    assert [entry[:2] for entry in read_texts(path)] == [(2, "two\nlines"), (5, ""), (6, "last")]


def test_a_missing_label_spoils_no_other_and_a_mention_is_no_label(read):
    assert read("a.txt", "Up.@good\nFlat.\nDown. @ bad") == [
        ("Up.", "good"),
        ("Flat.", ""),
        ("Down.", "bad"),
    ]
    assert read("a.txt", "thanks @bob\nhello @ann") == [("thanks @bob", ""), ("hello @ann", "")]


def test_a_column_can_be_named(read):
    assert read("a.csv", table(header=("Body Text", "label")), column="body_text") == ROWS
    with pytest.raises(ValueError, match="no column is headed 'bdy'"):
        read("a.csv", table(), column="bdy")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "has no texts"),
        ("a.json", "", "has no texts"),
        ("a.csv", "text,label\n", "has no texts"),
        ("a.csv", "body,tone\nup,positive\n", "no column is headed 'text'.*--column"),
        ("a.csv", "text,label\nup,x\nup, and up,x\n", "line 3 has more cells"),
        ("a.csv", 'text,label\nup,x\n"down,x\nup,x\n', "line 3 has a quotation mark"),
        ("a.csv", "text,Text\na,b\n", "two columns are headed 'text'"),
        ("a.txt", b"\x89PNG\r\n\x1a\n\0\0", "a text file"),
        ("a.csv", "label\npositive\nnegative\n", "no column is headed 'text'"),
        ("a.csv", "review,Sales rose in May.\nnews,Costs fell.\n", "by position"),
        ("a.csv", "review,Sales rose\nnews,Costs fell\n", "by position"),
        ("a.csv", "text,label\nup,x\nlabel,text\ny,down\n", "line 3 repeats the header"),
        ("a.json", '{"text": ["up"], "test": [{"text": "down"}]}', "both tables"),
        ("a.csv", "up,positive\nComment,negative\nflat,neutral\n", "by position"),
        ("a.csv", "Comment,positive\nup,positive\n", "by position"),
        ("a.csv", "x,Sales rose\ny,Orders flat, as before\n", "by position"),
        ("a.txt", "Sales rose.\t1\nCosts rose.\t0\n", "divided by tabs"),
        ("a.csv", 'text,label\n"Best yet,x\nIt fell.,y\nIt is 15",z\n', "joins 3 lines"),
        ("a.csv", 'text,label\n"So, so",x\n"Best,x\nIt fell.,y\n15",z\n', "line 3 joins 3 lines"),
        ("a.tsv", 'text\tlabel\n"Best yet\t\nIt is 15"\tz\n', "joins 2 lines"),
        ("a.csv", "1,up,image\n2,down,text\n3,down,text\n", "by position"),
        ("a.csv", table().encode().replace("é".encode(), b"\xe9"), "not utf-8 throughout"),
        ("a.jsonl", '[\n"a"\n]', "line 1 is not valid JSON.*the name .json"),
        ("a.csv", "```csv\ntext\nup\n```\n", "markup '```'"),
        ("a.csv", "<!DOCTYPE html>\n<p>Not found</p>\n", "markup"),
        ("a.json", '{"positive": ["up"], "negative": ["down"]}', "its keys are 'positive'"),
        ("a.json", '{"text": "up", "text": "down"}', "the key 'text' twice"),
        ("a.json", '{"columns": ["text"], "data": [["a", "b"]]}', "more or fewer values"),
        ("a.json", '{"text": "About", "data": [{"body": "up"}]}', "no column is headed 'text'"),
        ("a.csv.gz", b"\x1f\x8b\x08\0", "not a readable .gz file"),
        ("a.tar.gz", gzip.compress(b"a", mtime=0), "inside a .tar file: unpack it"),
        ("a.csv", gzip.compress(b"a", mtime=0), "not a text file.*gzip: unpack it"),
        ("a.csv", b"text\nup\0\0\0\n", "line 2 has a zero byte"),
        pytest.param("a.csv", "\ufefftext\nup" + "\0" * 512, "a zero byte", id="sector"),
        ("a.xlsx", b"PK", "not a readable xlsx"),
        ("a.parquet", b"PAR1\x15 cut short", "not a readable Parquet"),
        ("a.json", '[["up", 1]]', "line 1 is a list.*by position"),
        ("a.xlsx", b"PK\x03\x04 cut short", "not a readable xlsx"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "save it as xlsx"),
        ("a.json", '[\n"a",\n', "line 3 is not valid JSON"),
        ("a.jsonl", '"a"\n{"text"\n', "line 2 is not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}', "line 2, no column is headed 'text'"),
        ("a.json", '[{"text": ["a"]}]', "line 1 has a list"),
        ("a.json", '{"text": ["a"], "label": []}', "different lengths"),
        pytest.param("a.json", "[" * 100_000, "recursion", id="deep"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(read, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read(name, content)


def test_a_guess_at_windows_1252_is_shown(read, tmp_path):
    read("a.csv", FORMS["cp1252.csv"])
    assert "a guess, and gives '€5m." in description(tmp_path / "a.csv")[1]
    assert len(description(tmp_path / "a.csv", encoding="cp1252")) == 1


@pytest.mark.parametrize("rows_before", [0, 5000])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le"])
@pytest.mark.parametrize("text", ["The “CAFÉ” closed.", "“CAFÉ”", "L'Oréal", "©2024 Acme"])
def test_the_first_accent_may_come_early_or_late(read, text, encoding, rows_before):
    rows = [(TEXTS[0], "up")] * rows_before + [(text, "down")]
    assert read("a.csv", table(rows=rows).encode(encoding)) == rows


def test_utf8_is_known_wherever_the_sample_cuts_a_character(read):
    for length in range(200):
        text = "a" * length + "😀é" + " and so on" * 7 + "€"
        assert read("a.txt", text) == [(text, "")]


def test_an_uncertain_encoding_is_refused_with_a_remedy_that_works(read):
    content = table(rows=[("Škoda sales rose", "a")]).encode("cp1252")
    with pytest.raises(ValueError, match=r"uncertain.*--encoding cp1252"):
        read("a.csv", content)
    assert read("a.csv", content, encoding="cp1252") == [("Škoda sales rose", "a")]


@pytest.mark.parametrize("encoding", [None, "utf-8"])
@pytest.mark.parametrize("header", [["text"], ["text", "label"]])
def test_our_own_table_is_read_back_with_a_nul(tmp_path, header, encoding):
    texts = ["up\0down", "\0", "so,\0\0 so"]
    write_csv(tmp_path / "a.csv", header, [[text, "x"][: len(header)] for text in texts])
    assert [entry.text for entry in read_texts(tmp_path / "a.csv", encoding=encoding)] == texts


def test_a_nul_without_a_byte_order_mark_is_read_with_the_remedy(read):
    assert read("a.csv", "text\nup\0down\n", encoding="utf-8-sig") == [("up\0down", "")]


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "XZ": lzma.compress}


def test_every_form_gives_the_same_rows_when_compressed(read):
    for name, form in FORMS.items():
        content = form if isinstance(form, bytes) else form.encode()
        for suffix, compress in COMPRESSORS.items():
            assert read(f"{name}.{suffix}", compress(content)) == ROWS
        files = {"data/": "", f"data/{name}": content, f"__MACOSX/data/._{name}": "\0"}
        assert read("a.zip", zipped(files)) == ROWS


@pytest.mark.parametrize("suffix", [*COMPRESSORS, "zip"])
def test_a_compressed_file_that_is_cut_short_is_refused(read, suffix):
    compress = COMPRESSORS.get(suffix, lambda content: zipped({"a.csv": content}))
    whole = compress(table().encode())
    for end in range(1, len(whole)):
        with pytest.raises(ValueError, match="not a readable"):
            read(f"a.csv.{suffix}", whole[:end])


def test_an_archive_of_two_tables_is_refused(read):
    with pytest.raises(ValueError, match="holds 2 files: unpack it"):
        read("a.zip", zipped({"train.csv": table(), "test.csv": table()}))


def parquet(columns, **features):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    pq.write_table(pa.table(columns, metadata=metadata), content := io.BytesIO(), row_group_size=99)
    return content.getvalue()


@pytest.mark.parametrize("kind", [pa.string(), pa.binary(), pa.dictionary(pa.int8(), pa.string())])
def test_parquet(read, tmp_path, kind):
    texts, labels = zip(*ROWS * 100, strict=True)
    content = parquet({"idx": range(300), "sentence": pa.array(texts, kind), "label": labels})
    assert read("a.parquet", content) == read("a.pq", content, column=2) == ROWS * 100
    assert description(tmp_path / "a.parquet") == [
        "read a.parquet (Parquet): 300 rows; texts from column 'sentence'; "
        "labels from column 'label'; columns ignored: 'idx'"
    ]


def test_the_hubs_class_numbers_are_read_as_the_names_that_the_file_gives(read, tmp_path):
    columns = {"text": ["up", "down", "flat", None], "label": [1, 0, -1, None]}
    content = parquet(columns, label={"names": ["neg", "pos"], "_type": "ClassLabel"})
    assert read("a.parquet", content) == [("up", "pos"), ("down", "neg"), ("flat", ""), ("", "")]
    assert "--label-column label_number" in description(tmp_path / "a.parquet")[1]
    numbered = read("a.parquet", content, label_column="label_number")
    assert [label for _, label in numbered] == ["1", "0", "", ""]
    assert [label for _, label in read("a.parquet", parquet(columns))] == ["1", "0", "-1", ""]


def test_parquet_with_lists_of_paraphrases_or_without_texts(read):
    content = parquet({"text": ["It rose."], "paraphrases": [["It grew.", "Up."]]})
    assert read("a.parquet", content, read_paraphrases) == {"It rose.": ["It grew.", "Up."]}
    with pytest.raises(ValueError, match="no column is headed 'text'"):
        read("a.parquet", parquet({"body": ["up"]}))


@pytest.mark.parametrize(
    "names",
    [
        ("question", "sentence"),
        ("sentence1", "sentence2"),
        ("Premise", "Hypothesis"),
        ("question1", "question2"),
        ("sentence_A", "sentence_B"),
        ("#1 String", "#2 String"),
        ("text", "text_pair"),
    ],
)
def test_pairs_are_refused_unless_a_column_is_named(read, names):
    row = ["Did it rise?", "It rose."]
    columns = {name: [text] for name, text in zip(names, row, strict=True)}
    files = {
        "a.tsv": table("\t", names, [row]),
        "a.csv": "My export\n\n" + table(",", names, [row]),
        "a.jsonl": json.dumps(dict(zip(names, row, strict=True))),
        "a.json": json.dumps(columns),
        "a.xlsx": workbook(Data=[names, row]),
        "a.parquet": parquet(columns),
    }
    for name, content in files.items():
        with pytest.raises(ValueError, match=r"pairs are not supported.*--column"):
            read(name, content)
        assert read(name, content, column=names[1]) == [("It rose.", "")]


def test_a_json_file_may_be_one_line_longer_than_a_line_of_csv(read):
    texts = ["Sales rose. " * 1000 + "So."] * 1050
    assert read("a.json", json.dumps(texts)) == [(text, "") for text in texts]


def test_a_text_keeps_its_characters_and_still_finds_its_paraphrases(read):
    text = "The\xa0cafe\u0301 closed."
    assert read("a.txt", text) == [(text, "")]
    assert collapse(text) in read("a.json", '{"The café closed.": ["It shut."]}', read_paraphrases)


def test_a_very_wide_table_and_a_very_long_line(read):
    """Work that grew with the square of either would take minutes."""
    others = [f"c{i}" for i in range(30_000)]
    assert read("a.csv", table(header=[*others, "text"], rows=[[*others, "up"]])) == [("up", "")]
    text = "so, so;" + " " * 300_000 + "up"
    assert read("a.txt", text) == [(text, "")]


def test_a_missing_file_and_a_folder(tmp_path):
    for path in (tmp_path / "missing.csv", tmp_path):
        with pytest.raises(ValueError, match=path.name):
            list(read_texts(path))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_pipe_is_refused_since_it_can_be_read_only_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="a pipe"):
        list(read_texts(tmp_path / "pipe"))


@pytest.mark.parametrize(
    ("limit", "name"), [("text_files.LONGEST_LINE", "a.txt"), ("json_files.LARGEST_JSON", "a.json")]
)
def test_limits_on_size(read, monkeypatch, limit, name):
    monkeypatch.setattr(f"advgeom.tools.readers.tables.{limit}", 10)
    content = b'["a rather long text"]' if name == "a.json" else b"a rather long text"
    with pytest.raises(ValueError, match=r"more than 10 characters|use JSON Lines"):
        read(name, content)
    with pytest.raises(ValueError, match=r"more than 10 characters|use JSON Lines"):
        read(f"{name}.gz", gzip.compress(content))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("authors.json", json.dumps({"It  rose. ": ["It grew.", "Up."], "It fell.": ["Down."]})),
        ("one-string.json", json.dumps({"It rose.": ["It grew.", "Up."], "It fell.": "Down."})),
        (
            "pandas.json",
            json.dumps(
                {
                    "text": {"0": "It rose.", "1": "It fell."},
                    "paraphrases": {"0": ["It grew.", "Up."], "1": ["Down."]},
                }
            ),
        ),
        ("a.csv", "Original;Paraphrase\nIt rose.;It grew.\nIt fell.;Down.\nIt rose.;Up.\n"),
        (
            "a.jsonl",
            '{"text": "It rose.", "paraphrases": ["It grew.", "", "Up."]}\n'
            '{"text": "It fell.", "paraphrases": "Down."}',
        ),
    ],
)
def test_paraphrases(read, name, content):
    expected = {"It rose.": ["It grew.", "Up."], "It fell.": ["Down."]}
    assert read(name, content, read_paraphrases) == expected


def test_a_file_without_paraphrases(read):
    with pytest.raises(ValueError, match="needs the columns 'text' and 'paraphrase'"):
        read("a.csv", table(), read_paraphrases)
    with pytest.raises(ValueError, match="line 2 has a list written as one text"):
        read("a.csv", "text,paraphrases\nIt rose.,\"['It grew.', 'Up.']\"", read_paraphrases)
    with pytest.raises(ValueError, match="line 3 has a paraphrase but no text"):
        read("a.csv", "text,paraphrase\nIt rose.,It grew.\n,Up.", read_paraphrases)
    with pytest.raises(ValueError, match="has no paraphrases"):
        read("a.json", '{"It rose.": []}', read_paraphrases)
