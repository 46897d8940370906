"""The manual names all that is public, and nothing that is not there."""

import inspect
import re

import pytest
import typer

import streamer.cli  # noqa: F401
from streamer import Streamer
from streamer.cli.application import app
from streamer.models.definitions.options import TableOptions
from streamer.models.definitions.settings import Settings
from tests.harness.pages import PAGES, ROOT

TEXT = "\n".join(page.read_text() for page in PAGES)
SPANS = re.findall("`([^`\n]+)`", TEXT)
CALLS = {name: call for name, call in inspect.getmembers(Streamer, inspect.isfunction) if not name.startswith("_")}


def commands(group, prefix=""):
    for name, command in group.commands.items():
        yield from commands(command, f"{name} ") if hasattr(command, "commands") else [prefix + name]


def test_each_call_setting_and_option_is_named():
    words = {word for span in SPANS for word in re.findall(r"\w+", span)}
    assert {*CALLS, *Settings.model_fields, *TableOptions.model_fields} - words == set()


def test_each_command_is_named():
    named = [f"{span.removeprefix('streamer ')} " for span in SPANS]
    all = commands(typer.main.get_command(app))
    assert [command for command in all if not any(span.startswith(f"{command} ") for span in named)] == []


def test_a_call_is_shown_with_its_own_arguments():
    wrong = []
    for name, listed in re.findall(r"`(?:st\.)?(\w+)\(([^`()]*)\)`", TEXT):
        if name in CALLS and "..." not in listed:
            shown = {part.strip(" *").partition("=")[0] for part in listed.split(",")} - {""}
            wrong += [(name, argument) for argument in shown - set(inspect.signature(CALLS[name]).parameters)]
    assert wrong == []


def test_the_reference_lists_just_the_codes_that_are_raised():
    source = "\n".join(file.read_text() for part in ("streamer", "cdc") for file in (ROOT / part).rglob("*.py"))
    raised = set(re.findall(r'(?:Error|Fault)\(\s*"([A-Z_]{4,})",', source))
    table = (ROOT / "docs/reference.md").read_text().partition("| Class | Streamer's codes |")[2].partition("\n\n")[0]
    listed = set(re.findall("`([A-Z_]+)`", table))
    assert (raised - listed, {code for code in listed if f'"{code}"' not in source}) == (set(), set())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
