"""report.html in a real browser, opened as a file, at 10,000 rows."""

import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from helpers import detect_dark_lines, make_fundus
from retina_vessels.inference.localizer import Localization
from retina_vessels.inference.localizer_landmarks import OpticDisc
from retina_vessels.measurement.report import render_report
from retina_vessels.measurement.report_layers import (
    choose_layer_crop,
    crop_photograph,
    describe_layers,
    encode_layers,
)
from retina_vessels.pipelines.cohort_review import Decision, make_review_id, read_decisions
from retina_vessels.transforms.field_of_view import FieldOfView
from retina_vessels.transforms.resampling import CropResizeParams

MARKUP_NAME = '</script><img src=x onerror="document.title=1"><!-- {{7*7}}.png'
FORMULA_REASON = "=HYPERLINK(\"x\"), <b>Zoë</b>; 'a'"
ROW_COUNT = 10_000
COLUMNS = [
    "image",
    "status",
    "vessel_density",
    "estimated_f1",
    "review",
    "review_reason",
    "review_id",
]


def get_review_id(name):
    return make_review_id(name, "0" * 12)


def make_crop(fov_mask):
    fov = FieldOfView.from_mask(fov_mask)
    return choose_layer_crop(CropResizeParams.from_fov(fov, fov_mask.shape, 768))


def write_layers(directory, stem, pixels, vessels, class_masks, crop):
    files = encode_layers(crop_photograph(pixels, crop), crop, vessels, class_masks)
    for suffix, content in files.items():
        (directory / f"{stem}{suffix}").write_bytes(content)
    return files


def write_report(directory, rows, **options):
    rows = [row | {"review_id": get_review_id(row["image"])} for row in rows]
    (directory / "report.html").write_bytes(b"".join(render_report(COLUMNS, rows, **options)))


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        pytest.fail("the report's tests need: apt-get install chromium", pytrace=False)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("report")


@pytest.fixture(scope="module")
def rows(report_directory):
    """Row n has an estimated F1 that rises with n. The first 100 have files of their own."""
    pixels, vessels = make_fundus(), detect_dark_lines(make_fundus())
    crop, is_left = make_crop(pixels[..., 0] > 20), np.arange(vessels.shape[1]) < 300
    class_masks = np.stack([vessels & is_left, vessels & ~is_left])
    files = write_layers(report_directory, "shared", pixels, vessels, class_masks, crop)
    for number in range(100):
        for suffix, content in files.items():
            (report_directory / f"{number}{suffix}").write_bytes(content)
    localization = Localization(crop.fov, disc=OpticDisc((100, 250), 60, None), fovea=(300, 250))
    layers = describe_layers(crop, localization, files)
    rows = [
        {
            "image": f"{number}.png",
            "status": "ok",
            "vessel_density": number / 1e5,
            "estimated_f1": 0.5 + number / 1e5,
            "layers": layers | {"url": str(number) if number < 100 else "shared"},
        }
        for number in reversed(range(ROW_COUNT))
    ]
    rows[-7001] |= {"image": MARKUP_NAME, "status": "out of focus"}
    rows[-21] = {"image": "cut.png", "status": "failed: it is truncated"}
    write_report(report_directory, rows, notices=[MARKUP_NAME])
    return rows


@pytest.fixture
def open_report(browser):
    """Open a directory's report offline. No page may log an error, or read a foreign file."""
    context, errors = browser.new_context(offline=True), []

    def open_page(directory):
        page = context.new_page()
        page.requested_urls = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: page.requested_urls.append(request.url))
        page.on("requestfailed", lambda r: "ABORTED" in r.failure or errors.append(r.url))
        page.goto((directory / "report.html").as_uri())
        return page

    yield open_page
    context.close()
    assert not errors


@pytest.fixture
def page(open_report, report_directory, rows):
    return open_report(report_directory)


@pytest.fixture
def small_report(tmp_path, report_directory, rows):
    """A directory with a report of 0.png to 3.png, and those rows."""
    for path in report_directory.glob("[0-3].*"):
        shutil.copy(path, tmp_path)
    write_report(tmp_path, rows[-4:])
    return tmp_path, rows[:-5:-1]


