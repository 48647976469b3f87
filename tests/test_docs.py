import re
import tomllib
from pathlib import Path

import pytest

import ddmx

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.filterwarnings("ignore:.*leaves trials out", "error:.*did not converge")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name)
def test_examples_run(page, tmp_path, monkeypatch, own_registries):
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), scope)
    if page.name == "tutorial.md":
        assert scope["criteria"]["delta_bic"].idxmin() == "drift"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere_and_toml_parses(page):
    for block in blocks(page, "toml"):
        assert tomllib.loads(block)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_every_public_name_is_in_the_reference():
    text = (ROOT / "docs/api.md").read_text()
    assert [public for public in ddmx.__all__ if f"`ddmx.{public}" not in text] == []
