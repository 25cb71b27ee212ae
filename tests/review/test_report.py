import base64
import io
import re
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from newkind import Review
from newkind.core.card import Cluster
from newkind.core.tables import write_table
from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.runs import results as results_module
from newkind.runs.report import survey, thumbnails
from newkind.runs.report.flaws import Flaws, find_flaws
from newkind.runs.report.layout import lay_out
from newkind.runs.report.page import render_report
from newkind.runs.run import Run
from tests.runs.synthetic import MARKUP, blobs, means, newkind, old_and_new, small_run, write_run


def apply(run, lines):
    (run / "names.csv").write_text(
        "run,cluster,name\n" + "".join(f"run-12e45678,{x}\n" for x in lines)
    )
    newkind("name", run, run / "names.csv")


def write_report(results, card, dataset):
    render_report(results.run / "report.html", results, card, None, dataset)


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


@pytest.mark.browser
def test_the_page_shows_what_was_found_and_keeps_names_as_text(run, visit):
    page = visit(run)
    assert page.inner_text("h1") == "3 new classes in 52 unlabelled images"
    assert page.locator("h2").all_inner_texts() == [
        *("New classes", "Candidates", "Old classes", "Map", "Training", "Confidence"),
        *("Likely label mistakes", "Doubtful pictures", "Skipped files"),
    ]
    assert "12 images" in page.text_content("#cluster-2 .facts")
    assert page.locator("#cluster-2 .row img").count() == 12
    assert colours(page.locator("#cluster-2 .row img")) == {(0, 0, 2)}
    assert page.locator("#cluster-2 .neighbour img").count() == 2
    assert "1 more cluster: new-011" in page.text_content("#new")
    assert page.text_content("#cluster-0 h3") == MARKUP
    assert page.locator("img[src=x]").count() == 0
    assert "chosen: 6" in page.text_content("#training")
    assert "16 predictions of old classes" in page.text_content("#confidence")
    assert page.locator("#mistakes .path").all_text_contents() == ["known/green/0/0 é.png"]
    assert "Looks like cat" in page.text_content("#mistakes")
    assert "broken.png" in page.text_content("#skipped")


@pytest.mark.browser
def test_merged_clusters_are_one_class_everywhere_until_they_are_reset(run, visit):
    apply(run, ["2,sky", "5,sky", "9,cat"])
    page = visit(run)
    assert page.inner_text("h1") == "1 new class in 52 unlabelled images"
    assert page.locator("#new h3").all_text_contents() == ["sky"]
    assert re.fullmatch("24 images .* clusters 2, 5", page.text_content("#cluster-2 .facts"))
    assert page.text_content("#cluster-1 .facts").startswith("20 images")
    assert set(page.evaluate("dots().map(dot => dot[2])")) == {0, 1, 2}
    newkind("name", run, "--reset")
    page.reload()
    assert "sky" not in page.text_content("main")


@pytest.mark.browser
def test_a_dot_on_the_map_leads_to_its_file_and_class(run, visit):
    page = visit(run)
    x, y, _ = page.evaluate("dots().find(dot => dot[2] === 5)")
    page.hover("canvas", position={"x": x, "y": y})
    assert page.inner_text("#tip h3") == "new-005"
    assert colours(page.locator("#tip img")) == {(2, 2, 0)}
    page.click("canvas", position={"x": x, "y": y})
    assert page.inner_text("#picked code").startswith("yellow/")
    page.click("#picked a")
    assert page.url.endswith("#cluster-5")


@pytest.mark.browser
def test_long_names_stay_distinct_and_a_narrow_window_keeps_its_links(run, visit):
    names = [f"a long name that differs {only} in its very middle" for only in ("only", "just")]
    apply(run, [f"2,{names[0]}", f"5,{names[1]}"])
    page = visit(run)
    assert page.evaluate("[2, 5].map(id => shortNames().get(id))") == names
    page.set_viewport_size({"width": 900, "height": 700})
    assert all(link.bounding_box()["x"] < 850 for link in page.locator("nav a").all())


@pytest.mark.browser
def test_a_class_too_rare_for_a_cluster_is_the_first_candidate(tmp_path, visit):
    features, labels, truth = blobs([60, 60, 9], old=2)
    run = write_run(tmp_path, features, labels, means(features, truth)[:2], old_and_new("ab", []))
    write_report(*run, None)
    page = visit(tmp_path)
    assert page.inner_text("h1").startswith("No large new class, and")
    assert "Look for rare classes" in page.inner_text("#new")
    shown = page.locator(".candidate").first.locator(".absent").all_text_contents()
    assert {truth[int(path[:5])] for path in shown} == {2}


def test_blank_cut_off_and_copied_pictures_are_flagged(tmp_path):
    pile, random = tmp_path / "pile", np.random.default_rng(0)
    pile.mkdir()
    photos = [
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((96, 96))
        for _ in range(5)
    ]
    photos[1].paste("grey", (0, 40, 96, 96))
    photos += [photos[0].resize((80, 80)), photos[2].resize((80, 80)), Image.new("RGB", (96, 96))]
    for number, photo in enumerate(photos):
        photo.save(pile / f"{number}.png")
    (tmp_path / "known/a").mkdir(parents=True)
    (pile / "4.png").rename(tmp_path / "known/a/4.png")
    pack(tmp_path / "known", pile, tmp_path / "shards")
    dataset = Dataset(tmp_path / "shards")
    numbers = np.array([int(dataset.path(row)[-5]) for row in range(len(dataset))])
    features = np.eye(8, dtype=np.float32)[np.where(numbers == 5, 0, numbers)]  # 6 is unlike 2
    results, _ = write_run(
        *(tmp_path / "run", features, dataset.labels, features[:1], old_and_new("a", [])),
        digests=dataset.digests,
    )
    flaws = find_flaws(results, dataset)
    assert (numbers[flaws.blank].tolist(), numbers[flaws.half_missing].tolist()) == ([7], [1])
    assert [set(numbers[list(pair)]) for pair in flaws.copies] == [{0, 5}]


