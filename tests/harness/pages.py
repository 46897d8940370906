"""The manual's pages, and the code in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """Each block's language, its text, and the line of prose before it."""
    return _blocks_in((ROOT / page).read_text())


def opening_blocks(page):
    """The blocks before the page's first section."""
    return _blocks_in((ROOT / page).read_text().partition("\n## ")[0])


def code(page, language):
    return [text for own, text, _ in blocks(page) if own == language]


def _blocks_in(markdown):
    found = re.findall(r"([^\n]*)\n\n```(\w+)\n(.*?)```(?=\n)", markdown, re.DOTALL)
    return [(language, text, before) for before, language, text in found]
