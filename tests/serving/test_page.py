import os
import shutil

import pytest

from newkind.core.card import ModelCard
from tests.serving.models import picture
from tests.serving.servers import on_thread, rename
from tests.tiny import free_port

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

MARKUP = "<img src=x onerror=document.title='ran'>"


@pytest.fixture
def page():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("chromium is not on PATH, so the page was not tried in a browser")
    expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program).new_page()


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
    }
    with on_thread(model, token="secret") as (client, _):
        page.goto(str(client.base_url))
        page.fill("#token", "secret")
        page.press("#token", "Enter")
        expect(page.locator("#model")).to_contain_text("2 old and 2 new classes")
        page.set_input_files(
            "#files", [{"name": n, "mimeType": "image/jpeg", "buffer": b} for n, b in files.items()]
        )
        red, blue, green, white, cut = (page.locator("article").nth(n) for n in range(5))
        expect(red.locator(".best .label")).to_have_text("red")
        expect(red.locator(".best .confidence")).to_contain_text("%")
        expect(red.locator(".alternative")).to_have_count(3)
        expect(red.locator(".unfamiliar")).to_have_count(0)
        expect(blue.locator(".best .status")).to_have_text("new")
        expect(green.locator(".best .label")).to_have_text(MARKUP)
        expect(green.locator(".name")).to_have_text(f"{MARKUP}.jpg")
        expect(white).to_contain_text("Unfamiliar")
        expect(cut).to_contain_text("the JPEG is cut off")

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

    assert page.title() == "newkind" and not errors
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
    (tmp_path / "photos/deep/a.jpg").write_bytes(picture("green"))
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
        expect(page.locator("article .best .label")).to_have_text(["green"])
        expect(page.locator("#drop-error")).to_be_empty()
