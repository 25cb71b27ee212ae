"""Driving the review page as a person does."""

import re

from playwright.sync_api import expect

expect.set_options(timeout=30_000)


def tiles(page, selected=None):
    return page.get_by_role("listbox", name="Images").get_by_role("option", selected=selected)


def shown_paths(page, count):
    """Of the tiles, once there are `count` and all have their details."""
    expect(page.locator(".tile[title]")).to_have_count(count)
    return tiles(page).evaluate_all("tiles => tiles.map(tile => tile.title)")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def heading(page):
    return page.get_by_role("heading", level=1)


def settled(page, toast=""):
    expect(page.locator(".top")).to_have_attribute("aria-busy", "false")
    expect(page.locator("[role=status] .toast")).to_contain_text(toast)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def choose(page, typed):
    """Straight after the key that opens the picker, with no wait."""
    page.keyboard.type(typed)
    page.keyboard.press("Enter")


def drag(page, *places):
    page.mouse.move(*places[0])
    page.mouse.down()
    for place in places[1:]:
        page.mouse.move(*place, steps=3)
    page.mouse.up()


def middle(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


class Held:
    """Keeps the page's requests to a route from the server, until `release`."""

    def __init__(self, page, route):
        self._waiting = []
        page.route(re.compile(f"/api/{route}"), self._take)

    def _take(self, route):
        if self._waiting is None:
            route.continue_()
        else:
            self._waiting.append(route)

    def release(self):
        waiting = self._waiting
        self._waiting = None
        for route in waiting:
            route.continue_()
