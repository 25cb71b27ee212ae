"""Three rounds with a simulated person: do earlier classes stay learnt, and decisions stay kept?

    python -m benchmarks.rounds FEATURES.npz... [--seeds 3]
    python -m benchmarks.rounds --log-steps 10000

A file holds a data set's frozen features: `blocks` [n, 4, D], `classes`, `paths`, and `parts`
(0 labelled, 1 pile, 2 test). Each round is a quick look on them, with the product's own code from
packing to publishing. The second and third piles are small, and each brings classes of its own.

In each round the person names the clusters after their typical images, answers the queue for 5%
of the pile, and publishes. The published model is scored by name on the test images. With
`--log-steps`, it times a decision after that many steps instead.
"""

import argparse
import logging
import tempfile
import time
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from benchmarks.machine import describe
from newkind.core.answers import rank
from newkind.datasets.dataset import Dataset
from newkind.datasets.packing import pack
from newkind.features.vectors import unit
from newkind.review import steps
from newkind.review.queue import Queue
from newkind.runs.decisions import Decision, Step
from newkind.runs.names import is_unnamed
from newkind.runs.rounds import next_round
from newkind.runs.run import Run
from newkind.runs.training_set import first_round, with_groups
from tests.runs import projects, synthetic

LATER_SHARE = 0.1  # of each known class's images, in the second pile and again in the third
SEEN_SHARE = 0.05
LOOKED_AT = 12  # of a cluster's most typical images, before naming it
CLEAR_MAJORITY = 0.6
PAGE = 10
HELD_OUT_SHARE = 0.1
MIDDLE_BLOCKS = (3, 6, 9)


class Features(NamedTuple):
    blocks: np.ndarray
    classes: np.ndarray
    parts: np.ndarray
    bursts: np.ndarray  # equal for the images of one folder in the pile
    has_bursts: bool

    @classmethod
    def load(cls, file: Path) -> "Features":
        with np.load(file) as arrays:
            paths, parts = arrays["paths"], arrays["parts"]
            has_bursts = "/" in paths[parts == 1][0]
            keys = [
                f"{part}/{PurePosixPath(path).parent if has_bursts else path}"
                for part, path in zip(parts, paths, strict=True)
            ]
            bursts = np.unique(keys, return_inverse=True)[1]
            return cls(arrays["blocks"].astype("f4"), arrays["classes"], parts, bursts, has_bursts)

    def file_name(self, image: int) -> str:
        return f"{self.bursts[image]}/{image}.png"


def image_of(path: str) -> int:
    return int(PurePosixPath(path).stem)


