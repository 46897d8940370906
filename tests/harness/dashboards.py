"""Reading the dashboard's screen."""

import time


def screen(pilot):
    return "\n".join(strip.text for strip in pilot.app.screen._compositor.render_strips())


async def until(pilot, text, seconds=120):
    deadline = time.monotonic() + seconds
    while text not in screen(pilot):
        assert time.monotonic() < deadline, screen(pilot)
        await pilot.pause(0.05)
