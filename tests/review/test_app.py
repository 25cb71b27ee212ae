"""The app's page, in a real browser, against the real command."""

import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from newkind.core.card import ModelCard
from tests.review.apps import BLUE, YELLOW, launched
from tests.runs.synthetic import MARKUP, blobs, means, old_and_new, write_run

expect.set_options(timeout=30_000)


@pytest.fixture
def open_app(browser):
    """Starts the app on a run. A script error, or a request to anywhere else, fails the test."""
    problems = []
    with ExitStack() as stack:

        def open_app(run, view="", *options):
            process, address, script = stack.enter_context(launched(run, *options))
            context = stack.enter_context(
                browser.new_context(viewport={"width": 900, "height": 800})
            )
            context.on("weberror", lambda error: problems.append(error.error))
            context.on("request", lambda r: r.url.startswith(address) or problems.append(r.url))
            page = context.new_page()
            page.goto(f"{address}/#{view}")
            return page, script, process

        yield open_app
    assert not problems


def tiles(page, selected=None):
    return page.get_by_role("listbox", name="Images").get_by_role("option", selected=selected)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def settled(page, toast):
    expect(page.locator(".toast")).to_contain_text(toast)
    expect(page.locator(".top")).to_have_attribute("aria-busy", "false")


def choose(page, typed):
    page.get_by_role("combobox").fill(typed)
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


def test_selecting_deciding_naming_undoing_and_publishing(run, open_app):
    page, app, _ = open_app(run, "class=new-002")
    expect(tiles(page)).to_have_count(12)
    tiles(page).nth(1).click()
    tiles(page).nth(4).click(modifiers=["Shift"])
    expect(tiles(page, selected=True)).to_have_count(4)
    page.keyboard.press("Escape")
    expect(tiles(page, selected=True)).to_have_count(0)
    drag(page, middle(tiles(page).nth(0)), middle(tiles(page).nth(6)))
    expect(tiles(page, selected=True)).to_have_count(4)  # two rows of two, in five columns
    page.keyboard.press("c")
    settled(page, "4 images in new-002")
    expect(page.get_by_role("img", name="Decided")).to_have_count(4)

    page.keyboard.press("ArrowRight")
    page.keyboard.press("Shift+ArrowRight")
    expect(tiles(page, selected=True)).to_have_count(2)
    page.keyboard.press("m")
    choose(page, "CA")
    settled(page, "2 images in cat")
    page.keyboard.press("Control+z")
    settled(page, "Undone")
    expect(tiles(page)).to_have_count(12)

    page.keyboard.press("r")
    choose(page, "<b>sky</b> #1")
    expect(page.get_by_role("heading", level=1)).to_contain_text("<b>sky</b> #1")
    page.reload()
    expect(tiles(page)).to_have_count(12)
    expect(page.locator("nav")).to_contain_text(MARKUP)
    assert page.locator("img[src=x]").count() == 0

    tiles(page).first.dblclick()
    expect(page.locator("dialog .path")).to_have_text(re.compile("blue/"))
    expect(page.locator(".stage img")).to_have_js_property("naturalWidth", 48)
    page.keyboard.press("j")
    settled(page, "1 image in junk")
    page.keyboard.press("Escape")

    button(page, "Publish…").click()
    button(page, "Publish").click()
    expect(page.get_by_role("heading", name="Published")).to_be_visible()
    assert {"<b>sky</b> #1", "junk"} < {c.label for c in ModelCard.load(run).clusters}
    assert (run / "assignments.csv").read_bytes() == app.csv()
    assert page.evaluate("document.documentElement.scrollWidth") == 900


