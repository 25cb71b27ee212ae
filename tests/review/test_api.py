import errno
import io
import re
import shutil
import sqlite3

import numpy as np
import pytest
from PIL import Image

from newkind.core.errors import UserError
from newkind.review import queue
from newkind.review.app import guard
from newkind.review.app.session import ReviewSession
from newkind.review.estimate import estimate
from newkind.runs import results as results_module
from newkind.runs.labels import space
from newkind.runs.results import Block, write_part, write_summary
from newkind.runs.run import Run
from tests.review.apps import BLUE, GREEN, WHITE, YELLOW, Script, launched
from tests.runs.synthetic import MARKUP, blobs, means, newkind, old_and_new, write_run


def missed_classes(run, sizes=(60, 60, 60, 14, 12), noise=0.5):
    """A run that put everything in its three old classes, and each path's true class."""
    features, labels, truth = blobs(sizes, old=3, noise=noise)
    write_run(run, features, labels, means(features, truth)[:3], old_and_new("abc", []))
    return {f"{row:05d}.png": "abcde"[c] for row, c in enumerate(truth)}


def test_looking_changes_nothing(run):
    before = {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}
    app = Script.in_process(run)
    assert app.csv() == (run / "assignments.csv").read_bytes()
    assert app.sizes() == {MARKUP: 8, "cat": 8, "new-002": 12, "new-005": 12, "new-009": 12}
    assert len(app.get("next")["images"]) == 10
    assert {file: file.read_bytes() for file in run.rglob("*") if file.is_file()} == before


def test_a_few_decisions_make_a_class_and_the_rest_follow(app):
    assert app.decide(BLUE[:3], "sky")["changed"] == 9
    rows = app.rows()
    assert [(rows[p]["label"], rows[p]["status"], rows[p]["source"]) for p in BLUE] == [
        *[("sky", "new", "person")] * 3,
        *[("sky", "new", "model")] * 9,
    ]
    assert rows[BLUE[0]]["cluster"] == "12"
    assert app.labels(YELLOW) == {"new-005"} and app.labels(GREEN) == {"cat"}


@pytest.mark.parametrize("label", ["cat", "junk"])
def test_moving_one_image_out_does_not_take_its_cluster_along(app, label):
    first = app.listed(label="new-002")[0]["path"]
    app.decide([first], label)
    assert app.labels([first]) == {label}
    assert app.labels(set(BLUE) - {first}) == {"new-002"}


def test_the_queue_finds_the_classes_that_training_missed(tmp_path):
    truth = missed_classes(tmp_path)
    app = Script.in_process(tmp_path)
    page = [{"path": i["path"], "label": truth[i["path"]]} for i in app.get("next")["images"]]
    app.post("decisions", decisions=page)
    assert {path: row["label"] for path, row in app.rows().items()}.items() <= truth.items()


def test_the_queue_offers_every_item_once_and_then_nothing(app):
    seen = []
    while page := app.get("next", count=20)["images"]:
        seen += [image["path"] for image in page]
        app.post("decisions", decisions=[{"id": i["id"], "label": i["label"]} for i in page])
    assert sorted(seen) == sorted(app.rows())


def test_a_large_pile_is_searched_in_parts_and_sorted_as_well(tmp_path, monkeypatch):
    for module, name in (
        (space, "SEARCHED_WHOLE"),
        (queue, "PROBES"),
        (results_module, "BLOCK_ROWS"),
    ):
        monkeypatch.setattr(module, name, 60)
    test_the_queue_finds_the_classes_that_training_missed(tmp_path)


def test_a_run_with_no_labels_and_one_cluster_can_be_labelled(tmp_path):
    features, labels, truth = blobs([30, 30, 30], old=0)
    write_run(tmp_path, features, labels, features[:1], old_and_new([], [0]))
    app, names = (
        Script.in_process(tmp_path),
        {f"{n:05d}.png": "abc"[c] for n, c in enumerate(truth)},
    )
    app.post("dissolve", 400, label="new-000")
    for _ in range(2):
        page = app.get("next")["images"]
        app.post("decisions", decisions=[{"id": i["id"], "label": names[i["path"]]} for i in page])
    app.post("publish")
    assert {path: row["label"] for path, row in app.rows().items()} == names