def rounds_of(features: Features, seed: int) -> np.ndarray:
    """[n] the round, from 0, in whose pile each image comes. A burst stays whole."""
    random = np.random.default_rng(seed)
    new = random.permutation(np.setdiff1d(features.classes, features.classes[features.parts == 0]))
    quarter = max(1, len(new) // 4)
    arrival = dict.fromkeys(new[:quarter], 1) | dict.fromkeys(new[quarter : 2 * quarter], 2)
    first = np.array([arrival.get(name, 0) for name in features.classes])
    shares = [1 - 2 * LATER_SHARE, LATER_SHARE, LATER_SHARE]
    drawn = random.choice(3, features.bursts.max() + 1, p=shares)[features.bursts]
    return np.maximum(first, drawn)


def quick_look(
    root: Path, number: int, features: Features, pile: np.ndarray, seed: int
) -> tuple[Run, np.ndarray]:
    """A round's run, and its embeddings of all images."""
    from newkind.trainer.finish.readout import fit_frozen_readout
    from newkind.trainer.prepare.frozen import FrozenClustering
    from newkind.trainer.prepare.sample import Sample

    folder = root / f"round-{number}"
    write_images(root / f"pile-{number}", [features.file_name(image) for image in pile])
    pack(root / "labelled.csv", root / f"pile-{number}", folder / "shards")
    dataset = Dataset(folder / "shards")
    options = {"held_out_share": HELD_OUT_SHARE, "seed": seed}
    if number == 0:
        data = first_round(dataset, **options)
    else:
        data = next_round(dataset, root / f"round-{number - 1}", **options)
    data = with_groups(data, "folders" if features.has_bursts else "none", HELD_OUT_SHARE, seed)

    images = np.array([image_of(data.images.path(row)) for row in range(len(data.given))])
    rows = data.rows
    given, learnt = data.given[rows], data.labels[rows]
    sample = Sample(
        rows,
        features.blocks[images[rows]],
        MIDDLE_BLOCKS,
        np.where(given >= 0, learnt, -1),
        learnt,
        data.pseudo_labels[rows],
        np.where(learnt < 0, given, -1),
        data.group_of(rows),
        np.ones(len(rows), bool),
    )
    frozen = FrozenClustering(sample, MIDDLE_BLOCKS, find_bursts=False, seed=seed)
    clusters = data.clusters(data.known_classes + max(0, frozen.count() - len(data.known)))
    readout, prototypes = fit_frozen_readout(frozen, len(clusters))
    raw = features.blocks[:, readout.columns].reshape(len(features.blocks), -1)
    embeddings = unit((raw - readout.mean) @ readout.matrix).astype("f4")
    run = projects.finish(
        folder, data, embeddings[images], prototypes, clusters, readout, frozen.pooled
    )
    return run, embeddings


def write_images(folder: Path, names: list[str]) -> None:
    """A few pixels that stand for each image, so that the shards can tell them apart."""
    for name in names:
        file = folder / name
        projects.write_images(file.parent, [file.name])


def review(run: Run, classes: np.ndarray) -> dict[int, str]:
    """Do the person's work and publish it. Returns image -> the label that they gave it."""
    truth = classes[[image_of(path) for path in run.items.paths]]
    state = run.state
    for at, cluster in enumerate(state.classes):
        members = np.flatnonzero(state.labels == at)
        if is_unnamed(cluster) and len(members):
            typical = members[np.argsort(-run.items.closeness[members])[:LOOKED_AT]]
            [(name, votes)] = Counter(truth[typical].tolist()).most_common(1)
            if votes >= CLEAR_MAJORITY * len(typical):
                projects.rename(run, cluster.label, name)

    decided: dict[int, str] = {}
    queue = Queue(run.items, run.space)
    budget = SEEN_SHARE * (run.items.in_pile & run.items.this_round).sum()
    while len(decided) < budget:
        page = {item: str(truth[item]) for item in queue.next(run.state, PAGE)}
        run.take(lambda now, page=page: steps.decide(now, page))
        decided |= {image_of(run.items.paths[item]): label for item, label in page.items()}
    run.publish()
    return decided


def predict(run: Run, embeddings: np.ndarray) -> np.ndarray:
    """The published model's labels."""
    best, _ = rank(run.card, embeddings, run.results.scores(embeddings), 1)
    return np.array([cluster.label for cluster in run.card.clusters])[best[:, 0]]


def three_rounds(features: Features, seed: int, root: Path) -> list[str]:
    labelled = np.flatnonzero(features.parts == 0)
    write_images(root / "known", [features.file_name(image) for image in labelled])
    lines = [f"known/{features.file_name(image)},{features.classes[image]}" for image in labelled]
    (root / "labelled.csv").write_text("\n".join(["path,label", *lines]))

    arrival, test = rounds_of(features, seed), features.parts == 2
    truth = features.classes[test]
    named: dict[str, tuple[np.ndarray, list[str]]] = {}  # the answers and labels of that round
    decided: dict[int, str] = {}
    for number in range(3):
        pile = np.flatnonzero((features.parts == 1) & (arrival == number))
        run, embeddings = quick_look(root, number, features, pile, seed)
        decided |= review(run, features.classes)
        answers = predict(run, embeddings[test])
        labels = [cluster.label for cluster in run.card.clusters]
        if number < 2:
            named = dict.fromkeys(np.intersect1d(labels, truth), (answers, labels)) | named

    # Each class of the first two rounds, from the round that named it to the last.
    changes = {}
    to_later_classes = []
    for name, (first_answers, first_labels) in named.items():
        was_right = first_answers[truth == name] == name
        now = answers[truth == name]
        changes[name] = 100 * (np.mean(now == name) - was_right.mean())
        to_later_classes.append(100 * np.mean(was_right & ~np.isin(now, first_labels)))
    worst = min(changes, key=changes.__getitem__)
    worst_size = (truth == worst).sum()
    exported = [*run.assignments(), *run.assignments(labelled=True)]
    by_person = {image_of(a.path): a.label for a in exported if a.source == "person"}
    return [
        f"{len(named)}",
        f"{np.mean(list(changes.values())):+.1f}",
        f"{np.mean(to_later_classes):.1f}",
        f"{changes[worst]:+.0f} ({worst_size} images)",
        f"{sum(change < -10 for change in changes.values())}",
        f"{len(decided.items() & by_person.items())} of {len(decided)}",
    ]


def time_a_decision(count: int, root: Path) -> None:
    """Steps of 10 decisions each, on a pile of 2,000. The classifier's refit is included."""
    embeddings, labels, truth = synthetic.blobs([100] * 20, old=10, width=256)
    clusters = synthetic.old_and_new([f"class {n}" for n in range(10)], range(10, 20))
    synthetic.write_run(root, embeddings, labels, synthetic.means(embeddings, truth), clusters)
    run = Run(root)
    items, random = run.items, np.random.default_rng(0)
    names = [clusters[at].label for at in truth[items.rows]]

    def step() -> Step:
        chosen = random.choice(len(items), PAGE, replace=False).tolist()
        rows, digests = items.rows[chosen].tolist(), items.digests[chosen].tolist()
        cells = zip(rows, digests, chosen, strict=True)
        return Step("Confirm", [Decision(r, d, items.paths[at], names[at]) for r, d, at in cells])

    def seconds() -> float:
        times = []
        for _ in range(7):
            start = time.process_time()
            assert len(run.take(lambda _: step()).after.labels)
            times.append(time.process_time() - start)
        return float(np.median(times))

    print(f"A decision at first: {seconds():.3f} CPU seconds")
    run.log.add_all([step() for _ in range(count)])
    start = time.process_time()
    assert run.state
    print(f"Reading {count:,} steps once: {time.process_time() - start:.3f}")
    print(f"A decision after them: {seconds():.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("features", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--log-steps", type=int)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print(describe())
    if arguments.log_steps:
        with tempfile.TemporaryDirectory() as root:
            time_a_decision(arguments.log_steps, Path(root))
        return
    print(
        "| Set | Seed | Earlier classes | Mean change | Lost to later classes | Worst change ",
        end="",
    )
    print("| Lost over 10 | Decisions exported |\n|---|" + "--:|" * 7)
    for file in arguments.features:
        features = Features.load(file)
        for seed in range(arguments.seeds):
            with tempfile.TemporaryDirectory() as root:
                cells = three_rounds(features, seed, Path(root))
            print(f"| {file.name.split('.')[0]} | {seed} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
