import json

import pytest

from newkind import Review
from newkind.core.errors import UserError
from newkind.runs.evaluate import evaluate
from newkind.runs.truth import read_truth
from tests.runs.synthetic import blobs, newkind, read_csv, small_run


def files(folder, rows, *, prefix=""):
    """Write (true class, given label) pairs. Labels that start with `new` have that status."""
    answers, truth = folder / "answers.csv", folder / "truth.csv"
    answers.write_text(
        "path,cluster,label,status,confidence\n"
        + "".join(
            f"{prefix}{n}.jpg,0,{label},{'new' if label.startswith('new') else 'old'},0.9\n"
            for n, (_, label) in enumerate(rows)
        ),
        encoding="utf-8",
    )
    lines = "".join(f"{n}.jpg,{true}\n" for n, (true, _) in enumerate(rows))
    truth.write_text("path,label\n" + lines, encoding="utf-8")
    return answers, truth


def test_a_run_lists_its_pile_by_path_and_scores_against_its_own_old_classes(tmp_path):
    small_run(tmp_path)
    _, labels, truth = blobs([20] * 5, old=2)
    names = ["cat", "dog", "owl", "fox", "eel"]
    pile = {f"{row:05d}.png": names[c] for row, c in enumerate(truth) if labels[row] < 0}
    rows = read_csv(tmp_path / "assignments.csv")
    assert list(rows[0])[:5] == ["path", "cluster", "label", "status", "confidence"]
    assert [row["path"] for row in rows] == list(pile)
    assert {(r["cluster"], r["status"]) for r in rows if pile[r["path"]] == "eel"} == {("9", "new")}

    lines = "".join(f"{path};{name}\r\n" for path, name in pile.items())
    (tmp_path / "truth.csv").write_text("Path;Label\r\n" + lines, encoding="utf-16")
    result = evaluate(tmp_path, tmp_path / "truth.csv")
    assert (result.matched, result.pinned) == ((1, 1, 1), (1, 1, 1))
    assert (result.images, result.old_images, result.notes) == (80, 20, ())


def test_swapped_old_names_pass_the_match_but_not_the_pinning(tmp_path):
    rows = [("cat", "dog"), ("dog", "cat"), ("owl", "new-002"), ("owl", "new-002")]
    result = evaluate(*files(tmp_path, rows))
    assert (result.matched, result.pinned) == ((1, 1, 1), (0.5, 0, 1))


def test_pinning_gives_no_old_cluster_to_a_new_class_nor_the_reverse(tmp_path):
    rows = [("owl", "cat"), ("owl", "cat"), ("cat", "new-001"), ("cat", "new-001")]
    result = evaluate(*files(tmp_path, rows))
    assert (result.matched.all, result.pinned.all) == (1, 0)


def test_the_model_supplies_an_old_class_that_was_never_predicted(tmp_path):
    small_run(tmp_path / "run")
    answers, truth = files(tmp_path, [("cat", "cat"), ("dog", "new-002")])
    assert evaluate(answers, truth).old_images == 1
    assert evaluate(answers, truth, model=tmp_path / "run" / "model").old_images == 2


@pytest.mark.parametrize("prefix", ["./", "/photos/test/", "C:\\photos\\"])
def test_paths_from_a_higher_folder_still_meet(tmp_path, prefix):
    assert evaluate(*files(tmp_path, [("a", "a"), ("b", "b")], prefix=prefix)).images == 2


def test_composed_and_decomposed_accents_are_one_class(tmp_path):
    assert evaluate(*files(tmp_path, [("caf\u00e9", "cafe\u0301")])).pinned.old == 1


def test_what_is_left_out_or_doubtful_is_said(tmp_path):
    answers, truth = files(tmp_path, [("Cat", "cat"), ("dog", "dog"), ("", "dog")])
    truth.write_text(truth.read_text() + "gone.jpg,dog\n")
    notes = " ".join(evaluate(answers, truth).notes)
    for expected in ("'2.jpg'", "'gone.jpg'", "'Cat' and 'cat'"):
        assert expected in notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\nother.jpg,cat\n", "No image is in both"),
        ("path,label\n", "no rows"),
        ("path,label\n0.jpg,cat\n0.jpg,dog\n", "line 3"),
    ],
)
def test_a_truth_file_that_cannot_be_used_is_refused(tmp_path, text, message):
    answers, truth = files(tmp_path, [("cat", "cat")])
    truth.write_text(text)
    with pytest.raises(UserError, match=message):
        evaluate(answers, truth)


