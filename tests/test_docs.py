"""The links of the manual, and the pages that the sources name."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]


def prose(page: Path) -> str:
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def links(page: Path) -> list[tuple[Path, str]]:
    """The file and anchor of each relative link."""
    found = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page: Path) -> set[str]:
    """As GitHub derives them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page: Path) -> None:
    broken = [f"{to}#{at}" for to, at in links(page) if not to.exists() or (at and at not in anchors(to))]
    assert not broken


def test_the_readme_links_to_every_page() -> None:
    assert not set(MANUAL) - {to for to, _ in links(ROOT / "README.md")}


def test_pages_that_sources_name_exist() -> None:
    broken = [
        f"{source}: {name}"
        for folder in ("jit_cache", "kernels", "runtime", "tests", "tools")
        for source in (ROOT / folder).rglob("*")
        if source.suffix in {".c", ".cpp", ".cuh", ".h", ".py", ".sh", ".txt"}
        for name in re.findall(r"\bdocs/[\w-]+\.md", source.read_text())
        if not (ROOT / name).exists()
    ]
    assert not broken