def list_image_names(page):
    return page.locator("#grid .image, td.image").all_text_contents()


def list_decisions(page):
    return page.locator("#grid .decision").all_text_contents()


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def download_decisions(page):
    with page.expect_download() as download:
        page.keyboard.press("s")
    assert download.value.suggested_filename == "review.csv"
    return download.value.path()


def test_grid_lists_worst_first_escapes_text_and_loads_lazily(page):
    assert list_image_names(page)[:4] == [MARKUP_NAME, "cut.png", "0.png", "1.png"]
    assert (page.title(), page.inner_text("#notices")) == ("Vessel measurements", MARKUP_NAME)
    assert page.inner_text("#summary") == "10000 photographs: 9998 ok, 1 doubtful, 1 failed."
    expect(page.locator(".photograph").nth(1)).not_to_have_js_property("naturalWidth", 0)
    names = {url.rpartition("/")[2] for url in page.requested_urls}
    assert {"0.jpg", "0.vessels.png"} <= names
    assert names.isdisjoint({"0.classes.png", "60.jpg"})


def test_table_sorts_pages_and_filters(page):
    page.select_option("#layout", "table")
    for first in ("0.png", "9999.png"):
        page.locator("th").get_by_text("vessel density", exact=True).click()
        assert list_image_names(page)[0] == first
    page.click("#next")
    assert list_image_names(page)[0] == "9949.png"
    page.click("summary")
    page.locator(".bar").first.click()
    assert (list_image_names(page)[0], page.inner_text("#count")) == ("499.png", "1–50 of 499")
    page.click("#range")
    # These letters are shortcuts outside the search box.
    page.locator("#search").press_sequentially("FOCUS")
    assert list_image_names(page) == [MARKUP_NAME]
    page.select_option("#category", "failed")
    press_keys(page, "a", "r", "Enter", "+")
    assert page.inner_text("#count") == "No image matches"
    assert page.inner_text("#progress") == "0 accepted, 0 rejected"


def test_keyboard_decisions_survive_reload_and_are_saved_as_text(page):
    page.keyboard.press("r")
    page.keyboard.press("Enter")
    expect(page.locator("#reason-dialog")).to_be_visible()
    page.keyboard.type(FORMULA_REASON)
    # The selection skips the failed row. The last decision is withdrawn.
    press_keys(page, "Enter", "a", "2", "a", "ArrowLeft", "u")
    page.reload()
    expected = [f"rejected: {FORMULA_REASON}", "", "accepted", "rejected: vessels missed", ""]
    assert list_decisions(page)[:5] == expected
    assert page.inner_text("#progress") == "1 accepted, 2 rejected, 4 not saved"
    path = download_decisions(page)
    assert "\"'=HYPERLINK" in path.read_text("utf-8")
    expected_decisions = [
        Decision(MARKUP_NAME, "rejected", FORMULA_REASON),
        Decision("0.png", "accepted"),
        Decision("1.png", "rejected", "vessels missed"),
        Decision("2.png", ""),
    ]
    assert read_decisions(path) == {get_review_id(each.image): each for each in expected_decisions}
    page.select_option("#verdict", "rejected")
    assert list_image_names(page) == [MARKUP_NAME, "1.png"]


def test_viewer_zooms_and_toggles_layers(open_report, small_report):
    page = open_report(small_report[0])
    page.locator(".tile").first.click()
    photograph = page.locator("#stage .photograph")
    expect(photograph).to_have_js_property("naturalWidth", small_report[1][0]["layers"]["size"][0])
    stacking_order = [image.get_attribute("class") for image in page.locator("#stage img").all()]
    assert stacking_order == ["photograph", "vessels", "classes"]
    fitted_width = photograph.bounding_box()["width"]
    press_keys(page, "+", "+")
    assert photograph.bounding_box()["width"] == pytest.approx(2.25 * fitted_width)
    for key, expected in [("0", "vessels zones"), ("c", "classes zones"), ("z", "classes")]:
        page.keyboard.press(key)
        names = ("vessels", "classes", "zones")
        assert [n for n in names if page.is_visible(f"#stage .{n}")] == expected.split()
    page.keyboard.press("a")
    assert page.inner_text("#caption .image") == "1.png"
    page.keyboard.press("Escape")
    expect(page.locator("#toolbar #progress")).to_contain_text("1 accepted")


