"""`newkind words`, and what review and the report make of it."""

import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

import newkind as api
from newkind.core.errors import UserError
from newkind.runs import files
from newkind.runs.run import Run
from newkind.runs.words import open_words
from newkind.words.store import ImageEmbeddings
from tests.released.conftest import release, second_release  # noqa: F401
from tests.review.apps import TOKEN, Script, on_thread
from tests.review.pages import button, choose, heading, press
from tests.runs.synthetic import MARKUP, newkind
from tests.words.colours import BLACK, BLUE, YELLOW, write_colour_run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    file = tmp_path_factory.mktemp("names") / "names.txt"
    file.write_text(f"Blue\nyellow\nblack\nred\n{MARKUP.replace(' ', '')}\n")
    return file


@pytest.fixture(scope="module")
def _runs(siglip, vocabulary, tmp_path_factory):
    plain = write_colour_run(tmp_path_factory.mktemp("colours"))
    worded = shutil.copytree(plain, plain.with_name("worded"))
    newkind("words", worded, "--model", siglip.folder, "--vocabulary", vocabulary)
    return plain, worded


@pytest.fixture
def plain(_runs, tmp_path):
    return shutil.copytree(_runs[0], tmp_path / "plain run")


@pytest.fixture
def worded(_runs, tmp_path):
    return shutil.copytree(_runs[1], tmp_path / "worded")


def found(app, text, count, **query):
    return [image["path"] for image in app.get("search", text=text, count=count, **query)["images"]]


def suggestions(app):
    return {c["label"]: c["suggestions"] for c in app.get("state")["classes"] if c["suggestions"]}


def expected(app):
    return {c["expected"]: c for c in app.get("state")["candidates"] if c["expected"]}


def test_words_rank_the_pile_or_a_class_and_paths_are_still_found(worded):
    app = Script.in_process(worded)
    assert set(found(app, "Blue", 12)) == set(BLUE)
    assert set(found(app, "black", 6, label="new-004")) == set(BLACK)
    assert found(app, BLUE[3], 20) == [BLUE[3]]
    assert set(found(app, "shelf", 12)) == set(YELLOW)  # their folder
    assert app.get("search", text="blue")["by_words"]


def test_a_name_is_suggested_only_where_it_is_clear_and_is_never_applied(worded):
    app = Script.in_process(worded)
    assert suggestions(app) == {"new-002": ["Blue"], "new-003": ["yellow"]}  # white is not listed
    assert app.history() == []
    report = (worded / files.REPORT).read_text()
    assert "Suggested name: <b>Blue</b>" in report
    app.post("rename", label="new-002", name="navy")
    assert suggestions(app) == {"new-003": ["yellow"]}


def test_a_listed_name_is_a_candidate_until_a_class_has_it_or_it_is_dismissed(worded):
    app = Script.in_process(worded)
    before = expected(app)
    assert "red" not in before
    assert before["black"]["suggestions"] == ["black"]
    number = app.get("state")["candidates"].index(before["black"]) + 1
    assert {image["path"] for image in app.listed(candidate=number)} == set(BLACK)
    app.decide(BLUE[:2], "blue")
    app.post("dismiss", ids=before["black"]["ids"])
    assert not {"Blue", "black"} & set(expected(app))
    assert "yellow" in expected(app)


def test_where_words_miss_the_old_classes_nothing_is_suggested(siglip, vocabulary, tmp_path):
    run = write_colour_run(tmp_path, old_names=("green", "red"))  # the wrong way round
    printed = newkind("words", run, "--model", siglip.folder, "--vocabulary", vocabulary)
    app = Script.in_process(run)
    assert suggestions(app) == expected(app) == {}
    for text in (printed, app.get("state")["words"]["note"], (run / files.REPORT).read_text()):
        assert text.count("No names are suggested") == 1


def test_without_words_search_names_the_command_and_sees_when_it_has_run(siglip, plain):
    app = Script.in_process(plain)
    reply = app.get("search", text="blue")
    assert reply["ids"] == []
    assert f"newkind words '{plain}'" in reply["note"]
    newkind("words", plain, "--model", siglip.folder)
    assert set(found(app, "blue", 12)) == set(BLUE)
    assert "goldfish" in open_words(plain).manifest.names