def test_the_command_marks_published_rows_and_gives_strict_json(tmp_path):
    answers, truth = files(tmp_path, [("cat", "cat"), ("cat", "dog")])
    command = ("evaluate", answers, "--truth", truth, "--published")
    ours, theirs = newkind(*command, "imagenet100").split("Published for imagenet100")
    assert "50.0   50.0      -" in ours
    assert "84.8   94.7   80.1" in theirs
    content = json.loads(newkind(*command, "cub", "--json"))
    assert content["matched"] == {"all": 0.5, "old": 0.5, "new": None}
    assert content["published"]["AMEND"]["all"] == 0.649
    with pytest.raises(UserError, match="imagenet100, cub"):
        newkind(*command, "birds")


def test_equal_file_names_in_different_folders_do_not_meet(tmp_path):
    answers, truth = files(tmp_path, [("cat", "cat")], prefix="test/")
    truth.write_text("path,label\ntrain/0.jpg,cat\n")
    with pytest.raises(UserError, match="No image is in both"):
        evaluate(answers, truth)


def test_each_class_has_its_precision_and_recall_and_the_main_confusions_are_named(tmp_path):
    rows = [("cat", "cat")] * 3 + [("cat", "new-005")] + [("owl", "cat")] * 2
    rows += [("owl", "new-005")] * 4 + [("eel", "new-005")]
    answers, truth = files(tmp_path, rows)
    result = evaluate(answers, truth)
    assert result.per_class == (
        ("eel", "new", None, 1, None, 0),
        ("owl", "new", "new-005", 6, 4 / 6, 4 / 6),
        ("cat", "old", "cat", 4, 3 / 5, 3 / 4),
    )
    assert result.confusions == (
        ("owl", "cat", "cat", 2),
        ("cat", "new-005", "owl", 1),
        ("eel", "new-005", "owl", 1),
    )
    shown = [line.split() for line in newkind("evaluate", answers, "--truth", truth).splitlines()]
    assert ["cat", "old", "cat", "4", "60.0", "75.0"] in shown
    assert ["eel", "new-005", "(owl)", "1"] in shown
    content = json.loads(newkind("evaluate", answers, "--truth", truth, "--json"))
    assert content["per_class"][2]["precision"] == 0.6 and content["confusions"][0]["images"] == 2


def test_boxes_are_paired_by_their_place(tmp_path):
    answers, truth = tmp_path / "answers.csv", tmp_path / "truth.csv"
    answers.write_text(
        "path,label,status,source,x,y,width,height\n"
        "day/a.jpg,cat,old,model,0,0,10,10\nday/a.jpg,cat,old,person,20,0,10,10\n"
    )
    truth.write_text("path,label,x,y,width,height\na.jpg,dog,20.2,0,9.9,10\na.jpg,cat,0,0,10,10\n")
    result = evaluate(answers, truth)
    assert (result.images, result.confusions) == (2, (("dog", "cat", "cat", 1),))
    assert (result.decided_images, result.pinned.all, result.undecided.pinned.all) == (1, 0.5, 1)
    assert read_truth(truth) == {"a.jpg#xywh=20,0,10,10": "dog", "a.jpg#xywh=0,0,10,10": "cat"}
    truth.write_text("path;label;x;y;width;height\na.jpg;cat;0,2;0;10;10\na.jpg;dog;0;0;1,200;9\n")
    with pytest.raises(UserError, match=r"line 3: .* thousands"):
        evaluate(answers, truth)


def test_box_columns_mean_nothing_to_whole_images(tmp_path):
    answers, truth = files(tmp_path, [("cat", "cat")])
    truth.write_text("path,label,x,y,width,height\n0.jpg,cat,1,2,30,40\n")
    assert evaluate(answers, truth).pinned.all == 1
    assert read_truth(truth)["0.jpg"] == "cat"


def test_saved_decisions_count_but_not_as_the_models(tmp_path):
    small_run(tmp_path)
    rows = read_csv(tmp_path / "assignments.csv")
    truth = {row["path"]: row["label"] for row in rows}
    wrong = [path for path, label in truth.items() if label == "cat"][:4]
    truth |= dict.fromkeys(wrong, "dog")
    file = tmp_path / "truth.csv"
    file.write_text("path,label\n" + "".join(f"{path},{name}\n" for path, name in truth.items()))
    assert evaluate(tmp_path, file).undecided is None

    Review(tmp_path).decide(dict.fromkeys(wrong, "dog"))
    content = json.loads(newkind("evaluate", tmp_path, "--truth", file, "--json"))
    alone = content["undecided"]
    assert (content["images"], content["decided_images"], alone["images"]) == (80, 4, 76)
    assert content["pinned"]["all"] * 80 == pytest.approx(alone["pinned"]["all"] * 76 + 4)
    assert "The model alone, on the 76" in newkind("evaluate", tmp_path, "--truth", file)


def test_class_folders_are_a_truth_too(run, pile):
    recalls = {score.name: score.recall for score in evaluate(run, pile).per_class}
    assert (recalls["blue"], recalls["white"]) == (1, 1)