def test_a_burst_is_asked_about_once_and_follows_its_decided_frame(tmp_path):
    features, labels, truth = blobs([24] * 3, old=0)
    results, _ = write_run(
        tmp_path, features, labels, means(features, truth), old_and_new([], [0, 1, 2])
    )
    groups = np.argsort(np.argsort(truth, kind="stable")) // 4
    for part, block in enumerate(list(results.blocks())):
        own = groups[block.images["row"]]
        grouped = Block(block.images, block.paths, block.embeddings, own, block.embeddings)
        write_part(tmp_path, part, grouped, grouped=True)
    write_summary(
        tmp_path,
        results.summary.model_copy(update={"grouped": True, "pooled": True}),
        results.prototypes,
    )
    app = Script.in_process(tmp_path)
    page = app.get("next", count=18)["images"]
    assert len({groups[int(image["path"][:5])] for image in page}) == 18
    app.decide([page[0]["path"]], "junk")
    assert [frame["label"] for frame in app.listed(burst=page[0]["id"])] == ["junk"] * 4


def test_every_kind_of_step_is_undone_and_redone_after_a_restart(run, app):
    states = [app.csv()]
    for act in (
        lambda: app.post("rename", label="new-002", name="sky"),
        lambda: app.decide(YELLOW[:2], "new-005"),
        lambda: app.post("rename", label="new-005", name="SKY"),
        lambda: app.post("dissolve", label="new-009"),
        lambda: app.decide(YELLOW[:1], None),
    ):
        act()
        states.append(app.csv())
    assert len(set(states)) == 6
    assert app.labels(BLUE + YELLOW) == {"sky"} and "new-009" not in app.sizes()
    app.post("publish")

    app = Script.in_process(run)
    for state in reversed(states[:-1]):
        app.post("undo")
        assert app.csv() == state
    app.post("undo", 409)
    app = Script.in_process(run)
    for state in states[1:]:
        app.post("redo")
        assert app.csv() == state
    app.post("undo")
    app.decide(WHITE[:1], "junk")
    app.post("redo", 409)


@pytest.mark.slow
def test_a_decision_that_was_answered_survives_a_kill(run):
    with launched(run) as (process, link, app):
        assert re.fullmatch(r"http://127.0.0.1:\d+/#token=[\w-]{32}", link)
        assert app.client.get("/api/state", headers={"Authorization": ""}).status_code == 401
        app.decide(BLUE[:2], "sky")
        expected = app.csv()
        process.kill()
    assert Script.in_process(run).csv() == expected


def test_two_servers_see_each_others_steps(run, app):
    other = Script.in_process(run)
    mine = app.decide(BLUE[:1], "sky")["step"]
    other.decide(YELLOW[:1], "sun")
    assert "Another tab" in app.post("undo", 409, step=mine)["error"]
    assert app.labels([BLUE[0], YELLOW[0]]) == {"sky", "sun"}
    assert app.rows()[BLUE[0]]["cluster"] != app.rows()[YELLOW[0]]["cluster"]


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("decisions", {"decisions": [{"path": "../run.json", "label": "a"}]}, "no image"),
        (
            "decisions",
            {"decisions": [{"id": 0, "label": "a"}, {"id": 60, "label": "a"}]},
            "no item",
        ),
        (
            "decisions",
            {"decisions": [{"id": 0, "label": "a"}, {"id": 0, "label": "b"}]},
            "two labels",
        ),
        ("decisions", {"decisions": [{"id": 0, "label": " "}]}, "empty"),
        ("decisions", {"decisions": [{"id": 0, "label": "new-077"}]}, "unnamed"),
        ("decisions", {"decisions": [{"id": 0, "label": "x" * 201}]}, "200 characters"),
        ("decisions", {"decisions": [{"id": 0}]}, "decisions.0: give a"),
        ("decisions", {"decisions": [{"id": 0, "not": "owl"}]}, "no class 'owl'"),
        ("decisions", {"decisions": [{"id": 0, "label": "a"}, {"id": 0, "not": "A"}]}, "both"),
        ("decisions", {"decisions": [{"path": "known/green/0/1 é.png", "not": "cat"}]}, "Move it"),
        ("dismiss", {"ids": [60]}, "no item"),
        ("different", {"label": "cat", "other": "cat"}, "twice"),
        ("decisions", {"decisions": [{"label": "a"}]}, "a path or an id"),
        ("dissolve", {"label": "cat"}, "has training labels"),
        ("dissolve", {"label": "owl"}, "no class 'owl'"),
    ],
)
def test_a_bad_request_names_the_cause_and_changes_nothing(run, app, route, body, message):
    assert message in app.post(route, 400, **body)["error"]
    assert not (run / "review.sqlite").exists()


