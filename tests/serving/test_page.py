import os
import shutil

import pytest

from tests.serving.models import picture
from tests.serving.servers import on_thread, rename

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
