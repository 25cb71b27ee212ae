"""The app's page, in a real browser, against a real server."""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from newkind.core.card import ModelCard
from tests.review.apps import BLUE, TOKEN, YELLOW, launched, on_thread
from tests.review.pages import (
    Held,
    button,
    choose,
    drag,
    heading,
    middle,
    press,
    settled,
    shown_paths,
    tiles,
)
from tests.review.wild import species
from tests.runs.synthetic import MARKUP

pytestmark = pytest.mark.browser


@pytest.fixture
def context(browser):
    """A script error, or a request to anywhere else, fails the test."""
    problems = []

    def check(request):
        if not request.url.startswith("http://127.0.0.1:"):
            problems.append(request.url)

    with browser.new_context(viewport={"width": 1000, "height": 800}) as context:
        context.on("weberror", lambda error: problems.append(error.error))
        context.on("request", check)
        yield context
    assert not problems


@pytest.fixture
def open_app(context):
    with ExitStack() as stack:

        def open_app(run, view="queue"):
            address, script = stack.enter_context(on_thread(run))
            page = context.new_page()
            page.goto(f"{address}/#token={TOKEN}&{view}")
            expect(heading(page).or_(page.locator(".empty h2"))).to_be_visible()
            return page, script

        yield open_app


def second_tab(page):
    other = page.context.new_page()
    other.goto(page.url)
    return other


def primary(page):
    return page.locator(".actions .primary")


def test_selecting_deciding_naming_undoing_and_publishing(run, open_app):
    page, _ = open_app(run, "class=new-002")
    shown_paths(page, 12)
    tiles(page).nth(1).click()
    tiles(page).nth(4).click(modifiers=["Shift"])
    expect(tiles(page, selected=True)).to_have_count(4)
    press(page, "Escape")
    drag(page, middle(tiles(page).nth(0)), middle(tiles(page).nth(6)))
    expect(tiles(page, selected=True)).to_have_count(4)  # two rows of two, in five columns
    press(page, "c")
    settled(page, "4 images in new-002")
    expect(page.get_by_role("img", name="Decided")).to_have_count(4)

    drag(page, middle(tiles(page).nth(11)), middle(page.locator("nav [data-class=cat]")))
    settled(page, "1 image in cat")
    press(page, "Control+z")
    settled(page, "Undone")
    expect(tiles(page)).to_have_count(12)

    press(page, "r")
    choose(page, "<b>sky</b> #1")
    expect(heading(page)).to_contain_text("<b>sky</b> #1")
    expect(page.locator(".toast")).not_to_contain_text("changed")
    page.reload()
    expect(tiles(page)).to_have_count(12)
    expect(page.locator("nav")).to_contain_text(MARKUP)
    assert page.locator("img[src=x]").count() == 0

    button(page, "Publish…").click()
    expect(page.get_by_role("row", name="<b>sky</b> #1")).to_contain_text("12")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert download.value.suggested_filename == "assignments.csv"
    button(page, "Publish").click()
    expect(page.get_by_role("heading", name="Published")).to_be_visible()
    assert "<b>sky</b> #1" in {cluster.label for cluster in ModelCard.load(run).clusters}


def test_keys_pressed_during_a_save_are_all_shown_at_once_and_all_saved(wild, open_app):
    page, app = open_app(wild)
    paths = shown_paths(page, 20)
    expect(primary(page)).to_be_enabled()
    saves = Held(page, "decisions")
    press(page, "ArrowRight", "j", "ArrowRight", "m")
    choose(page, "moose")
    press(page, *["ArrowRight", "c"] * 10, "ArrowRight", "m")
    expect(page.get_by_role("img", name="Decided")).to_have_count(12)
    saves.release()
    settled(page)
    choose(page, "MOOSE")
    settled(page, "1 image in moose")
    press(page, "m")  # with nothing selected, the name and its Enter must not act on the page
    choose(page, "jack")
    decided = app.decided()
    assert decided.keys() == set(paths[:13])
    assert [decided[paths[n]] for n in (0, 1, 12)] == ["junk", "moose", "moose"]


def test_no_image_is_skipped_when_one_leaves_the_grid(wild, open_app):
    page, app = open_app(wild, "all&show=undecided")
    first = app.listed(show="undecided")[:4]
    expect(tiles(page).nth(3)).to_have_attribute("title", first[3]["path"])
    press(page, "ArrowRight", "c", "ArrowRight", "j")
    settled(page, "junk")
    press(page, "ArrowRight", "x")
    settled(page, "Keep 1 image out")
    assert app.decided() == {first[0]["path"]: first[0]["label"], first[1]["path"]: "junk"}
    assert list(app.rejected()) == [first[2]["path"]]