def test_held_key_decides_one_image_and_tabs_share_decisions(open_report, small_report):
    first, second = open_report(small_report[0]), open_report(small_report[0])
    for _ in range(3):
        first.keyboard.down("a")
    expect(second.locator("#progress")).to_contain_text("1 accepted")
    press_keys(second, "ArrowRight", "1")
    expect(first.locator("#progress")).to_contain_text("1 accepted, 1 rejected")


def test_rerun_supersedes_saved_decisions_and_keeps_unsaved_ones(open_report, small_report):
    directory, rows = small_report
    page = open_report(directory)
    press_keys(page, "a", "a")
    download_decisions(page)
    press_keys(page, "ArrowLeft", "1", "a")
    # The first decision was reversed in a spreadsheet, and the mask of 2.png has changed.
    decisions = {
        get_review_id("0.png"): ("0.png", "rejected", "edited"),
        get_review_id("1.png"): ("1.png", "accepted", ""),
        get_review_id("absent.png"): ("absent.png", "rejected", "kept"),
    }
    rows = [row | {"review_id": get_review_id(row["image"])} for row in rows]
    rows[0] |= {"review": "rejected", "review_reason": "edited"}
    rows[1] |= {"review": "accepted"}
    rows[2] |= {"review_id": make_review_id("2.png", "1" * 12)}
    content = b"".join(render_report(COLUMNS, rows, decisions=decisions))
    (directory / "report.html").write_bytes(content)
    page.reload()
    assert list_decisions(page) == ["rejected: edited", "rejected: poor photograph", "", ""]
    reasons = [each.reason for each in read_decisions(download_decisions(page)).values()]
    assert reasons == ["edited", "poor photograph", "kept"]


def test_full_storage_is_reported_and_decisions_are_still_saved(open_report, small_report):
    page = open_report(small_report[0])
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('quota'); }; }")
    press_keys(page, "a", "a")
    expect(page.locator("#storage-message")).to_contain_text("save them before you close")
    assert len(read_decisions(download_decisions(page))) == 2


def test_layers_align_with_a_large_photograph_and_hide_its_corners(tmp_path):
    y, x = np.ogrid[:2100, :2600]
    crop = make_crop(np.hypot(x - 1400, y - 1050) < 1024)
    artery, vein = np.broadcast_arrays(abs(x - 1800) < 10, abs(y - 650) < 10)
    pixels = np.full((2100, 2600, 3), 200, np.uint8)
    files = write_layers(tmp_path, "a", pixels, artery | vein, np.stack([artery, vein]), crop)
    photograph, vessels, classes = (
        np.array(Image.open(tmp_path / f"a{suffix}").convert("RGBA")) for suffix in files
    )
    assert photograph.shape[:2] == pytest.approx((1024, 1024), abs=2)
    assert (photograph[9, 9, 0], photograph[512, 512, 0]) == (0, 200)
    # A vessel of 19 px covers 9.5 px of a layer at half the scale.
    assert vessels[512, :, 3].sum() / 255 == pytest.approx(9.5, abs=0.5)
    colours = [classes[point][:3].argmax() for point in [(512, 712), (312, 712), (312, 512)]]
    assert colours == [0, 1, 2]
    disc = OpticDisc((1800, 650), 200, None)
    layers = describe_layers(crop, Localization(crop.fov, disc=disc), files)
    assert layers["disc"] == pytest.approx([712, 312], abs=1.5)
    assert list(layers["radii"].values()) == pytest.approx([50, 100, 150, 250], abs=1)
