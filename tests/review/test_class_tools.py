"""The routes behind candidates, Grow, Split, naming and the history."""

import shutil

import pytest

from tests.review.apps import Script
from tests.review.wild import species
from tests.runs.projects import Project, images, labels
from tests.runs.synthetic import read_csv


def of_species(app, name):
    return [image for image in app.images() if species(image) == name]


def put(app, images, label, status=200, **options):
    decisions = [{"id": image["id"], "label": label} for image in images]
    return app.post("decisions", status, decisions=decisions, **options)


def answer_halves(app, label, names):
    halves = app.get("halves", label=label)["halves"]
    return [{"name": name, "ids": half["ids"]} for name, half in zip(names, halves, strict=True)]


def test_a_rejected_item_is_not_predicted_offered_or_published_in_that_class(any_wild):
    app = Script.in_process(any_wild)
    crow = app.images(label="new-003")[0]
    entry = {key: crow[key] for key in ("path", "x", "y", "width", "height") if key in crow}
    reply = app.post("decisions", decisions=[entry | {"not": "NEW-003"}])
    assert reply["summary"] == "Keep 1 image out of new-003"

    [now] = app.get("items", ids=crow["id"])["images"]
    assert now["rejected"] == ["new-003"]
    assert "new-003" not in [now["label"], *(other["label"] for other in now["alternatives"])]
    assert crow["id"] not in [
        i["id"] for i in app.get("grow", label="new-003", count=999)["images"]
    ]
    app.post("publish")
    rows = read_csv(any_wild / "assignments.csv")
    [row] = [row for row in rows if all(row[key] == str(value) for key, value in entry.items())]
    assert row["label"] != "new-003"

    app.post("decisions", decisions=[{"id": crow["id"], "label": None}])
    assert app.rejected() == {}


def test_a_candidate_is_accepted_and_grown_to_its_edge(any_wild):
    app = Script.in_process(any_wild)
    owls = {image["id"] for image in of_species(app, "owl")}
    ids = next(c["ids"] for c in app.get("state")["candidates"] if owls.issuperset(c["ids"]))
    reply = put(app, [{"id": id} for id in ids], " Owl ", keep_decided=True, create=[" Owl "])
    assert reply["labels"] == ["Owl"]
    for _ in range(6):
        page = app.get("grow", label="Owl")
        if page["done"]:
            break
        answers = [
            {"id": image["id"], "label" if image["id"] in owls else "not": "Owl"}
            for image in page["images"]
        ]
        app.post("decisions", decisions=answers)
    assert page["done"]
    assert set(app.get("list", label="Owl")["ids"]) == owls


def test_a_dismissed_candidate_leaves_until_that_is_undone(wild):
    app = Script.in_process(wild)
    before = app.get("state")["candidates"]
    assert before[0]["suggestions"] == []
    assert app.get("list", candidate=1)["ids"] == before[0]["ids"]
    assert app.post("dismiss", ids=before[0]["ids"])["changed"] == 0
    offered = {id for candidate in app.get("state")["candidates"] for id in candidate["ids"]}
    assert offered.isdisjoint(before[0]["ids"])
    app.post("undo")
    assert app.get("state")["candidates"] == before


def test_a_cluster_takes_a_name_only_when_the_question_is_answered(any_wild):
    app = Script.in_process(any_wild)
    question = put(app, of_species(app, "hare")[:4], "hare")["question"]
    assert question == {"cluster": "new-002", "size": app.sizes()["new-002"], "name": "hare"}
    assert {image["label"] for image in of_species(app, "boar")} == {"new-002"}
    assert put(app, of_species(app, "hare")[4:5], "hare")["question"] is None
    assert put(app, of_species(app, "crow")[:2], "junk")["question"] is None


def test_an_answer_that_is_out_of_date_overwrites_and_revives_nothing(wild):
    app = Script.in_process(wild)
    owls = of_species(app, "owl")
    put(app, owls[:1], "junk")
    put(app, owls[:3], "owl", keep_decided=True)
    assert [app.decided()[owl["path"]] for owl in owls[:3]] == ["junk", "owl", "owl"]
    assert "meantime" in put(app, owls[:3], "fox", 409, keep_decided=True)["error"]
    app.post("undo")
    assert "no class 'owl'" in put(app, owls[3:], "owl", 409, create=[])["error"]
    assert "owl" not in app.sizes()


