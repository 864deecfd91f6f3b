"""review.csv as spreadsheets save it, and which results its decisions apply to."""

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retina_vessels.errors import DataError
from retina_vessels.pipelines.cohort_review import (
    Decision,
    compute_result_digest,
    count_unmatched_decisions,
    encode_decisions,
    find_outdated_decisions,
    make_review_id,
    merge_decisions,
    read_decisions,
)

HEADER = "image,review,review_reason,review_id"
FIRST_ID = make_review_id("001.png", "1" * 12)
SECOND_ID = make_review_id("Zoë.png", "2" * 12)
DECISIONS = {
    FIRST_ID: Decision("001.png", "accepted"),
    SECOND_ID: Decision("Zoë.png", "rejected", "-blur, déjà vu"),
}


@pytest.mark.parametrize(
    ("delimiter", "encoding"), [(",", "utf-8"), (";", "cp1252"), ("\t", "utf-16")]
)
def test_read_decisions_accepts_spreadsheet_output(tmp_path, delimiter, encoding):
    lines = [
        "Review of visit 1",
        "Review ID|Image|Review|Review reason",
        f"{FIRST_ID.upper()}|001.png| Accept ",
        "|||",
        f'{SECOND_ID}|Zoë.png|REJECTED|"\'-blur, déjà vu"',
    ]
    path = tmp_path / "review.csv"
    path.write_bytes("\r\n".join(lines).replace("|", delimiter).encode(encoding))
    assert read_decisions(path) == DECISIONS


def test_read_decisions_accepts_a_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(HEADER.split(","))
    for review_id, each in DECISIONS.items():
        workbook.active.append([each.image, each.verdict, each.reason, review_id])
    workbook.save(tmp_path / "review.xlsx")
    assert read_decisions(tmp_path / "review.xlsx") == DECISIONS


@given(st.text('=+-@,;\t"\n aë1<', max_size=12).map(str.strip))
def test_decisions_round_trip(tmp_path_factory, reason):
    decisions = DECISIONS | {FIRST_ID: Decision("=1.png", "rejected", reason)}
    path = tmp_path_factory.getbasetemp() / "review.csv"
    path.write_bytes(encode_decisions(decisions))
    assert read_decisions(path) == decisions


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{HEADER}\na.png,maybe,,{FIRST_ID}", "line 2: expected review to be .* got 'maybe'"),
        (f"{HEADER}\na.png,rejected,blur,", "line 2: expected a review_id"),
        (
            f"{HEADER}\na,accepted,,{FIRST_ID}\na,rejected,,{FIRST_ID}",
            "line 3: .* another decision",
        ),
        ("image,review\na.png,rejected", "expected the columns"),
        ("", "cannot be read"),
    ],
)
def test_read_decisions_names_the_problem(tmp_path, content, message):
    (tmp_path / "review.csv").write_text(content)
    with pytest.raises(DataError, match=message):
        read_decisions(tmp_path / "review.csv")


def test_merge_decisions_prefers_later_and_keeps_other_columns():
    earlier = DECISIONS | {FIRST_ID: Decision("001.png", "accepted", "", {"Reviewer": "A"})}
    merged = merge_decisions(earlier, {FIRST_ID: Decision("001.png", "")})
    assert merged == DECISIONS | {FIRST_ID: Decision("001.png", "", "", {"Reviewer": "A"})}


def test_changed_or_renamed_result_has_an_outdated_decision():
    changed_id, renamed_id = make_review_id("001.png", "3" * 12), make_review_id("b.png", "2" * 12)
    outdated = find_outdated_decisions(DECISIONS, [changed_id, renamed_id])
    assert outdated == {changed_id: DECISIONS[FIRST_ID], renamed_id: DECISIONS[SECOND_ID]}
    # Beside the original, the same result under another name is an undecided copy.
    assert find_outdated_decisions(DECISIONS, [SECOND_ID, renamed_id]) == {}
    assert count_unmatched_decisions(DECISIONS, [renamed_id]) == 1


def test_result_digest_depends_on_pixels_masks_and_landmarks():
    mask, other = np.eye(9, dtype=bool), np.eye(9, dtype=bool)
    other[0, 8] = True
    arguments = [("a", [mask], 1), ("b", [mask], 1), ("a", [other], 1), ("a", [mask], 2)]
    assert len({compute_result_digest(*each) for each in arguments}) == len(arguments)
