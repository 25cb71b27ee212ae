"""Right answers never make things worse: what the app learns from them, through its routes."""

import numpy as np
import pytest

import newkind
from newkind.core.answers import decide
from newkind.core.errors import UserError
from newkind.review.naming import name_clusters
from newkind.runs.results import Block, write_part, write_summary
from newkind.runs.run import Run
from tests.review.apps import Script
from tests.runs.synthetic import blobs, means, old_and_new, unit, write_run


class Scene:
    """A run of blobs called a, b, c... The first `old` have labels, and `clusters` lists the rest.

    Args:
        clusters: for each unnamed cluster, the blobs that it was fitted to.
        bursts: a function of the truth that gives each row its burst.
    """

    def __init__(self, folder, sizes, *, old, clusters=(), noise=0.5, bursts=None):
        self.folder = folder
        self.features, labels, self.truth = blobs(sizes, old=old, noise=noise)
        self.in_pile = labels < 0
        prototypes = list(means(self.features, self.truth)[:old])
        for members in clusters:
            prototypes.append(unit(self.features[np.isin(self.truth, members)].mean(axis=0)))
        names = old_and_new("abcdefgh"[:old], range(old, len(prototypes)))
        results, _ = write_run(folder, self.features, labels, np.array(prototypes), names)

        self.groups = bursts(self.truth) if bursts else np.arange(len(labels))
        for part, block in enumerate(list(results.blocks())):
            images = block.images.copy()
            images["held_out"] = (images["label"] >= 0) & (images["row"] % 3 == 0)
            groups = self.groups[images["row"]]
            block = Block(images, block.paths, block.embeddings, groups, block.embeddings)
            write_part(folder, part, block, grouped=True)
        summary = results.summary.model_copy(update={"grouped": True, "pooled": bool(bursts)})
        write_summary(folder, summary, results.prototypes)
        self.app = Script.in_process(folder)

    def paths(self, blob):
        return [f"{row:05d}.png" for row in np.flatnonzero((self.truth == blob) & self.in_pile)]

    def blob(self, image):
        return self.truth[int(image["path"][:5])]

    def reject(self, paths, label):
        self.app.post("decisions", decisions=[{"path": path, "not": label} for path in paths])

    def served(self, paths):
        run = Run(self.folder)
        embeddings = self.features[[int(path[:5]) for path in paths]]
        return [a.label for a in decide(run.card, embeddings, run.results.scores(embeddings))]


def in_fours(truth):
    return np.argsort(np.argsort(truth, kind="stable")) // 4


def test_even_a_typical_item_is_never_predicted_or_served_as_a_class_rejected_for_it(tmp_path):
    scene = Scene(tmp_path, [200, 200, 60], old=3)
    rejected = [image["path"] for image in scene.app.listed(label="a")[:3]]
    others = sorted(set(scene.paths(0)) - set(rejected))
    scene.reject(rejected, "a")
    scene.app.post("publish")
    for image in scene.app.listed():
        offered = [image["label"], *(other["label"] for other in image["alternatives"])]
        assert image["path"] not in rejected or "a" not in offered
    assert "a" not in scene.served(rejected)
    assert scene.app.labels(others) == {"a"}
    assert scene.served(others).count("a") >= 0.9 * len(others)


def test_an_item_that_is_rejected_for_every_class_gets_an_unnamed_one(tmp_path):
    scene = Scene(tmp_path, [40, 40, 10], old=2)
    stray = scene.paths(2)[:1]
    scene.reject(stray, "a")
    scene.reject(stray, "b")
    scene.app.post("publish")
    assert scene.app.labels(stray) == set(scene.served(stray)) == {"new-002"}
    scene.app.post("rename", label="new-002", name="c")
    assert scene.app.labels(stray) == {"c"}


@pytest.mark.parametrize("strangers", [30, 57])
@pytest.mark.parametrize("label", ["owl", "a", "junk"])
def test_a_few_strangers_in_a_cluster_do_not_give_it_their_name(tmp_path, strangers, label):
    scene = Scene(tmp_path, [60, 57, strangers], old=1, clusters=[(1, 2)])
    typical = [i["path"] for i in scene.app.listed(label="new-001") if scene.blob(i) == 2]
    scene.app.decide(typical[:4], label)
    assert scene.app.labels(scene.paths(1)) == {"new-001"}


@pytest.mark.parametrize("bursts", [None, in_fours])
def test_labels_on_a_fair_sample_of_a_cluster_count_for_the_rest_of_it(tmp_path, bursts):
    scene = Scene(tmp_path, [60, 60, 80], old=2, clusters=[(2,)], bursts=bursts)
    scene.app.decide([image["path"] for image in scene.app.listed(label="new-002")[:8]], "crow")
    assert scene.app.labels(scene.paths(2)) == {"crow"}
    assert Run(tmp_path).state.names[2] == "new-002"  # predictions changed, and no name did


