from datetime import datetime

import openpyxl
import pytest

from retina_vessels.errors import ManifestError
from retina_vessels.studies.manifest import ManifestEntry, find_manifests, load_manifests
from retina_vessels.studies.manifest_columns import name_extra_columns
from retina_vessels.studies.records import ImageMetadata

PATHS = ["2024/Zoë.jpg", "b.png"]
EXPECTED = {
    PATHS[0]: ManifestEntry(ImageMetadata(subject="007", eye="left", visit="1", pixel_size_um=6.5)),
    PATHS[1]: ManifestEntry(ImageMetadata(subject="008", eye="right")),
}
HEADER = "image,subject,eye,visit,pixel size"
CLEAN = f"{HEADER}\n2024/Zoë.jpg,007,L,1,6.5\nb.png,008,R,,\n"


def load_directory(directory, paths=PATHS):
    return load_manifests(find_manifests(directory), paths)


def load_text(directory, text, encoding="utf-8", paths=PATHS):
    (directory / "manifest.csv").write_bytes(text.encode(encoding))
    return load_directory(directory, paths)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_manifest_reads_encoding(tmp_path, encoding):
    assert load_text(tmp_path, CLEAN, encoding).entries == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace("6.5", "6,5").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",1,", ",1.0,"),
        CLEAN.replace(",", "\u00a0,").replace("007", "００７"),
        "sep=,\nOur cohort,,,,\nFile,cohort.xlsx\n\n" + CLEAN + ",,,,\n" + HEADER,
        CLEAN.replace("2024/", "2024\\").replace("b.png", "B"),
        CLEAN.replace("2024/Zoë", "Zoe\u0308").replace("R,,", "OD,NA,n/a"),
        CLEAN.replace("pixel size", "Pixel size (mm)").replace("6.5", "0.0065"),
        CLEAN.replace("pixel size", "mm/pixel").replace("6.5", "0.0065"),
        CLEAN.replace("image,subject", "File name,Patient ID").replace("6.5", "6.5 µm"),
        CLEAN.replace(HEADER, "Filename,Subject No,Side,Timepoint,um per pixel"),
        CLEAN.replace(HEADER, "Image file name,Participant No.,Eye (OD/OS),Visit #,µm/px"),
        CLEAN.replace(HEADER, "img_path,ID,Laterality,Session,Resolution (microns per pixel)"),
    ],
)
def test_manifest_reads_variant(tmp_path, text):
    match = load_text(tmp_path, text)
    assert (match.entries, match.absent, match.extra_titles) == (EXPECTED, {}, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "needs a header"),
        (CLEAN.replace(",L,", ",both,"), "line 2: expected the eye .* got 'both'"),
        (CLEAN.replace("6.5", "0.0065"), "line 2: .*write its unit"),
        (CLEAN.replace("6.5", "6,5"), "line 2: expected 5 cells .* got 6"),
        (CLEAN + "b.png,009,R,,\n", "line 4: b.png is listed earlier"),
        (CLEAN.replace("visit", "patient"), "two columns for subject, 'subject' and 'patient'"),
        (CLEAN.replace("007", '"007'), "unexpected end"),
    ],
)
def test_manifest_error_names_cause(tmp_path, text, message):
    with pytest.raises(ManifestError, match=message):
        load_text(tmp_path, text)


def test_manifest_lists_absent_and_rejects_ambiguous_names(tmp_path):
    assert load_text(tmp_path, CLEAN, paths=PATHS[:1]).absent == {"b.png": EXPECTED["b.png"]}
    with pytest.raises(ManifestError, match=r"could be x/b\.png or y/b\.png"):
        load_text(tmp_path, CLEAN, paths=["x/b.png", "y/b.png"])


def test_manifest_carries_other_columns_and_describes_mapping(tmp_path):
    match = load_text(tmp_path, "ID,File,Subject No,Age,Note,Note,,\n1,b.png,11,64,m²,none,x,\n")
    extra = {"ID": "1", "Age": "64", "Note": "m²", "Note (column 6)": "none", "(column 7)": "x"}
    assert match.entries == {"b.png": ManifestEntry(ImageMetadata(subject="11"), extra)}
    assert match.extra_titles == list(extra)
    assert match.descriptions[0].startswith(
        "manifest.csv: image from 'File', subject from 'Subject No'; other columns: 'ID', 'Age'"
    )
    assert "no subject column" in load_text(tmp_path, "image,age\nb.png,64\n").descriptions[0]


def test_name_extra_columns_avoids_reserved_names():
    assert name_extra_columns(["age", "Status", "manifest_Status"], ["status"]) == {
        "age": "age",
        "Status": "manifest_manifest_Status",
        "manifest_Status": "manifest_Status",
    }


def test_nearest_manifest_wins_per_value(tmp_path):
    (tmp_path / "2024").mkdir()
    (tmp_path / "2024/Manifest.CSV").write_text("image,pixel size\nZoë.jpg,9\nb.png,8\n", "utf-8")
    match = load_text(tmp_path, CLEAN)
    assert match.entries[PATHS[0]].metadata == ImageMetadata(
        subject="007", eye="left", visit="1", pixel_size_um=9
    )
    assert (match.entries["b.png"], list(match.absent)) == (EXPECTED["b.png"], ["2024/b.png"])


def test_workbook_reads_numbers_dates_and_merged_cells(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the cohort"])
    sheet = workbook.create_sheet("Images")
    sheet.append(["Filename", "Subject No", "Timepoint", "um per pixel", "Age"])
    sheet.append([PATHS[0], 7, datetime(2026, 3, 4), 6.5, 64.0])
    sheet.append([PATHS[1], None, 2])
    sheet["B2"].number_format = "000"
    sheet.merge_cells("B2:B3")
    workbook.save(tmp_path / "manifest.xlsx")
    assert load_directory(tmp_path).entries == {
        PATHS[0]: ManifestEntry(
            ImageMetadata(subject="007", visit="2026-03-04", pixel_size_um=6.5), {"Age": "64"}
        ),
        PATHS[1]: ManifestEntry(ImageMetadata(subject="007", visit="2")),
    }
    workbook.copy_worksheet(sheet)
    workbook.save(tmp_path / "manifest.xlsx")
    with pytest.raises(ManifestError, match=r"one sheet .* got Images, Images Copy"):
        load_directory(tmp_path)
    (tmp_path / "manifest.xlsx").write_text(CLEAN, "utf-8")
    with pytest.raises(ManifestError, match=r"not an \.xlsx workbook"):
        load_directory(tmp_path)
    assert load_text(tmp_path, CLEAN).entries == EXPECTED


def test_manifest_joins_extra_cells_of_repeated_photograph(tmp_path):
    match = load_text(tmp_path, "image,subject,age,grade\nb.png,1,64,mild\nb.png,1,64,severe\n")
    assert match.entries["b.png"].extra == {"age": "64", "grade": "mild; severe"}
