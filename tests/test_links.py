"""Check the links, images and repository paths in the Markdown pages."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

CHECKOUT = Path(__file__).parents[1]
PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")])
REPOSITORY_PATH = re.compile(r"(?<=[\s`])(?:benchmarks|examples|tests)/[\w/.-]*\w(?=[\s`/])")


def parse_page(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def iter_anchors(page):
    """Yield heading anchors as GitHub does: lowercase, no punctuation, duplicates numbered."""
    tokens, anchor_counts = parse_page(page), Counter()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            anchor = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{anchor_counts[anchor]}" if anchor_counts[anchor] else anchor
            anchor_counts[anchor] += 1


def list_links(page):
    parts = [part for token in parse_page(page) for part in token.children or []]
    return [link for part in parts if (link := part.attrGet("href") or part.attrGet("src"))]


def is_resolvable(link, page):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    anchor = unquote(url.fragment)
    return target.exists() and (not anchor or anchor in iter_anchors(target))


def find_broken_links(page):
    return [link for link in list_links(page) if not is_resolvable(link, page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_every_link_resolves(page):
    assert find_broken_links(page) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_mentioned_repository_paths_exist(page):
    paths = REPOSITORY_PATH.findall(page.read_text("utf-8"))
    assert [path for path in paths if not (CHECKOUT / path).exists()] == []


def test_readme_links_to_every_page():
    linked_paths = {CHECKOUT / urlsplit(link).path for link in list_links(CHECKOUT / "README.md")}
    assert set(PAGES) - linked_paths == {CHECKOUT / "README.md"}


def test_broken_links_are_found_outside_code_blocks(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `a_b` rule, again\n## Twice\n## Twice\n```\n# comment\n[code](code.md)\n```\n"
        "[a](#the-a_b-rule-again) [b](page.md#twice-1) [c](#comment) ![d](lost.png)\n\n"
        "| Table |\n|---|\n| [e](lost.md) |\n"
    )
    assert find_broken_links(page) == ["#comment", "lost.png", "lost.md"]