@pytest.mark.parametrize("bursts", [None, in_fours])
def test_grow_goes_on_after_a_rejection_and_stops_at_the_edge(tmp_path, bursts):
    scene = Scene(tmp_path, [200, 200, 120, 80], old=2, noise=1.2, bursts=bursts)
    scene.app.decide(scene.paths(2)[:2], "owl")
    groups = Run(tmp_path).items.groups
    asked, rejections = [], []
    while not (page := scene.app.get("grow", label="owl"))["done"]:
        answers = [
            {"id": image["id"], "label" if scene.blob(image) == 2 else "not": "owl"}
            for image in page["images"]
        ]
        scene.app.post("decisions", decisions=answers)
        asked += [groups[image["id"]] for image in page["images"]]
        rejections.append(sum("not" in answer for answer in answers))
    assert rejections[0] and 1 < len(rejections) <= 6
    assert len(set(asked)) == len(asked)
    assert page["images"]
    members = [scene.blob(image) for image in scene.app.listed(label="owl")]
    assert members.count(2) >= 116 and len(members) <= 124


def test_the_queue_asks_about_the_edge_of_a_new_class(tmp_path):
    scene = Scene(tmp_path, [200, 200, 40], old=2)
    scene.app.decide(scene.paths(2)[:4], "owl")
    assert "edge" in [image["reason"] for image in scene.app.get("next")["images"]]


def test_a_burst_follows_its_answers_until_they_disagree(tmp_path):
    scene = Scene(tmp_path, [40, 40, 40], old=0, clusters=[(0,), (1,), (2,)], bursts=in_fours)
    burst = [f"{row:05d}.png" for row in np.flatnonzero(scene.groups == 0)]
    scene.reject(burst[:1], "new-000")
    assert "new-000" not in scene.app.labels(burst)
    scene.app.decide(burst[1:2], "new-000")
    assert scene.app.labels(burst[1:]) == {"new-000"} != scene.app.labels(burst[:1])
    scene.app.decide(burst[:1], "new-001")
    assert scene.app.labels(burst[1:]) == {"new-000"}


def test_candidates_are_ranked_again_and_never_repeat_a_cluster(tmp_path):
    scene = Scene(tmp_path, [80, 80, 60, 20, 20], old=2, clusters=[(2,)])

    def first_blobs(count):
        candidates = scene.app.get("state")["candidates"][:count]
        pages = [scene.app.get("items", ids=",".join(map(str, c["ids"]))) for c in candidates]
        return [{scene.blob(image) for image in page["images"]} for page in pages]

    assert first_blobs(2) in ([{3}, {4}], [{4}, {3}])
    [accepted] = first_blobs(1)[0]
    scene.app.decide(scene.paths(accepted)[:6], "owl")
    assert first_blobs(1) == [{7 - accepted}]


def test_the_preview_counts_each_class_and_passes_right_answers(tmp_path):
    scene = Scene(tmp_path, [80, 80, 30, 20], old=2, clusters=[(2,)])
    before = scene.app.sizes()
    scene.app.post("rename", label="new-002", name="c")
    scene.app.decide(scene.paths(3)[:10], "d")
    preview = scene.app.get("preview")
    assert {c["label"]: (c["before"], c["after"]) for c in preview["classes"]} == {
        "a": (before["a"], 40),
        "b": (before["b"], 40),
        "c": (before["new-002"], 30),
        "d": (0, 20),
    }
    assert preview["verdict"] == "same"
    assert preview["right_before"] == preview["right_after"] == preview["held_out"] > 20


def test_the_preview_names_a_class_that_wrong_answers_have_ruined(tmp_path):
    scene = Scene(tmp_path, [60, 60, 60], old=3)
    scene.app.decide(scene.paths(0), "owl")
    preview = scene.app.get("preview")
    assert preview["verdict"] == "worse" and "loses most in: a." in preview["message"]
    assert preview["right_after"] < preview["right_before"]
    with pytest.raises(UserError, match="accept_worse=True"):
        newkind.Review(tmp_path).publish()
    assert Run(tmp_path).card.head is None
    assert newkind.Review(tmp_path).publish(accept_worse=True) == Run(tmp_path).card.id


def test_naming_from_a_file_does_not_publish_a_worse_model(tmp_path):
    scene = Scene(tmp_path, [60, 60, 60], old=3)
    scene.app.decide(scene.paths(0), "owl")
    steps = scene.app.history()
    with pytest.raises(UserError, match="--accept-worse"):
        name_clusters(Run(tmp_path), None, reset=True)
    assert Run(tmp_path).card.head is None
    assert scene.app.history() == steps


def test_nothing_is_learnt_from_the_test_set(tmp_path):
    scene = Scene(tmp_path, [60, 60, 20], old=2)
    aside, rest = scene.paths(2)[:10], scene.paths(2)[10:]
    Run(tmp_path).set_aside(int(path[:5]) for path in aside)
    scene.app.decide(aside, "owl")
    scene.app.post("publish")
    assert scene.app.labels(aside) == {"owl"}
    assert "owl" not in {*scene.app.labels(rest), *scene.served(aside)}
