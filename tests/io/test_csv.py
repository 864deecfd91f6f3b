import csv

import pytest

from retina_vessels.io.csv import encode_csv, read_csv


@pytest.mark.parametrize(
    ("text", "expected"),
    [("=1+1", "'=1+1"), (" @a", "' @a"), ("-2+3", "'-2+3"), ("-2.5", "-2.5"), ("é,\n", "é,\n")],
)
def test_encode_csv_escapes_formulas_in_header_and_cells(tmp_path, text, expected):
    lines = encode_csv([text], [{text: text}]).decode("utf-8-sig").splitlines(keepends=True)
    assert list(csv.reader(lines)) == [[expected], [expected]]
    (tmp_path / "a.csv").write_bytes(encode_csv([text], [{text: text}]))
    assert read_csv(tmp_path / "a.csv") == ([text], [{text: text}])
