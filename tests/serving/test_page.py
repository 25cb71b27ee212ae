import os
import shutil

import pytest

from newkind.core.card import ModelCard
from newkind.core.images import EXTENSIONS
from tests.serving.colours import picture
from tests.serving.servers import on_thread, rename
from tests.tiny import free_port

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

pytestmark = pytest.mark.browser

TOKEN = "P@ss wörd!*'()"
MARKUP = "<img src=x onerror=document.title='ran'>"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("chromium is not on PATH, so the page was not tried in a browser")
    expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        yield page


def test_a_person_signs_in_adds_images_and_reads_the_answers(page, model):
    rename(model, {1: MARKUP})
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url.removeprefix("blob:")))
    page.on("pageerror", errors.append)
    files = {
        "red.jpg": picture("red"),
        "blue.jpg": picture("new-002"),
        f"{MARKUP}.jpg": picture("green"),
        "white.jpg": picture((255, 255, 255)),
        "cut.jpg": picture("red")[:-8],
        "json.jpg": b'{"error": "not found"}',
    }
    with on_thread(model, token=TOKEN) as (client, _):
        page.goto(str(client.base_url))
        page.fill("#token", TOKEN)
        page.press("#token", "Enter")
        page.reload()
        expect(page.locator("#model")).to_contain_text("2 old and 2 new classes")
        page.set_input_files(
            "#files", [{"name": n, "mimeType": "image/jpeg", "buffer": b} for n, b in files.items()]
        )
        red, blue, green, white, cut, text = (page.locator("article").nth(n) for n in range(6))
        expect(red.locator(".best .label")).to_have_text("red")
        expect(red.locator(".best .confidence")).to_contain_text("%")
        expect(red.locator(".alternative")).to_have_count(3)
        expect(red.locator(".unfamiliar")).to_have_count(0)
        expect(blue.locator(".best .status")).to_have_text("new")
        expect(green.locator(".best .label")).to_have_text(MARKUP)
        expect(green.locator(".name")).to_have_text(f"{MARKUP}.jpg")
        expect(white).to_contain_text("Unfamiliar")
        expect(cut).to_contain_text("the JPEG is cut off")
        expect(text).to_contain_text("not a JPEG")

        dropped = page.evaluate_handle(
            """bytes => {
                const transfer = new DataTransfer();
                transfer.items.add(new File([new Uint8Array(bytes)], "dropped.jpg"));
                return transfer;
            }""",
            list(picture("new-003")),
        )
        page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
        expect(page.locator("article").first.locator(".best .label")).to_have_text("new-003")

        assert page.title() == "newkind"
        page.click("text=API docs")
        expect(page.locator(".opblock").first).to_contain_text("/predict")
        page.locator(".opblock-summary").first.click()
        expect(page.locator(".opblock").first).to_contain_text("alternatives")

    assert not errors
    assert all(url.startswith(str(client.base_url)) for url in requests)


def test_the_page_keeps_up_with_the_token_the_server_and_the_model(page, model, tmp_path):
    def add(colour):
        file = {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": picture(colour)}
        page.set_input_files("#files", [file])

    labels, problems, port = page.locator(".best .label"), page.locator(".bad"), free_port()
    with on_thread(model, port, token="secret") as (client, _):
        page.goto(str(client.base_url))
        page.fill("#token", "wrong")
        page.press("#token", "Enter")
        add("red")
        expect(page.locator("#token-error")).to_have_text("That is not the token.")
        expect(page.locator("article")).to_contain_text("Waiting for the token")
        page.fill("#token", "secret")
        page.press("#token", "Enter")
        expect(labels).to_have_text(["red"])
        expect(page.locator("#storage")).to_have_text("They are not stored.")

    add("green")
    expect(page.locator("#notice")).to_contain_text("cannot be reached")
    with on_thread(model, port, capture=str(tmp_path / "kept")):
        expect(labels).to_have_text(["green", "red"])
        expect(problems).to_have_text([""] * 3)
        expect(page.locator("#storage")).to_contain_text("keeps some images")

        card = ModelCard.load(model)
        calibration = card.calibration.model_copy(update={"cluster_mix": (0.5, 0, 0.5, 0)})
        card.model_copy(update={"calibration": calibration}).save(model)
        rename(model, {0: "crimson"})
        expect(labels).to_have_text(["green", "crimson"])
        expect(page.locator("#model")).to_contain_text("2 old and 1 new classes")


def test_a_dropped_folder_gives_its_images(page, colour_run, tmp_path):
    (tmp_path / "photos/deep").mkdir(parents=True)
    for extension in EXTENSIONS:
        (tmp_path / f"photos/deep/a{extension}").write_bytes(picture("green"))
    (tmp_path / "photos/notes.txt").write_text("no image")
    (tmp_path / "empty").mkdir()
    browser = page.context.new_cdp_session(page)

    def drop(name):
        data = {"items": [], "files": [str(tmp_path / name)], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            browser.send(
                "Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 200, "data": data}
            )

    with on_thread(colour_run) as (client, _):
        page.goto(str(client.base_url))
        drop("empty")
        expect(page.locator("#drop-error")).to_contain_text("no image")
        drop("photos")
        expect(page.locator("article .best .label")).to_have_text(["green"] * len(EXTENSIONS))
        expect(page.locator("#drop-error")).to_contain_text("image: notes.txt.")


def test_after_a_swap_no_old_answer_shows_and_a_new_file_goes_first(page, model):
    def files(colour, count):
        return [{"name": "a.jpg", "mimeType": "image/jpeg", "buffer": picture(colour)}] * count

    labels, held = page.locator(".best .label"), []
    with on_thread(model) as (client, _):
        page.goto(str(client.base_url))
        page.set_input_files("#files", files("red", 12))
        expect(labels).to_have_text(["red"] * 12)

        page.route("**/predict", lambda route: held.append(route))
        expect(page.locator("#model")).to_contain_text(rename(model, {0: "crimson"}).id)
        assert labels.count() == 0

        page.set_input_files("#files", files("green", 1))
        for position in (0, 4):  # one of the four under way, and the one that takes its place
            while len(held) <= position:
                page.wait_for_timeout(10)
            held[position].continue_()
        expect(labels).to_have_text(["green", "crimson"])
