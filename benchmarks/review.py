"""How much a simulated person gains in `newkind review`, through the routes that the page uses.

    python -m benchmarks.review DATA/plankton --run RUN
    python -m benchmarks.review DATA/plankton --features plankton.npz

The folder has the truth.csv of the pile, and test/ with test-truth.csv. With --features, the run is
made from frozen features, with no training. Each measure starts from a fresh copy of the run.

An image is *right* when it has exactly its true label. *Matched* allows one Hungarian match, which
forgives an unnamed cluster. A new class is *found* when it has its name and an F1 of 0.5 or more.
"""

import argparse
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import newkind
from benchmarks.feature_runs import write_feature_run
from benchmarks.machine import describe
from benchmarks.person import Person
from newkind.runs.accuracy import matched
from newkind.runs.truth import read_truth
from tests.review.apps import Script

SEEN = 0.05  # of the pile, in the queue
BUDGET = 300  # images seen, in unnamed clusters, candidates and the queue
CANDIDATES = 10
FINDABLE = 8  # images that a new class must have in the pile
LABELS_A_CLASS = 20
PLANTED = 10
FIRST = 15  # label mistakes that a person looks at

Figures = dict[str, float]


@dataclass(frozen=True)
class Case:
    run: Path
    truth: dict[str, str]
    test_truth: dict[str, str]
    predict_test: Callable[[Path], dict[str, str]]  # a run -> its published model's labels
    error_rate: float
    seed: int

    @contextmanager
    def review(self, *, errs: bool = True) -> Iterator[tuple[Person, Path]]:
        with tempfile.TemporaryDirectory() as work:
            unneeded = shutil.ignore_patterns("checkpoints")
            run = shutil.copytree(self.run, Path(work, "run"), ignore=unneeded)
            error_rate = self.error_rate if errs else 0
            yield Person(Script.in_process(run), self.truth, error_rate, self.seed), run


def queue(case: Case) -> Figures:
    """The queue alone never names a cluster, so it is also measured after the clusters are named.

    Naming takes a look at 6 images of each cluster, on top of the 5%.
    """
    figures = {}
    images = int(SEEN * len(case.truth))
    for errs, names, who in (
        (False, False, "alone"),
        (False, True, "clusters named first"),
        (True, True, "clusters named first, with slips"),
    ):
        with case.review(errs=errs) as (person, _):
            figures["right at the start"] = _right(case.truth, person.predictions())
            if names:
                person.name_clusters()
            person.answer_queue(images)
            figures[f"queue, 5% seen, {who}: right"] = _right(case.truth, person.predictions())
    return figures


def finding(case: Case) -> Figures:
    with case.review() as (person, _):
        old = _old_classes(person)
        person.name_clusters()
        for _ in range(CANDIDATES):
            person.judge_candidate()
        person.answer_queue(BUDGET - len(person.seen))
        true, predicted = _aligned(case.truth, person.predictions())
    findable = [name for name in set(true) - old if (true == name).sum() >= FINDABLE]
    found = [_f1(true == name, predicted == name) >= 0.5 for name in findable]
    return {"300 images seen: new classes found, %": 100 * float(np.mean(found))}


def class_tools(case: Case) -> Figures:
    """The change in the matched accuracy of the pile, at each use of a tool."""
    figures = {}
    for errs, who in ((False, "right answers"), (True, "with slips")):
        with case.review(errs=errs) as (person, run):
            gains, accepted = _use_class_tools(person)
            fresh = {path: true for path, true in case.test_truth.items() if true in accepted}
            if errs and fresh:
                person.app.post("publish", accept_worse=True)
                figures["accepted and grown: right on test/"] = _right(
                    fresh, case.predict_test(run)
                )
        if not errs:
            figures |= {f"{tool}: mean change": float(np.mean(gains[tool])) for tool in gains}
        every = [change for changes in gains.values() for change in changes] or [0.0]
        figures[f"class tools, {who}: worst change"] = min(every)
        figures[f"class tools, {who}: total change"] = sum(every)
    return figures


def searched_labels(case: Case) -> Figures:
    """True labels for each new class and none for the old ones, then publishing."""
    random = np.random.default_rng(case.seed)
    with case.review() as (person, run):
        old = _old_classes(person)
        before = case.predict_test(run)
        decisions = []
        for name in sorted(set(case.truth.values()) - old):
            paths = [path for path, true in case.truth.items() if true == name]
            chosen = random.permutation(paths)[:LABELS_A_CLASS].tolist()
            decisions += [{"path": path, "label": name} for path in chosen]
        person.app.post("decisions", decisions=decisions)
        verdict = person.app.get("preview")["verdict"]
        person.app.post("publish", accept_worse=True)
        after = case.predict_test(run)
    of_old = {path: true for path, true in case.test_truth.items() if true in old}
    return {
        "20 labels a new class: test/ before, matched": _matched(case.test_truth, before),
        "20 labels a new class: test/ after, right": _right(case.test_truth, after),
        "20 labels a new class: change on old classes": _right(of_old, after)
        - _right(of_old, before),
        "20 labels a new class: called worse, %": 100 * (verdict == "worse"),
    }