@pytest.mark.parametrize("names", [("boar", "hare"), ("new-002", "hare")])
def test_a_split_leaves_nothing_behind_that_should_have_moved(any_wild, names):
    app = Script.in_process(any_wild)
    put(app, app.images(label="new-002"), "new-002")
    reply = app.post("split", label="new-002", halves=answer_halves(app, "new-002", names))
    assert reply["labels"] == list(names)
    for name, truth in zip(names, ("boar", "hare"), strict=True):
        assert {image["label"] for image in of_species(app, truth)} == {name}
    assert ("new-002" in app.sizes()) == ("new-002" in names)
    assert app.history()[1:] == [f"Split new-002 into {names[0]} and hare"]


def test_a_split_that_makes_no_sense_says_why(wild):
    app = Script.in_process(wild)

    def error(label, halves):
        return app.post("split", 400, label=label, halves=halves)["error"]

    assert "Both halves" in error("new-002", answer_halves(app, "new-002", ["Hat", "hat"]))
    assert "must keep that name" in error("fox", answer_halves(app, "fox", ["a", "b"]))
    assert "at least one" in error("fox", [{"name": n, "ids": []} for n in ("fox", "b")])
    assert "both halves" in error("fox", [{"name": n, "ids": [1]} for n in ("fox", "b")])
    assert app.history() == []


def test_a_rename_never_merges_by_accident_and_a_merge_never_renames(wild):
    app = Script.in_process(wild)
    assert (
        "'fox' already" in app.post("rename", 409, label="deer", name="FOX", merge=False)["error"]
    )
    assert (
        "no class 'fxo'" in app.post("rename", 409, label="deer", name="fxo", merge=True)["error"]
    )
    assert app.history() == []


def test_any_class_is_renamed_or_merged_and_keeps_its_id(wild):
    app = Script.in_process(wild)
    put(app, of_species(app, "crow")[:3], "new-003")
    assert app.post("rename", label="deer", name="red deer")["changed"] == 0
    assert app.post("rename", label="new-003", name="crow")["changed"] == 0
    app.post("rename", label="fox", name="Red Deer", merge=True)
    merged = next(c for c in app.get("state")["classes"] if c["label"] == "red deer")
    assert (merged["cluster"], merged["clusters"], merged["labelled"]) == (0, [0, 1], 40)


def test_an_early_step_is_reverted_and_later_work_stays(wild):
    app = Script.in_process(wild)
    merge = app.post("rename", label="new-003", name="new-002")["step"]
    put(app, of_species(app, "owl")[:3], "owl")
    revert = app.post("revert", step=merge)["step"]
    assert {image["label"] for image in of_species(app, "crow")} == {"new-003"}
    assert list(app.decided().values()) == ["owl"] * 3
    assert [step["reverted"] for step in app.get("history")["steps"]] == [False, False, True]
    app.post("revert", 409, step=merge)
    app.post("revert", step=revert)
    assert "new-003" not in app.sizes()


def test_a_spot_check_counts_corrections_that_were_saved_first_and_each_item_once(any_wild):
    app = Script.in_process(any_wild)
    page = app.get("sample", count=10)["images"]
    put(app, page[:1], "junk")
    answers = [{"id": i["id"], "label": i["label"], "predicted": i["label"]} for i in page]
    app.post("decisions", decisions=answers, sample=True, keep_decided=True)
    assert app.get("items", ids=page[0]["id"])["images"][0]["label"] == "junk"
    estimate = app.get("state")["estimate"]
    assert (estimate["right"], estimate["images"]) == (0.9, 10)

    put(app, page[1:2], None)
    app.post("decisions", decisions=answers[1:2], sample=True)
    assert app.get("state")["estimate"]["images"] == 10


def test_an_earlier_rounds_images_are_shown_found_counted_and_corrected(tmp_path):
    project = Project(tmp_path)
    labelled = {"cat": images("cat", 0, 6), "dog": images("dog", 0, 6)}
    first = project.discover("first", labelled, images("owl", 0, 12), new=["owl"])
    Script.in_process(first.folder).decide(["owl-0.png", "owl-1.png"], "owl")
    second = project.discover("second", {}, images("cat", 6, 14), "first")
    app = Script.in_process(second.folder)

    state = app.get("state")
    counts = [state[key] for key in ("round", "pile", "decided", "earlier", "earlier_decided")]
    assert counts == [2, 8, 0, 12, 2]
    assert {image["round"] for image in app.images(show="earlier")} == {1}
    [found] = app.images(text="owl-1.png")
    assert (found["label"], found["source"]) == ("owl", "person")
    assert app.client.get(f"/api/images/{found['id']}").headers["content-type"] == "image/jpeg"
    assert not app.get("search/filters")["dated"]
    put(app, [found], "dog")
    assert labels(second)["owl-1.png"] == "dog"

    shutil.rmtree(first.folder)
    assert "earlier rounds" in Script.in_process(second.folder).get("state")["problem"]
