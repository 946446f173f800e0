"""The docs' links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("tests/data/*/README.md")]


def prose(page: Path) -> str:
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from the headings, with a number after one that has come before."""
    found: set[str] = set()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.M):
        first = name = re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-")
        n_before = 0
        while name in found:
            n_before += 1
            name = f"{first}-{n_before}"
        found.add(name)
    return found


def broken_links(page: Path) -> list[str]:
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# The cache's `type`\n```sh\n# comment\n```\n## A\n## A\n")
    good = ["other.md", "other.md#the-caches-type", "other.md#a-1", "#top", "https://example.org"]
    bad = ["gone.md", "other.md#comment", "other.md#a-2", "#bottom"]
    page = tmp_path / "page.md"
    page.write_text("# Top\n" + " ".join(f"[`text`]({link})" for link in good + bad))

    assert broken_links(page) == bad