@pytest.mark.parametrize(
    ("view", "key"),
    [("queue", "Enter"), ("sample", None), ("grow=new-002", "Enter"), ("pairs", "n")],
)
def test_a_second_press_does_not_answer_the_next_page(wild, open_app, view, key):
    page, app = open_app(wild, view)
    last = page.locator(".actions button").last
    expect(last).to_be_enabled()
    place = middle(last)
    page.clock.install()  # so that the half second is not as long as a busy machine makes it
    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 1)
    for _ in range(3):
        page.keyboard.press(key) if key else page.mouse.click(*place)
        settled(page)
        page.clock.run_for(150)
        page.wait_for_timeout(150)
        page.clock.run_for(150)
    assert len(app.history()) == 1


def test_a_spot_checks_corrections_outlast_a_reload_similar_and_another_tab(wild, open_app):
    page, app = open_app(wild, "sample")
    paths = shown_paths(page, 20)
    press(page, "ArrowRight", "j", "ArrowRight", "j", "Control+z")
    settled(page, "Undone")
    assert app.decided() == {paths[0]: "junk"}
    page.reload()
    tiles(page).nth(5).click()
    press(page, "l")
    expect(heading(page)).to_have_text("Similar images")
    app.post("rename", label="deer", name="roe")
    page.go_back()
    press(page, "Escape")
    expect(page.locator("nav")).to_contain_text("roe")
    assert shown_paths(page, 20) == paths
    button(page, "Confirm the other 19").click()
    expect(page.locator(".progress")).to_contain_text("the rest 95% right (76\N{EN DASH}100%)")
    assert app.decided().keys() == set(paths)
    assert "deer" not in app.sizes()


def test_undo_takes_back_this_tabs_step_and_returns_to_its_page(wild, open_app):
    page, app = open_app(wild)
    paths = shown_paths(page, 20)
    tiles(page).first.click()
    press(page, "s")
    button(page, "Confirm all 19").click()
    settled(page, "19 images")
    app.post("rename", label="new-003", name="crow")
    button(page, "Undo").click()
    settled(page, "Undone: Confirm 19")
    assert app.decided() == {}
    assert shown_paths(page, 19) == paths[1:]
    press(page, "Control+z")
    settled(page, "nothing to undo")
    press(page, "Control+Shift+z")
    settled(page, "Redone")
    assert app.decided().keys() == set(paths[1:])

    page.get_by_role("link", name="History").click()
    page.get_by_role("listitem").filter(has_text="Rename").get_by_role("button").click()
    settled(page, "Revert: Rename")
    assert "crow" not in app.sizes()
    assert len(app.decided()) == 19


def test_a_candidate_is_dismissed_or_accepted_and_grown(any_wild, open_app):
    page, app = open_app(any_wild, "candidates")
    cards = page.locator(".card")
    expect(cards).to_have_count(len(app.get("state")["candidates"]))
    button(cards.last, "Dismiss").click()
    settled(page, "Dismiss")

    card = cards.filter(has=page.get_by_title("owl_")).first
    first = card.locator("[data-id]").first
    rejected = int(first.get_attribute("data-id"))
    first.click()
    card.get_by_role("button", name="Accept the other").click()
    choose(page, "owl")
    expect(heading(page)).to_have_text("Grow owl")
    assert app.get("items", ids=rejected)["images"][0]["rejected"] == ["owl"]

    app.post("rename", label="owl", name="tawny")
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(heading(page)).to_have_text("Grow tawny")
    paths = shown_paths(page, 20)
    for n, path in enumerate(paths):
        if species(path) != "owl":
            tiles(page).nth(n).click()
    primary(page).click()
    settled(page, "out of tawny")
    assert "owl" not in app.sizes()
    assert {path for path in paths if species(path) != "owl"} <= app.rejected().keys()

    press(page, "Control+z")
    settled(page, "Undone")
    assert shown_paths(page, 20) == paths
    app.post("dissolve", label="tawny")
    page.evaluate("dispatchEvent(new Event('focus'))")
    page.get_by_role("link", name="Open the history").click()
    expect(page.get_by_role("listitem").first).to_contain_text("Dissolve tawny")


def test_merging_and_dissolving_never_happen_by_accident(wild, open_app):
    page, app = open_app(wild, "class=new-003")
    button(page, "Merge…").click()
    press(page, "Enter")
    choose(page, "fxo")
    expect(page.get_by_role("dialog")).to_contain_text("No other class")
    press(page, "Escape", "r")
    choose(page, "FOX")
    press(page, "Enter")
    expect(page.get_by_role("dialog", name="Merge new-003 into fox?")).to_be_visible()
    button(page, "Cancel").click()
    assert app.history() == []

    press(page, "ArrowRight", "n")
    choose(page, "crow")
    expect(page.get_by_role("region", name="Name the cluster?")).to_contain_text("new-003")
    button(page, "Yes, name them all").click()
    expect(heading(page)).to_contain_text("crow")
    button(page, "Dissolve…").click()
    expect(page.get_by_role("dialog")).to_contain_text("your 1 decision")
    assert "crow" in app.sizes()
    button(page, "Dissolve").click()
    settled(page, "Dissolve crow")
    press(page, "Control+z")
    expect(heading(page)).to_contain_text("crow")


