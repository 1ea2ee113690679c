"""Every link in the manual leads to a file and a heading, and every page can be reached."""

import re

import pytest

from docs.manual import PAGES, ROOT, prose


def links(page):
    """Each link within the repository, as its file and its anchor."""
    found = re.findall(r'(?:\]\(|src=")([^)"\s]+)', prose(page))
    parts = (link.partition("#") for link in found if "://" not in link)
    return [((page.parent / (path or page.name)).resolve(), anchor) for path, _, anchor in parts]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken(page):
    return [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links(page):
    assert broken(page) == []


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(ROOT / "README.md")}


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("## 1. A step\n[a](#1-a-step) [b](#no) [c](gone.md)\n```sh\n# no\n```\n")
    assert broken(page) == ["page.md#no", "gone.md#"]
