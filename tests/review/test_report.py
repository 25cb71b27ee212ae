import base64
import io
import os
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from newkind.core.card import Cluster, ModelCard
from newkind.review.report import survey, thumbnails
from newkind.review.report.layout import lay_out
from newkind.review.report.page import write_report
from newkind.runs import results as results_module
from newkind.runs.assignments import open_run
from tests.runs.synthetic import MARKUP, blobs, means, newkind, old_and_new, small_run, write_run


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("chromium is not on PATH, so the report was not tried in a browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens a run's report offline. Any error, or request for another file, fails the test."""
    context, problems = browser.new_context(offline=True), []

    def visit(run):
        page, address = context.new_page(), (run / "report.html").as_uri()
        page.on("pageerror", problems.append)
        page.on("console", problems.append)
        allowed = (address, "data:", "blob:")
        page.on("request", lambda r: r.url.startswith(allowed) or problems.append(r.url))
        page.goto(address)
        return page

    yield visit
    context.close()
    assert not problems


def colours(images):
    sources = images.evaluate_all("images => images.map(image => image.src)")
    files = (io.BytesIO(base64.b64decode(source.partition(",")[2])) for source in sources)
    return {tuple(round(v / 128) for v in Image.open(file).getpixel((24, 24))) for file in files}


def test_the_page_shows_what_was_found_and_keeps_names_as_text(run, visit):
    page = visit(run)
    assert page.inner_text("h1") == "3 new classes in 52 unlabelled images"
    assert page.locator("h2").all_inner_texts() == [
        *("New classes", "Old classes", "Map", "Training", "Confidence"),
        *("Likely label mistakes", "Skipped files"),
    ]
    assert "12 images" in page.text_content("#cluster-2 .facts")
    assert page.locator("#cluster-2 .row img").count() == 12
    assert colours(page.locator("#cluster-2 .row img")) == {(0, 0, 2)}
    assert page.locator("#cluster-2 .neighbour img").count() == 2
    assert "1 more cluster: new-011" in page.text_content("#new")
    assert page.text_content("#cluster-0 h3") == MARKUP
    assert page.locator("img[src=x]").count() == 0
    assert "chosen: 6" in page.text_content("#training")
    assert "16 images called old" in page.text_content("#confidence")
    assert page.locator("#mistakes .path").all_text_contents() == ["known/green/0/0 é.png"]
    assert "Looks like cat" in page.text_content("#mistakes")
    assert "broken.png" in page.text_content("#skipped")


def test_names_typed_in_the_page_reach_the_model_and_come_back(run, visit, tmp_path):
    page = visit(run)
    name = '=HYPERLINK("猫"), <b>'
    for cluster, text in ((2, name), (5, f" {name.lower()}"), (9, "new-002")):
        page.fill(f"#cluster-{cluster} input", text)
    assert page.text_content("#cluster-2 output") == "Merges with new-005"
    assert page.locator("input:invalid").count() == 1
    page.fill("#cluster-9 input", "CAT")
    page.reload()
    assert page.text_content("#cluster-9 output") == "Joins the old class cat"
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(file := tmp_path / download.value.suggested_filename)
    assert "\"'=HYPERLINK" in file.read_text(encoding="utf-8")

    newkind("name", run, file)
    named = [(cluster.label, cluster.status) for cluster in ModelCard.load(run).clusters[2:5]]
    assert named == [(name, "new"), (name, "new"), ("cat", "old")]
    page.reload()
    assert page.input_value("#cluster-5 input") == name
    assert page.inner_text("#progress") == "3 of 3 named"


def test_a_dot_on_the_map_leads_to_its_class(run, visit):
    page = visit(run)
    x, y, _ = page.evaluate("dots().find(dot => dot[2] === 5)")
    page.hover("canvas", position={"x": x, "y": y})
    assert page.inner_text("#tip h3") == "new-005"
    assert colours(page.locator("#tip img")) == {(2, 2, 0)}
    page.click("canvas", position={"x": x, "y": y})
    assert page.url.endswith("#cluster-5")


def test_a_later_round_with_no_new_class_no_log_and_no_pictures_still_opens(tmp_path, visit):
    features, labels, truth = blobs([6, 6, 1], old=3)
    pairs = [(8, "owl"), (3, "owl"), (40, "cat")]
    clusters = [Cluster(id=id, label=label, status="old") for id, label in pairs]
    write_report(*write_run(tmp_path, features, labels, means(features, truth), clusters), None)
    page = visit(tmp_path)
    assert page.inner_text("h1") == "No new classes in 6 unlabelled images"
    assert page.locator("article h3").all_text_contents() == ["cat", "owl"]
    assert page.text_content("#cluster-8 .facts").startswith("6 images")
    assert "could not be shown" in page.inner_text(".notice")


def test_the_pictures_survive_a_rewrite_away_from_the_shards(run):
    def pictures():
        return re.findall("<img [^>]+>", (run / "report.html").read_text(encoding="utf-8"))

    before = pictures()
    write_report(*open_run(run), None)
    assert len(before) > 40
    assert pictures() == before


def test_700_classes_of_pictures_that_do_not_compress_stay_under_30_mb(tmp_path, monkeypatch):
    # To be quick, this checks that one such picture keeps to its allowance, then repeats it.
    noise = np.random.default_rng(0).integers(256, size=(160, 160, 3), dtype=np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "BMP")
    allowance = thumbnails.BUDGET_BYTES // thumbnails.MAX_COUNT
    made = thumbnails._make(SimpleNamespace(peek=lambda row: file.getvalue()), 0, allowance)
    assert allowance / 4 < len(base64.b64decode(made)) <= allowance
    monkeypatch.setattr(thumbnails, "_make", lambda _, row, most: "A" * (most * 4 // 3))
    monkeypatch.setattr(survey, "MAP_POINTS", 200)

    features, labels, truth = blobs([13] * 700, old=1)
    digests = np.arange(len(truth), dtype=np.uint64) % 3000  # each file is there three times
    clusters = old_and_new(["cat"], range(1, 700))
    run = write_run(tmp_path, features, labels, means(features, truth), clusters, digests=digests)
    write_report(*run, SimpleNamespace(digests=digests, location="here", notes=[], skipped=[]))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(page.encode()) < 30e6
    assert page.count("<article") == 700
    assert page.count("<img data-digest") >= 699 * 8


def test_the_survey_does_not_depend_on_how_the_images_are_split_into_blocks(tmp_path, monkeypatch):
    results, card = small_run(tmp_path)
    monkeypatch.setattr(survey, "MAP_POINTS", 30)
    whole = survey.Survey(results, card)
    monkeypatch.setattr(results_module, "BLOCK_ROWS", 7)
    pieces = survey.Survey(results, card)
    assert pieces.sizes.tolist() == [10, 10, 20, 20, 20]
    assert np.array_equal(pieces.map_embeddings, whole.map_embeddings)
    assert len(pieces.map_embeddings) == 30

    features, _, truth = blobs([20] * 5, old=2)
    closeness = np.where(truth == 3, features @ results.prototypes[3], -1)
    assert [e.row for e in pieces.typical[3]] == np.argsort(-closeness)[:6].tolist()
    assert [e.row for e in pieces.borderline[3]] == [e.row for e in whole.borderline[3]]


def test_the_nearest_old_class_is_the_nearest(tmp_path):
    features, labels, truth = blobs([20] * 5, old=3)
    features[truth == 4] = 0.7 * features[truth == 4] + 0.4 * features[truth == 1]
    clusters = old_and_new(["a", "b", "c"], [3, 4])
    found = survey.Survey(*write_run(tmp_path, features, labels, means(features, truth), clusters))
    assert found.nearest(4, np.arange(3)) == 1


def test_the_map_keeps_classes_together():
    features, _, truth = blobs([25] * 20, old=0)
    places = lay_out(features)
    distances = np.linalg.norm(places[:, None] - places, axis=2) + 9 * np.eye(len(places))
    assert (truth[distances.argmin(axis=1)] == truth).mean() > 0.97


@pytest.mark.parametrize("count", [0, 1, 3, 20])
def test_the_map_places_a_few_identical_images(count):
    places = lay_out(np.ones((count, 4), np.float32) / 2)
    assert places.shape == (count, 2)
    assert ((places >= 0) & (places <= 1)).all()