def test_a_body_past_the_limit_is_refused(app, monkeypatch):
    monkeypatch.setattr(guard, "MAX_BODY_BYTES", 100)
    app.decide(BLUE, "sky", 413)


def test_a_newer_or_damaged_file_of_decisions_is_refused_and_kept(run, app):
    app.decide(BLUE[:1], "sky")
    with sqlite3.connect(run / "review.sqlite") as db:
        db.execute("PRAGMA user_version = 99")
    assert "Upgrade newkind" in app.decide(BLUE[1:], "sky", 400)["error"]
    (run / "review.sqlite").write_bytes(b"cut" * 999)
    with pytest.raises(UserError, match="restore it"):
        newkind("review", run, "--publish")
    assert (run / "review.sqlite").read_bytes() == b"cut" * 999


def test_planted_mistakes_come_first_and_leave_once_confirmed(tmp_path):
    truth = missed_classes(tmp_path, sizes=(60, 60, 60))
    app = Script.in_process(tmp_path)
    planted = [path for path in app.rows() if truth[path] == "a"][:2]
    app.decide(planted, "b")
    found = app.get("mistakes")["images"]
    assert {(i["path"], i["suggested"]) for i in found} == {(path, "a") for path in planted}
    app.decide(planted[:1], "b")
    assert [image["path"] for image in app.get("mistakes")["images"]] == planted[1:]


def test_a_class_in_two_clusters_is_asked_about_until_answered(tmp_path):
    features, labels, truth = blobs([40] * 4, old=1)
    halved = np.where((truth == 3) & (np.arange(160) % 2 == 0), 4, truth)
    write_run(tmp_path, features, labels, means(features, halved), old_and_new("a", [1, 2, 3, 4]))
    app = Script.in_process(tmp_path)
    assert {side["label"] for side in app.get("pairs")["pairs"][0]} == {"new-003", "new-004"}
    app.post("different", label="new-004", other="new-003")
    assert all(side["label"] < "new-003" for pair in app.get("pairs")["pairs"] for side in pair[:1])


def test_a_cluster_of_two_classes_is_split_by_confirming_each_half(tmp_path):
    features, labels, truth = blobs([40, 70, 50], old=1)
    write_run(tmp_path, features, labels, means(features, truth.clip(0, 1)), old_and_new("a", [1]))
    app = Script.in_process(tmp_path)
    halves = app.get("halves", label="new-001")["halves"]
    assert [half["size"] for half in halves] == [70, 50]
    named = zip(halves, ("new-001", "owl"), strict=True)
    app.post("decisions", decisions=[{"id": id, "label": n} for h, n in named for id in h["ids"]])
    assert app.sizes() == {"a": 20, "new-001": 70, "owl": 50}


def test_only_a_whole_random_page_counts_towards_the_estimate(tmp_path):
    truth = missed_classes(tmp_path)
    app = Script.in_process(tmp_path)
    page = app.get("sample", count=40)["images"]
    answers = [{"id": image["id"], "label": truth[image["path"]]} for image in page]
    app.post("decisions", 409, decisions=answers[1:], sample=True)
    app.post("decisions", decisions=answers, sample=True)
    measured = app.get("state")["estimate"]
    assert measured["right"] == np.mean([i["label"] == truth[i["path"]] for i in page])
    assert measured["low"] < 90 / 116 < measured["high"] < 1
    app.post("undo")
    app.post("decisions", decisions=answers)
    assert app.get("state")["estimate"] is None


def test_the_interval_is_wilsons():
    assert estimate([False] * 50 + [True] * 90 + [False] * 10) == pytest.approx(
        (0.9, 0.8256, 0.9448, 100), abs=1e-4
    )


def test_lists_are_ordered_as_asked_and_pictures_are_the_items(app):
    doubtful = [image["confidence"] for image in app.listed(order="doubtful")]
    assert doubtful == sorted(doubtful) and len(doubtful) == 52
    one = app.listed(label="new-005")[-1]
    alike = app.listed(like=one["id"])
    assert alike[0] == one and {image["path"] for image in alike[:12]} == set(YELLOW)
    picture = Image.open(io.BytesIO(app.client.get(f"/api/images/{one['id']}").content))
    assert picture.size == (48, 36)
    assert picture.getpixel((24, 24)) == pytest.approx((255, 255, 0), abs=3)


