"""Every block of the manual runs as written, and so does every example in a docstring."""

import doctest
import importlib
import re

import jax
import pytest

from docs.manual import NEVER, PAGES, ROOT, SLOW, pages, steps
from docs.reader import Reader

QUICK = pages("test")
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT / root).with_suffix("").parts).removesuffix(".__init__")
    for root in ("kernels", "service")
    for path in sorted((ROOT / root).rglob("*.py"))
    if b">>> " in path.read_bytes()
]


@pytest.fixture(autouse=True)
def default_precision():
    """An example may turn on 64-bit mode."""
    before = jax.config.jax_enable_x64
    yield
    jax.config.update("jax_enable_x64", before)


@pytest.mark.parametrize("page", QUICK)
def test_page(page, tmp_path, url, nashduel):
    Reader(tmp_path, url, nashduel).follow(QUICK[page])


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstrings(module):
    with jax.enable_x64(True):
        failed, attempted = doctest.testmod(importlib.import_module(module))
    assert (failed, attempted > 0) == (0, True)


def test_no_two_pages_share_a_name():
    """One would hide the other's steps."""
    assert len({page.name for page in PAGES}) == len(PAGES)


def test_every_exception_is_in_use_and_every_slow_target_follows_its_steps():
    assert {step.pattern for page in PAGES for step in steps(page)} == {None, *NEVER, *SLOW}
    checks = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/slow/**/check_*.py"))
    assert set(re.findall(r'(?:follow|pages)\("([\w-]+)"', checks)) == set(SLOW.values())


@pytest.mark.parametrize(
    ("markdown", "error"),
    [
        ("```sh\necho one\nfalse\n```", AssertionError),
        ("```sh\nmake nothing\n```", AssertionError),
        ("```sh\ncurl -s localhost:8000/v1/analyze -d '{}'\n```", AssertionError),
        ("```sh\necho one\n```\n```text\ntwo\n```", AssertionError),
        ("```sh\necho [0.26]\n```\n```json\n[0.2]\n```", AssertionError),
        ("1. Then:\n   ```python\n   1 + 1  # 3\n   ```", AssertionError),
        ("```json\n{}\n```", AssertionError),
        ("```\nls\n```", AssertionError),
        ("```sh\nls", AssertionError),
        ("```yaml\nkey: value\n```", KeyError),
    ],
)
def test_a_wrong_or_unknown_block_fails(markdown, error, tmp_path, url):
    page = tmp_path / "page.md"
    page.write_text(markdown)
    with pytest.raises(error):
        Reader(tmp_path, url).follow(steps(page))
