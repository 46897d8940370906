"""The manual's pages, and the code in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """Each block's language, its text, and the line of prose before it."""
    found = re.findall(r"([^\n]*)\n\n```(\w+)\n(.*?)```(?=\n)", (ROOT / page).read_text(), re.DOTALL)
    return [(language, text, before) for before, language, text in found]


def code(page, language):
    return [text for own, text, _ in blocks(page) if own == language]
