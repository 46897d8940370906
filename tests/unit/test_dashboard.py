"""The dashboard, through Textual's pilot."""

import asyncio
from contextlib import asynccontextmanager
from functools import wraps

import pytest

from streamer.cli.dashboard.app import Dashboard
from tests.harness.dashboards import screen, until
from tests.harness.homes import record, troubled


@pytest.fixture
def home(tmp_path):
    return troubled(tmp_path)


def piloted(test):
    return wraps(test)(lambda *arguments, **keywords: asyncio.run(test(*arguments, **keywords)))


@asynccontextmanager
async def opened(st, size=(80, 24)):
    async with Dashboard(st, interval=0.2).run_test(size=size, notifications=True) as pilot:
        await until(pilot, "service stopped")
        await until(pilot, "q Quit")  # Textual draws the footer a frame later.
        yield pilot


def names(pilot):
    return [line.split()[0] for line in screen(pilot).splitlines()[3:7] if line.strip()]


@piloted
async def test_every_view_fits_a_small_terminal_and_keeps_text_as_text(home):
    wanted = [
        "STALE",
        "└── totals",
        "DIFFERENTIAL",
        "delta",
        "No refresh has run lately",
        "blown",
        "refresh_failed",
        "To do:",
    ]
    async with opened(home) as pilot:
        assert all(word in screen(pilot) for word in ("8 Health", "q Quit", "█▂▄", "[bold red]x[/]", r"\x1b"))
        for number, text in enumerate(wanted, 1):
            await pilot.press(str(number))
            await until(pilot, text)
            assert "\x1b" not in screen(pilot)


@piloted
async def test_it_sorts_and_filters_and_the_cursor_stays_on_its_table(home):
    async with opened(home) as pilot:
        assert names(pilot) == ["broken", "bulk", "sales", "totals"]
        await pilot.press("j", "s", "s", "s")
        assert names(pilot)[:2] == ["sales", "bulk"]
        await pilot.press("S")
        assert names(pilot)[2:] == ["bulk", "sales"]
        await pilot.press("enter")
        await until(pilot, "bulk: SUSPENDED")
        await pilot.press("escape", "slash", *"sal", "enter")
        assert names(pilot) == ["sales"]
        await pilot.press("escape")
        assert len(names(pilot)) == 4


@piloted
async def test_keys_pause_and_resume_a_table_and_a_refusal_is_shown(home):
    async with opened(home, (160, 50)) as pilot:
        await pilot.press("j", "j", "p", "n", "P")
        await until(pilot, "sales is not suspended")
        await pilot.press("p", "y")
        await until(pilot, "2 suspended")
        assert home.status("sales")[0].status == "SUSPENDED"
        await pilot.press("P")
        await until(pilot, "1 suspended")
        record(home, "sales", "REINITIALIZE", reason="someone wrote it")
        await pilot.press("3")
        await until(pilot, "someone wrote it")