def test_without_its_shards_it_works_and_says_how_to_point_to_them(run, pile, tmp_path):
    summary = run / "results/summary.json"
    summary.write_text(summary.read_text().replace(str(pile.parent), str(tmp_path / "gone")))
    app = Script.in_process(run)
    assert "--shards" in app.get("state")["problem"]
    assert "--shards" in app.client.get("/api/images/0").json()["error"]
    app.decide(BLUE[:1], "sky")
    moved = shutil.copytree(pile.parent / "shards", tmp_path / "moved")
    session = ReviewSession(Run(run, str(moved)))
    assert session.problem is None
    assert Image.open(io.BytesIO(session.pictures.jpeg(0, 16))).size == (16, 12)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.org"},
        {"Origin": "http://127.0.0.1:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_sites_pages_are_refused(app, headers):
    assert app.client.post("/api/publish", headers=headers).status_code == 403
    assert app.client.get("/api/images/0", headers=headers).status_code == 403


@pytest.mark.parametrize("path", ["/api.py", "/review.sqlite", "/api/images/..%2Frun.json"])
def test_no_other_file_is_served(app, path):
    assert app.client.get(path).status_code in (400, 404)


def test_a_token_guards_all_of_the_run(run):
    client = Script.in_process(run, token="s3;cret").client
    del client.headers["Authorization"]
    assert {client.get(path).status_code for path in ("/", "/readyz", "/docs")} == {200}
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method in methods:
            for headers in ({}, {"Authorization": "Bearer other"}):
                status = client.request(method, path, headers=headers).status_code
                assert status == (200 if path == "/readyz" else 401), path
    assert client.post("/api/session").status_code == 401
    assert client.post("/api/session", headers={"Authorization": "Bearer s3;cret"}).is_success
    assert client.get("/api/images/0").status_code == 200


@pytest.mark.parametrize("token", ["", " \n"])
def test_an_empty_token_is_refused(run, token):
    with pytest.raises(UserError, match="token is empty"):
        newkind("review", run, "--port", 0, "--token", token)


def test_a_body_is_read_whatever_curl_calls_it(app):
    form = {"Content-Type": "application/x-www-form-urlencoded"}

    def post(route, body):
        return app.client.post(f"/api/{route}", content=body, headers=form)

    assert post("decisions", '{"decisions": [{"id": 20, "label": "a&b=c"}]}').is_success
    assert post("import", f"path,label\n{BLUE[0]},sky").is_success
    assert post("undo", "").is_success
    assert list(app.decided().values()) == ["a&b=c"]
    assert "not JSON" in post("decisions", "{").json()["error"]
    assert post("rename", '{"label": "cat", "name": "\\ud800"}').status_code == 400


def test_a_full_disk_is_named_and_the_next_try_works(run, app, monkeypatch):
    connect = sqlite3.connect

    def with_no_room(*arguments, **options):
        db = connect(*arguments, **options)
        db.execute("PRAGMA max_page_count = 1")
        return db

    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", with_no_room)
        assert "disk" in app.decide(BLUE[:1], "sky", 507)["error"]
    app.decide(BLUE[:1], "sky")
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", no_room)
        assert "disk" in app.post("publish", 507)["error"]
    app.post("publish")


def test_the_command_previews_an_import_and_stops_before_a_worse_model(wild):
    app = Script.in_process(wild)
    file = wild.parent / "wrong.csv"
    rows = [f"{image['path']},fox" for image in app.images(text="deer")]
    file.write_text("\n".join(["path,label", *rows]))
    assert "deer -> fox" in newkind("review", wild, "--import", file, "--dry-run")
    assert app.history() == []
    with pytest.raises(UserError, match="--accept-worse"):
        newkind("review", wild, "--import", file, "--publish")
    assert "worse" in app.post("publish", 409)["error"]
    assert "since the preview" in app.post("publish", 409, step=0, accept_worse=True)["error"]
    assert not app.get("state")["published"]
    assert "Published" in newkind("review", wild, "--publish", "--accept-worse")
    assert app.get("state")["published"]