def mistakes(case: Case) -> Figures:
    """Among the labels that the run began with, and then with the whole pile labelled too."""
    random = np.random.default_rng(case.seed)
    figures = {}
    with case.review() as (person, _):
        app = person.app
        for stage in ("training labels", "all labelled"):
            ids = app.get("list", show="labelled")["ids"]
            if stage == "all labelled":
                decisions = [{"path": path, "label": true} for path, true in case.truth.items()]
                app.post("decisions", decisions=decisions)
                ids = app.get("list")["ids"]
            figures[f"mistakes, {stage}: listed with none planted"] = app.get("state")["mistakes"]

            names = [entry["label"] for entry in person.classes() if not entry["unnamed"]]
            planted = random.choice(ids, PLANTED, replace=False).tolist()
            wrong = []
            for image in app.get("items", ids=",".join(map(str, planted)))["images"]:
                others = [name for name in names if name != image["label"]]
                wrong.append({"id": image["id"], "label": str(random.choice(others))})
            app.post("decisions", decisions=wrong)
            listed = [image["id"] for image in app.get("mistakes", count=FIRST)["images"]]
            figures[f"mistakes, {stage}: planted in the first 15"] = len({*listed} & {*planted})
            app.post("undo")
    return figures


MEASURES = {
    measure.__name__: measure
    for measure in (queue, finding, class_tools, searched_labels, mistakes)
}


def _use_class_tools(person: Person) -> tuple[dict[str, list[float]], list[str]]:
    """Split, name or merge each unnamed cluster. Then accept and grow the first candidates.

    Returns:
        Each tool's changes, and the names of the accepted classes.
    """
    gains = defaultdict(list)
    scores = [_matched(person.truth, person.predictions())]

    def record(tool: str) -> None:
        scores.append(_matched(person.truth, person.predictions()))
        gains[tool].append(scores[-1] - scores[-2])

    for label in [entry["label"] for entry in person.classes() if entry["unnamed"]]:
        if not any(entry["label"] == label and entry["size"] for entry in person.classes()):
            continue
        if person.split(label):
            record("split")
        elif person.name_or_merge(label):
            record("name or merge")
    accepted = []
    for _ in range(CANDIDATES):
        name = person.judge_candidate()
        if name:
            accepted.append(name)
            record("accept")
            person.grow(name)
            record("grow")
    return gains, accepted


def _old_classes(person: Person) -> set[str]:
    return {entry["label"] for entry in person.classes() if entry["status"] == "old"}


def _aligned(truth: dict[str, str], labels: dict[str, str]) -> tuple[np.ndarray, np.ndarray]:
    return np.array(list(truth.values())), np.array([labels[path] for path in truth])


def _right(truth: dict[str, str], labels: dict[str, str]) -> float:
    true, predicted = _aligned(truth, labels)
    return 100 * float((true == predicted).mean())


def _matched(truth: dict[str, str], labels: dict[str, str]) -> float:
    return 100 * float(matched(*_aligned(truth, labels)).mean())


def _f1(true: np.ndarray, predicted: np.ndarray) -> float:
    return 2 * float((true & predicted).sum()) / float(true.sum() + predicted.sum())


def _predict_images(folder: Path, run: Path) -> dict[str, str]:
    return {answer.path: answer.label for answer in newkind.predict(run, folder)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--run", type=Path)
    source.add_argument("--features", type=Path, help="a file from benchmarks.frozen_features")
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--error-rate", type=float, default=0.03)
    given = parser.parse_args()

    truth = read_truth(given.folder / "truth.csv")
    test_truth = read_truth(given.folder / "test-truth.csv")
    figures = defaultdict(list)
    for seed in range(given.seeds):
        with tempfile.TemporaryDirectory() as work:
            run = given.run or Path(work)
            predict_test = partial(_predict_images, given.folder / "test")
            if given.features:
                predict_test = write_feature_run(run, given.features, seed)
            case = Case(run, truth, test_truth, predict_test, given.error_rate, seed)
            for measure in given.measures:
                for name, figure in MEASURES[measure](case).items():
                    figures[name].append(figure)

    print(f"{describe()}\n\n| | {given.folder.name}: mean | lowest | highest |\n|---|--:|--:|--:|")
    for name, values in figures.items():
        print(f"| {name} | {np.mean(values):.1f} | {min(values):.1f} | {max(values):.1f} |")


if __name__ == "__main__":
    main()
