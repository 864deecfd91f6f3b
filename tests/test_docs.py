"""The manual's examples run, and its references match the code."""

import re
from pathlib import Path

import pytest
from monai.utils import set_determinism
from pydantic import BaseModel

from helpers import compute_f1, detect_dark_lines, make_dataset, make_fundus
from retina_vessels import config

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_monai_example_trains_both_networks(tmp_path, monkeypatch):
    monkeypatch.chdir(make_dataset(tmp_path, test=0) / "train")
    example, pretrained = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/monai.md").read_text("utf-8"), re.DOTALL
    )
    namespace = {}
    set_determinism(0)
    try:
        exec(example + pretrained, namespace)
    finally:
        set_determinism(None)
    expected = detect_dark_lines(make_fundus(0))
    scores = [compute_f1(mask[0].numpy().T, expected) for mask in namespace["masks"]]
    assert len(scores) == 2
    assert min(scores) > 0.5


def test_config_reference_lists_every_key():
    sections = [
        value
        for value in vars(config).values()
        if isinstance(value, type) and issubclass(value, BaseModel) and value is not BaseModel
    ]
    expected = {key for section in sections for key in section.model_fields}
    page = (ROOT / "docs/config.md").read_text("utf-8")
    documented = {
        key for path in re.findall(r"^\| `([\w.]+)`", page, re.M) for key in path.split(".")
    }
    assert documented == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert anchor in anchors, f"{path}#{anchor}"