def test_split_checks_its_names_and_stays_until_it_has_saved(any_wild, open_app):
    page, app = open_app(any_wild, "class=new-002")
    button(page, "Split…").click()
    page.get_by_label("Name of half 1").fill("Hat")
    page.get_by_label("Name of half 2").fill("hat ")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("different names")
    page.get_by_label("Name of half 2").fill("new-077")
    button(page, "Split").click()
    expect(page.locator("dialog .toast.error")).to_contain_text("for unnamed clusters")
    button(page, "Dismiss").click()

    page.get_by_label("Name of half 2").fill("hare")
    page.locator(".proposal [data-id]").last.click()
    saves = Held(page, "split")
    button(page, "Split").click()
    expect(button(page, "Saving…")).to_be_visible()
    saves.release()
    expect(heading(page)).to_have_text("Grow hare")
    assert list(app.rejected().values()) == [["hare"]]
    assert "new-002" not in app.sizes()


def test_the_full_size_view_moves_undoes_and_shows_messages(run, open_app):
    page, app = open_app(run, "class=new-002")
    paths = shown_paths(page, 12)
    tiles(page).first.dblclick()
    expect(page.locator(".stage img")).to_have_js_property("naturalWidth", 48)
    press(page, "m")
    choose(page, "cat")
    expect(page.locator("dialog .path")).to_have_text(paths[1])
    settled(page, "1 image in cat")
    page.get_by_role("dialog").get_by_role("button", name="Undo").click()
    expect(page.locator("dialog .path")).to_have_text(paths[0])
    press(page, "c", "j", "Control+z")
    expect(page.locator("dialog .toast")).to_contain_text("Undone: Put 1 image in junk")
    expect(page.locator("dialog .path")).to_have_text(paths[1])
    assert app.decided() == {paths[0]: "new-002"}


def test_the_map_selects_what_it_shows_and_keeps_its_zoom(run, open_app):
    page, app = open_app(run, "map")
    canvas = page.locator("canvas")
    expect(canvas).to_be_visible()
    box = canvas.bounding_box()
    places = app.get("map")
    yellow = [
        (box["x"] + 32 + x * (box["width"] - 64), box["y"] + 32 + y * (box["height"] - 64))
        for x, y, label in zip(places["x"], places["y"], places["classes"], strict=True)
        if places["labels"][label] == "new-005"
    ]
    (left, right), (top, bottom) = ((min(v) - 4, max(v) + 4) for v in zip(*yellow, strict=True))
    # From below, since the zoom buttons lie over the top corner.
    drag(page, (left, bottom), (left, top), (right, top), (right, bottom))
    press(page, "n")
    choose(page, "sun")
    settled(page, "12 images in sun")
    assert app.labels(YELLOW) == {"sun"} and app.labels(BLUE) == {"new-002"}

    page.evaluate("""() => {
        const draw = CanvasRenderingContext2D.prototype.drawImage;
        window.drawn = {};
        CanvasRenderingContext2D.prototype.drawImage = function (image, ...box) {
            window.drawn[image.src.match(/images.(\\d+)/)[1]] = box.slice(4, 6);
            draw.call(this, image, ...box);
        };
    }""")
    button(page, "Pictures").click()
    page.wait_for_function("() => Object.keys(drawn).length >= 5")
    for id, (x, y) in list(page.evaluate("drawn").items())[:5]:
        path = app.get("items", ids=id)["images"][0]["path"]
        page.mouse.click(box["x"] + x + 3, box["y"] + y + 40)
        page.mouse.move(box["x"] + x + 4, box["y"] + y + 40)
        expect(page.locator(".tip .path")).to_have_text(path)
        expect(tiles(page, selected=True)).to_have_attribute("title", path)

    button(page, "Zoom in").click()
    press(page, "l")
    button(page, "Back").click()
    expect(button(page, "Show all")).to_be_visible()
    expect(button(page, "Pictures")).to_have_attribute("aria-pressed", "true")