def test_the_queue_the_spot_check_pairs_and_mistakes(run, open_app):
    page, app, _ = open_app(run)
    expect(tiles(page)).to_have_count(20)
    shown = [tile.get_attribute("title") for tile in tiles(page).all()]
    tiles(page).nth(0).click()
    page.keyboard.press("j")
    settled(page, "1 image in junk")
    tiles(page).nth(1).click()
    page.keyboard.press("s")
    button(page, "Confirm the other 18").click()
    settled(page, "18 images")
    people = {path for path, row in app.rows().items() if row["source"] == "person"}
    assert people == set(shown) - {shown[1]} and app.labels(shown[:1]) == {"junk"}
    expect(button(page, "Confirm all 20")).to_be_visible()

    page.get_by_role("link", name="How right is the rest?").click()
    expect(page.get_by_role("heading", name="Spot check")).to_be_visible()
    tiles(page).first.click()
    page.keyboard.press("n")
    choose(page, "odd one")
    expect(tiles(page).first).to_contain_text("odd one")
    button(page, "Confirm all 20").click()
    expect(page.locator(".progress")).to_contain_text("the rest 95% right (76\N{EN DASH}100%)")

    page.get_by_role("link", name="Same class?").click()
    expect(page.locator(".pair h2 a")).to_have_count(2)
    first, second = page.locator(".pair h2 a").all_text_contents()
    page.keyboard.press("y")
    settled(page, f"Merge {first} into {second}")
    assert first not in app.sizes()

    page.get_by_role("link", name="Label mistakes").click()
    expect(page.get_by_title("known/green/0/0 é.png")).to_contain_text("Looks like cat")


def test_a_lasso_selects_and_a_point_shows_its_image(run, open_app):
    page, app, _ = open_app(run, "map")
    expect(page.locator("canvas")).to_be_visible()
    box, places = page.locator("canvas").bounding_box(), app.get("map")
    yellow = [
        (box["x"] + 32 + x * (box["width"] - 64), box["y"] + 32 + y * (box["height"] - 64))
        for x, y, label in zip(places["x"], places["y"], places["classes"], strict=True)
        if places["labels"][label] == "new-005"
    ]
    page.mouse.move(*yellow[0])
    expect(page.locator(".tip .path")).to_have_text(re.compile("yellow/"))
    expect(page.locator(".tip img")).to_have_js_property("naturalWidth", 48)
    (left, right), (top, bottom) = ((min(v) - 4, max(v) + 4) for v in zip(*yellow, strict=True))
    drag(page, (left, top), (right, top), (right, bottom), (left, bottom))
    expect(button(page, "12 selected")).to_be_visible()
    page.keyboard.press("n")
    choose(page, "sun")
    settled(page, "12 images in sun")
    assert app.labels(YELLOW) == {"sun"} and app.labels(BLUE) == {"new-002"}


def test_a_candidate_is_accepted_and_grown_and_a_long_grid_stays_small(tmp_path, open_app):
    features, labels, truth = blobs([400, 400, 120], old=2)
    write_run(tmp_path, features, labels, means(features, truth)[:2], old_and_new("ab", []))
    page, app, _ = open_app(tmp_path, "candidate=1")
    expect(page.get_by_role("alert")).to_contain_text("--shards")
    button(page, "Accept…").click()
    choose(page, "owl")
    for number in (1, 2, 4, 8, 6, 5):  # the rest of it fills five pages and a bit
        expect(page.locator(".heading")).to_contain_text(f"Page {number} of")
        page.keyboard.press("Control+a" if number > 5 else "Escape")
        button(page, "None belong" if number > 5 else "Add all 20").click()
    decided = len(app.get("state")["candidates"][0]["ids"]) + 4 * 20
    expect(page.locator(".empty")).to_contain_text(f"owl now has 120 images: {decided} that you")

    page.get_by_role("link", name="All images").click()
    expect(tiles(page).first).to_be_visible()
    page.keyboard.press("End")
    expect(tiles(page, selected=True)).to_have_attribute("title", app.listed()[-1]["path"])
    assert tiles(page).count() < 60


def test_a_token_another_tab_and_a_lost_server(run, open_app):
    page, _, process = open_app(run, "class=new-009", "--token", "sésame")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That is not the token.")
    page.get_by_label("Token").fill("sésame")
    page.keyboard.press("Enter")
    expect(tiles(page).first.locator("img")).to_have_js_property("naturalWidth", 48)

    other = page.context.new_page()
    other.goto(page.url)
    button(other, "Split…").click()
    other.get_by_label("Name of part 2").fill("snow")
    button(other, "Split").click()
    settled(other, "12 images in 2 classes")
    expect(page.locator("nav")).to_contain_text("snow")

    process.kill()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
