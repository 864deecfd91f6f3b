"""Read a manifest's CSV or .xlsx file as a header and rows of text."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer

from retina_vessels.errors import ManifestError
from retina_vessels.studies.manifest_columns import IMAGE_FIELD, find_field_columns

MAX_FILE_BYTES = 50_000_000
MAX_UNPACKED_BYTES = 200_000_000
MAX_SHEET_CELLS = 5_000_000
# Title rows and notes may precede the header.
MAX_HEADER_ROW = 100

# A line number, and the cells on that line.
NumberedRow = tuple[int, list[str]]


class Table(NamedTuple):
    """A header, and the rows below it."""

    header: list[str]
    rows: Iterator[NumberedRow]


def read_table(path: Path, name: str) -> Table:
    """Read the table in `path`. Errors call the file `name`.

    Raises:
        ManifestError: the file is too large or malformed, or has no column of image names.
    """
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise ManifestError(f"{name}: expected at most {MAX_FILE_BYTES} bytes, got {size}")
    read = _read_workbook if path.suffix.lower() == ".xlsx" else _read_csv
    if not (table := read(path, name)):
        raise ManifestError(
            f"{name} needs a header with a column of file names, such as `image`, and at least "
            "one other, such as `subject`, `eye`, `visit` or `pixel size`"
        )
    return table


def _find_header(rows: list[NumberedRow]) -> tuple[int, int]:
    """Return the header's count of recognized fields (0 if there is no header), and its index."""
    best = 0, 0
    for index, (_, cells) in enumerate(rows):
        fields = find_field_columns(cells)
        is_header = IMAGE_FIELD in fields and sum(bool(cell.strip()) for cell in cells) > 1
        if is_header and len(fields) > 1:
            return len(fields), index
        if is_header and not best[0]:
            best = 1, index
    return best


def _read_csv(path: Path, name: str) -> Table | None:
    decoded = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1
    ).best()
    text = str(decoded or "")

    def iter_rows(delimiter: str, *, strict: bool) -> Iterator[NumberedRow]:
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        try:
            yield from ((reader.line_num, cells) for cells in reader)
        except csv.Error as error:
            if strict:
                raise ManifestError(f"{name}, line {reader.line_num}: {error}") from error

    headers = {
        delimiter: _find_header(list(islice(iter_rows(delimiter, strict=False), MAX_HEADER_ROW)))
        for delimiter in ",;\t|"
    }
    delimiter = max(headers, key=lambda delimiter: headers[delimiter][0])
    field_count, header_index = headers[delimiter]
    if not field_count:
        return None
    rows = islice(iter_rows(delimiter, strict=True), header_index, None)
    return Table(next(rows)[1], rows)


def _read_workbook(path: Path, name: str) -> Table | None:
    # Imported here, because it takes longer than opening a study.
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_UNPACKED_BYTES:
            raise ManifestError(
                f"{name}: expected at most {MAX_UNPACKED_BYTES} bytes unpacked, got {size}"
            )
        workbook = openpyxl.load_workbook(path, data_only=True)
    except (ManifestError, OSError):
        raise
    except Exception as error:
        # openpyxl raises arbitrary exception types on malformed files.
        raise ManifestError(
            f"{name} is damaged, password-protected or not an .xlsx workbook"
        ) from error
    tables = {}
    for sheet in (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"):
        rows = _read_sheet(sheet, name)
        field_count, header_index = _find_header(rows[:MAX_HEADER_ROW])
        if field_count:
            tables[sheet.title] = Table(rows[header_index][1], iter(rows[header_index + 1 :]))
    if len(tables) > 1:
        raise ManifestError(
            f"{name}: expected one sheet that lists photographs, got {', '.join(tables)}: "
            "hide or remove the others"
        )
    return next(iter(tables.values()), None)


def _read_sheet(sheet: Any, name: str) -> list[NumberedRow]:
    if (cell_count := sheet.max_row * sheet.max_column) > MAX_SHEET_CELLS:
        raise ManifestError(
            f"{name}: expected at most {MAX_SHEET_CELLS} cells in sheet {sheet.title}, "
            f"got {cell_count}"
        )
    rows = [list(map(_format_cell, cells)) for cells in sheet.iter_rows()]
    # A cell that is merged down, such as one subject for two eyes, applies to each of its rows.
    for merged in sheet.merged_cells.ranges:
        for cells in rows[merged.min_row : merged.max_row]:
            cells[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return list(enumerate(rows, 1))


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, float):
        value = f"{value:.15g}"
    # The number format 000 shows subject 7 as 007.
    if str(value).isdecimal() and re.fullmatch("0+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else str(value)