def test_back_keeps_the_place_and_filter_of_a_long_grid_that_stays_small(wild, open_app):
    page, app = open_app(wild, "all")
    button(page, "Doubtful first").click()
    expect(tiles(page).first).to_be_visible()
    press(page, "End")
    last = app.listed(order="doubtful")[-1]["path"]
    expect(tiles(page, selected=True)).to_have_attribute("title", last)
    assert tiles(page).count() < 60
    press(page, "l")
    button(page, "Back").click()
    expect(button(page, "Doubtful first")).to_have_attribute("aria-pressed", "true")
    expect(page.get_by_title(last)).to_be_in_viewport()


def test_a_search_is_narrowed_and_made_a_class_and_suggestions_wait_for_a_click(wild, open_app):
    page, app = open_app(wild)
    press(page, "/")
    choose(page, "OWL_0")
    shown_paths(page, 10)
    page.get_by_label("Folder").fill("north")
    press(page, "Enter")
    page.get_by_label("Taken from").fill("2024-03-03")
    assert shown_paths(page, 2) == ["north/owl_06.jpg", "north/owl_07.jpg"]
    button(page, "Make a class from this search…").click()
    button(page, "Accept…").click()
    choose(page, "owl")
    expect(heading(page)).to_have_text("Grow owl")
    assert app.decided() == {"north/owl_06.jpg": "owl", "north/owl_07.jpg": "owl"}

    state = app.get("state")
    for each in state["classes"]:
        each["suggestions"] = ["raven"]
    page.route("**/api/state?", lambda route: route.fulfill(json=state))
    page.get_by_role("link", name="new-003").first.click()
    button(page, "raven").click()
    expect(page.get_by_role("combobox")).to_have_value("raven")
    assert len(app.history()) == 1


def test_an_import_is_previewed_and_a_worse_or_failed_publish_is_not_silent(wild, open_app):
    page, app = open_app(wild, "history")
    file = wild.parent / "wrong.csv"
    rows = [f"{image['path']},fox" for image in app.images(text="deer")]
    file.write_text("\n".join(["path,label", *rows]))
    button(page, "Publish…").click()
    with page.expect_file_chooser() as chooser:
        button(page, "Import CSV…").click()
    chooser.value.set_files(file)
    expect(page.get_by_role("table", name="Examples")).to_contain_text("deer")
    assert app.history() == []
    button(page, "Import 40 decisions").click()

    expect(page.locator(".verdict")).to_contain_text("worse")
    before = ModelCard.load(wild).id
    button(page, "Publish").click()
    publishes = Held(page, "publish")
    button(page, "Publish anyway").click()
    press(page, "Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    moved = shutil.move(wild, wild.parent / "moved")
    publishes.release()
    expect(page.locator(".toast.error")).to_contain_text("Not published")
    assert ModelCard.load(moved).id == before


def test_every_view_fits_a_phone(run, open_app):
    page, app = open_app(run, "history")
    page.set_viewport_size({"width": 360, "height": 700})
    page.evaluate("location.hash = 'queue'")
    overflowing = """() => [...document.querySelectorAll("button, a, input, h1")].filter(
        each => each.getBoundingClientRect().right > innerWidth).map(each => each.outerHTML)"""
    expect(primary(page)).to_contain_text("Show the rest")
    press(page, "Enter")  # most of the page is below the screen, so this only scrolls
    page.wait_for_function("() => document.querySelector('.grid').scrollTop > 0")
    assert app.history() == []
    for name in ("Candidates", "Same class?", "Spot check", "Map", "History", "new-002"):
        button(page, "Menu").click()
        page.locator("nav").get_by_role("link", name=name).click()
        expect(page.locator("nav")).to_be_hidden()
        expect(page.get_by_role("status", name="Loading")).to_have_count(0)
        assert page.evaluate(overflowing) == []
    tiles(page).first.click()
    expect(button(page, "Similar")).to_be_in_viewport()
    assert page.evaluate(overflowing) == []


def test_the_printed_link_a_typed_token_the_docs_and_a_lost_server(run, context):
    with launched(run, "--token", " P@ssw0rd! (é*')\n") as (process, link, _):
        page = context.new_page()
        page.goto(link)
        expect(tiles(page).first.locator("img")).to_have_js_property("naturalWidth", 48)
        assert "token" not in page.url

        context.clear_cookies()
        other = second_tab(page)
        other.get_by_label("Token").fill("wrong")
        press(other, "Enter")
        expect(other.get_by_role("alert")).to_have_text("That is not the token.")
        other.get_by_label("Token").fill("P@ssw0rd! (é*') ")
        press(other, "Enter")
        expect(heading(other)).to_have_text("Queue")
        page.goto(link.split("#")[0] + "docs")
        expect(page.get_by_text("/api/decisions").first).to_be_visible()

        shown_paths(other, 20)
        process.kill()
        press(other, "ArrowRight", "j")
        expect(other.locator(".toast.error")).to_contain_text("Not saved. The server does not")
        expect(other.get_by_role("img", name="Decided")).to_have_count(0)