@pytest.mark.browser
def test_a_later_round_with_no_new_class_no_log_and_no_pictures_still_opens(tmp_path, visit):
    features, labels, truth = blobs([6, 6, 1], old=3)
    pairs = [(8, "owl"), (3, "owl"), (40, "cat")]
    clusters = [Cluster(id=id, label=label, status="old") for id, label in pairs]
    (tmp_path / "candidates.csv").write_text("candidate,path\n")
    write_report(*write_run(tmp_path, features, labels, means(features, truth), clusters), None)
    page = visit(tmp_path)
    assert page.inner_text("h1") == "No new classes in 6 unlabelled images"
    assert "too small to see" in page.inner_text("#new")
    assert page.locator("article h3").all_text_contents() == ["cat", "owl"]
    assert page.text_content("#cluster-8 .facts").startswith("6 images")
    assert "could not be shown" in page.inner_text(".notice")


def text_of(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    return " ".join(re.sub("<[^>]+>", " ", page.partition("<main>")[2]).split())


def test_the_counts_add_up_after_decisions_and_junk(run):
    review = Review(run)
    white = [f"white/{n // 6}/{n % 6} é.png" for n in range(12)]
    review.decide(dict.fromkeys(white, "junk") | {"blue/0/0 é.png": "cat"})
    review.decide({"known/green/0/0 é.png": "junk"})
    review.publish()
    text = text_of(run)

    def counts(pattern):
        return [int(number) for number in re.findall(pattern, text)]

    [in_new] = counts(r"(\d+) images \(\d+%\) in new classes")
    [in_old] = counts(r"(\d+) in the 2 old classes, with 7 labelled images")
    [in_junk] = counts(r"(\d+) in junk")
    assert text.startswith("2 new classes in 52 unlabelled images")
    assert in_junk >= 12 and in_new + in_old + in_junk == 52
    assert sum(counts(r"(\d+) images(?:, \d+ of them decided| · \d+% confidence)")) == 52
    assert sum(counts(r"· (\d+) labelled")) == 7
    assert sum(counts(r"(\d+) of them decided")) == 13
    assert "decided 13 images, and the model predicted 39" in text
    assert sum(counts(r"(\d+) predictions of")) == 39
    assert "began with 6 clusters, old and new. This page shows 4 classes" in text


def test_the_page_names_no_secret_no_folder_and_no_other_file(tmp_path):
    names = ["https://u:SECRET@example.org/{}.jpg?sig=SECRET", "/home/SECRET/{}.jpg"]
    paths = [names[row % 2].format(row) for row in range(100)]
    results, card = small_run(tmp_path, paths=paths)
    results.summary = results.summary.model_copy(update={"backbone": "/home/SECRET/dino"})
    skipped = [
        ("SECRET consent.pdf", "not an image"),
        ("notes.SECRET", "not an image"),
        ("/home/SECRET/lost.jpg", "no label on line 3 of /home/SECRET/labels.csv"),
        (names[0].format("gone"), "cannot be read"),
    ]
    write_table(tmp_path / "skipped.csv", ("path", "reason"), skipped)
    write_report(results, card, None)
    assert "SECRET" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    for shown in ("4 files", "1 .pdf, 1 other", "lost.jpg no label on line 3 of labels.csv"):
        assert shown in text_of(tmp_path)
    assert "https://example.org/gone.jpg" in text_of(tmp_path)


def test_the_pictures_survive_a_rewrite_away_from_the_shards(run):
    def pictures():
        return re.findall("<img [^>]+>", (run / "report.html").read_text(encoding="utf-8"))

    before = pictures()
    write_report(Run(run).results, Run(run).card, None)
    assert len(before) > 40
    assert pictures() == before


@pytest.mark.slow
def test_700_classes_of_pictures_that_do_not_compress_stay_under_30_mb(tmp_path, monkeypatch):
    # To be quick, this checks that one such picture keeps to its allowance, then repeats it.
    noise = np.random.default_rng(0).integers(256, size=(160, 160, 3), dtype=np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "BMP")
    allowance = thumbnails.BUDGET_BYTES // thumbnails.MAX_COUNT
    made = thumbnails._make(SimpleNamespace(read=lambda row: file.getvalue()), 0, allowance, None)
    assert allowance / 4 < len(base64.b64decode(made)) <= allowance
    monkeypatch.setattr(thumbnails, "_make", lambda _, row, most, levels: "A" * (most * 4 // 3))
    monkeypatch.setattr(survey, "MAP_POINTS", 200)
    monkeypatch.setattr("newkind.runs.report.page.find_flaws", lambda *_: Flaws([], [], []))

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
    assert np.array_equal(pieces.map.embeddings, whole.map.embeddings)
    assert len(pieces.map.embeddings) == 30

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
