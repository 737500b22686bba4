"""xlsx workbooks, through openpyxl."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape

from advgeom.tools.readers.tables.headers import find_header, head_of, records
from advgeom.tools.readers.tables.source import Record, Row, Source

LARGEST_WORKBOOK = 10**9  # bytes, unpacked
STRICT_NAMESPACE = b"purl.oclc.org/ooxml"
ESCAPE = re.compile("_x00(?:[01][0-9A-Fa-f]|5[Ff])_")  # of a control character or an underscore


class Formula(str):
    """A formula whose value was never computed, as when a program writes a text after "="."""


def read_workbook(source: Source) -> Iterator[Record]:
    """Yield the records of the first sheet with a header, or else of the first that is not empty.

    Hidden sheets come last.
    """
    with source.file.path.open("rb") as file:
        _check_archive(file)
        values = _open(file, computed=True)
        formulas = _open(file, computed=False)
        sheets = sorted(values.worksheets, key=lambda sheet: sheet.sheet_state != "visible")
        titles = [sheet.title for sheet in sheets]
        heads = {title: head_of(_rows(values[title], formulas[title])) for title in titles}
        headers = {title: find_header(head, source) for title, head in heads.items() if head}
        if not headers:
            return
        title = max(headers, key=lambda title: headers[title] is not None)
        source.form = f"xlsx, sheet {title!r}"
        ignored = [repr(other) for other in headers if other != title]
        if ignored:
            source.notes.append(f"sheets ignored: {', '.join(ignored)}")
        yield from records(_rows(values[title], formulas[title]), headers[title], source)


@contextmanager
def _damage_is_refused() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, zlib and openpyxl raise a dozen kinds between them
        raise ValueError(
            f"this is not a readable xlsx workbook ({error or type(error).__name__}): "
            "get a whole copy, or save it again as xlsx or CSV"
        ) from error


def _check_archive(file: BinaryIO) -> None:
    with _damage_is_refused():
        archive = zipfile.ZipFile(file)
    if sum(part.file_size for part in archive.infolist()) > LARGEST_WORKBOOK:
        raise ValueError("the workbook unpacks to more than 1 GB: save it as CSV")
    with _damage_is_refused():
        damaged = archive.testzip()
        if damaged:
            raise ValueError(f"{damaged} is damaged")
        is_strict = STRICT_NAMESPACE in archive.read("_rels/.rels")
    if is_strict:
        raise ValueError("this is a Strict Open XML workbook: save it as an ordinary xlsx, or CSV")


def _open(file: BinaryIO, computed: bool) -> Any:
    with _damage_is_refused():
        reader = ExcelReader(file, read_only=True, data_only=computed)
        reader.read()
        if len(reader.wb.sheetnames) < len(reader.parser.sheets):  # openpyxl passes over it
            raise ValueError("a sheet is missing")
        for sheet in reader.parser.sheets:  # when it only reads, openpyxl takes all for visible
            reader.wb[sheet.name].sheet_state = sheet.state
    return reader.wb


def _rows(values: Any, formulas: Any) -> Iterator[Row]:
    """Yield the rows of a sheet, from its two views: as computed, and as typed."""
    values.reset_dimensions()  # some programs record them wrongly
    formulas.reset_dimensions()
    with _damage_is_refused():
        for line, (computed, typed) in enumerate(zip(values.rows, formulas.rows, strict=True), 1):
            yield Row(line, list(map(_text, computed, typed)))


def _text(computed: Any, typed: Any) -> str:
    if computed.value is None:
        is_computed = computed.data_type == "str"  # and its value is the empty text
        return Formula(typed.value) if typed.data_type == "f" and not is_computed else ""
    text = ESCAPE.sub(lambda match: unescape(match[0]), str(computed.value))
    return re.sub("\r\n?", "\n", text).strip()