def test_a_stopped_command_goes_on_where_it_was(siglip, vocabulary, plain, monkeypatch):
    monkeypatch.setattr("newkind.trainer.words.CHUNK_ITEMS", 16)
    monkeypatch.setattr("newkind.trainer.data.encoder.BLOCK_IMAGES", 8)
    add = ImageEmbeddings.add
    saved = []

    def add_or_stop(self, digests, embeddings):
        add(self, digests, embeddings)
        saved.extend(digests.tolist())
        if len(saved) == 32:
            raise UserError("stopped")

    monkeypatch.setattr(ImageEmbeddings, "add", add_or_stop)
    command = ("words", plain, "--model", siglip.folder, "--vocabulary", vocabulary)
    with pytest.raises(UserError, match="stopped"):
        newkind(*command)
    assert open_words(plain) is None
    newkind(*command)
    assert sorted(saved) == sorted(Run(plain).items.digests.tolist())
    assert set(found(Script.in_process(plain), "blue", 12)) == set(BLUE)


def test_a_run_on_another_machine_suggests_and_gets_its_encoder_back(worded, tmp_path, monkeypatch):
    monkeypatch.setenv("NEWKIND_CACHE", str(tmp_path / "empty"))
    app = Script.in_process(worded)
    assert suggestions(app)["new-002"] == ["Blue"]
    assert "newkind words" in app.get("search", text="blue")["note"]
    newkind("words", worded)  # with the model and the list that it had
    assert set(found(app, "blue", 12)) == set(BLUE)
    assert suggestions(app)["new-002"] == ["Blue"]


def test_damaged_words_stop_neither_review_nor_the_report(worded):
    [names] = (worded / files.WORDS).glob("names-*.npy")
    names.unlink()
    assert "newkind words" in Script.in_process(worded).get("state")["words"]["note"]
    newkind("report", worded)


def test_review_searches_without_torch(worded):
    program = (
        "import sys; from pathlib import Path; from tests.review.apps import Script\n"
        "assert Script.in_process(Path(sys.argv[1])).get('search', text='blue')['by_words']\n"
        "assert not {'torch', 'huggingface_hub', 'onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, worded], check=True)


@pytest.mark.parametrize("archive", ["release", "second_release"])
def test_runs_of_earlier_releases_get_words(siglip, vocabulary, archive, request):
    folder = request.getfixturevalue(archive)
    runs = [summary.parents[1] for summary in sorted(folder.glob(f"**/{files.SUMMARY}"))]
    assert runs
    for run in runs:
        newkind("words", run, "--model", siglip.folder, "--vocabulary", vocabulary)
        assert open_words(run).embeddings(Run(run).items.digests).any(axis=1).all()


def test_discover_uses_its_own_features_and_the_next_round_keeps_the_words(
    siglip, vocabulary, pictures, tmp_path, monkeypatch
):
    from tests.tiny import write_pictures

    monkeypatch.delattr("newkind.trainer.words._embedded")
    settings = {"model.backbone": str(siglip.folder), "model.image_size": 112}
    first = api.discover(
        pictures / "labelled",
        pictures / "unlabelled",
        tmp_path / "first",
        quick=True,
        vocabulary=vocabulary,
        settings=settings,
    )
    assert open_words(first).manifest.names[0] == "Blue"

    more = write_pictures(tmp_path / "more", labelled=0, unlabelled=4, seed=1)
    second = api.discover(None, more / "unlabelled", tmp_path / "next", previous=first, quick=True)
    assert open_words(second).manifest.names[0] == "Blue"
    assert open_words(second).embeddings(Run(second).items.digests).any(axis=1).all()


@pytest.mark.browser
def test_searching_and_taking_a_suggestion_in_a_browser(worded, browser):
    with on_thread(worded) as (address, app), browser.new_page() as page:
        page.goto(f"{address}/#token={TOKEN}&candidates")
        expect(page.get_by_role("heading", name="Best matches for “black”")).to_be_visible()
        press(page, "/")
        choose(page, "blue")
        expect(heading(page)).to_have_text("Best matches for “blue”")
        expect(page.locator(".tile[title]").first).to_have_attribute("title", re.compile("^b/"))

        page.get_by_role("link", name="new-003").first.click()
        button(page, "yellow").click()
        expect(page.get_by_role("combobox")).to_have_value("yellow")
        assert app.history() == []
        press(page, "Enter")
        expect(heading(page)).to_contain_text("yellow")
