"""CSV encoding that is safe to open in a spreadsheet."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from pathlib import Path

from retina_vessels.utils.files import write_atomically

_NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


def encode_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> bytes:
    """Encode a header and `rows` as UTF-8. A missing or None value gives an empty cell."""
    return b"".join(iter_csv_lines(columns, rows))


def iter_csv_lines(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> Iterator[bytes]:
    """Yield `encode_csv`'s result line by line."""
    # Excel assumes a legacy code page without the byte-order mark.
    yield codecs.BOM_UTF8
    text = io.StringIO()
    writer = csv.writer(text)
    for cells in chain([columns], ([row.get(name) for name in columns] for row in rows)):
        writer.writerow(map(_escape_formula, cells))
        yield text.getvalue().encode(errors="replace")
        text.seek(0)
        text.truncate()


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write `rows` atomically, with the keys of the first row as columns."""
    write_atomically(path, encode_csv(list(rows[0]), rows))


def read_csv(path: Path) -> tuple[list[str], list[dict[str, str]]]:
    """Read the columns and rows of a file from `encode_csv`, and undo its formula escaping."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        columns, *lines = [list(map(unescape_formula, cells)) for cells in csv.reader(file)] or [[]]
    return columns, [dict(zip(columns, chain(cells, repeat("")), strict=False)) for cells in lines]


def unescape_formula(text: str) -> str:
    """Remove the apostrophe that `encode_csv` puts before text that starts like a formula."""
    return text[1:] if _escape_formula(text[1:]) == text else text


def _escape_formula(value: object) -> object:
    """Prefix text that a spreadsheet would evaluate with `'`. A signed number is unchanged."""
    if not isinstance(value, str) or _NUMBER.fullmatch(value):
        return value
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
