"""What earlier rounds say of each image: a person's word where there is one, or the model's."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import softmax

from newkind.core.card import Cluster, ModelCard
from newkind.runs.decisions import Decision, Names, Standing, Step
from newkind.runs.log.store import DecisionLog
from newkind.runs.results import Results
from newkind.runs.reviewed import Reviewed

SURE = 0.9  # a member is sure from this confidence up, or within the surer half of its cluster

MEMBER_FIELDS = np.dtype(
    [
        ("row", np.int64),
        ("digest", np.uint64),
        ("group", np.int64),  # its first row
        ("cluster", np.int64),  # its id
        ("given", np.int64),  # the id of the class that it was labelled with; -1 in the pile
        ("decided", np.bool_),  # in review
        ("confidence", np.float64),
    ]
)


@dataclass(frozen=True)
class Round:
    results: Results
    clusters: tuple[Cluster, ...]  # as a person has named them, published or not
    members: np.ndarray  # MEMBER_FIELDS: labelled, decided and sure images that no later round had
    corrections: np.ndarray  # MEMBER_FIELDS: labelled images that were decided in review


def read_rounds(run: Path) -> list[Round]:
    """The rounds so far, latest first, as far back as their folders still exist."""
    rounds, later = [], np.empty(0, np.uint64)
    for results in _results(run):
        card = ModelCard.load(results.run).without_head()
        standing = _log(results).standing()
        clusters = _clusters(results, card, standing)
        images = _images(results, card, standing, clusters)
        spoken = images["decided"] | (images["given"] >= 0)
        sure = spoken.copy()
        for id in np.unique(images["cluster"][~spoken]):
            own = ~spoken & (images["cluster"] == id)
            confidence = images["confidence"][own]
            sure[own] = confidence >= min(SURE, np.median(confidence))
        members = images[sure & ~np.isin(images["digest"], later)]
        corrections = images[images["decided"] & (images["given"] >= 0)]
        rounds.append(Round(results, clusters, members, corrections))
        later = np.concatenate([later, images["digest"]])
    return rounds


def first_free_id(run: Path) -> int:
    """No cluster of this round or of an earlier one has had this id, or any above it."""
    ids = (
        id
        for results in _results(run)
        for id in (*(c.id for c in results.summary.clusters), *_log(results).cluster_ids())
    )
    return 1 + max(ids)


def inherited_step(results: Results, labels: Names) -> Step | None:
    """Earlier rounds' decisions on the images that are in this round's pile."""
    earlier = list(_results(results.run))[1:]
    if not any(_log(each).exists() for each in earlier):
        return None
    members = np.concatenate([each.members for each in read_rounds(earlier[0].run)])
    decided = {
        digest: labels[id]
        for digest, id in members[members["decided"]][["digest", "cluster"]].tolist()
        if id in labels
    }
    decisions = [
        Decision(row, digest, path, decided[digest])
        for block in results.blocks()
        for (row, digest, label, _), path in zip(block.images.tolist(), block.paths, strict=True)
        if label < 0 and digest in decided
    ]
    return Step("Take over earlier rounds' decisions", decisions) if decisions else None


def _results(run: Path) -> Iterator[Results]:
    results, seen = Results(run), set()
    while results.summary.run_id not in seen:
        seen.add(results.summary.run_id)
        yield results
        before = results.summary.previous_run
        if before is None or not Path(before).is_dir():
            return
        results = Results(Path(before))


def _log(results: Results) -> DecisionLog:
    return DecisionLog(results.run, results.summary.run_id)


def _clusters(results: Results, card: ModelCard, standing: Standing) -> tuple[Cluster, ...]:
    old = {cluster.label for cluster in results.summary.clusters if cluster.status == "old"}
    return tuple(
        Cluster(id=id, label=label, status="old" if label in old else "new")
        for id, label in standing.names_over(card.clusters).items()
        if label is not None
    )


def _images(
    results: Results, card: ModelCard, standing: Standing, clusters: tuple[Cluster, ...]
) -> np.ndarray:
    ids = np.array([*(cluster.id for cluster in results.summary.clusters), -1])
    reviewed, parts = Reviewed.load(results), []
    for block in results.blocks():
        scores = block.pooled @ results.prototypes.T
        probabilities = softmax(scores / card.calibration.temperature, axis=1)
        images = np.zeros(len(scores), MEMBER_FIELDS)
        images["row"], images["digest"] = block.images["row"], block.images["digest"]
        images["group"] = block.groups
        images["cluster"] = ids[probabilities.argmax(axis=1)]
        images["confidence"] = probabilities.max(axis=1)
        images["given"] = ids[block.images["label"]]
        if reviewed and (refitted := reviewed.edition.head_clusters):
            places, verdicts = reviewed.among(images["row"])
            images["cluster"][places] = np.array([c.id for c in refitted])[verdicts["cluster"]]
            images["confidence"][places] = verdicts["confidence"]
        np.copyto(images["cluster"], images["given"], where=images["given"] >= 0)
        parts.append(images)
    images = np.concatenate(parts)

    first = {cluster.label: cluster.id for cluster in reversed(clusters)}
    decided = {d.digest: first[d.label or ""] for d in standing.decisions}
    places = np.flatnonzero(np.isin(images["digest"], np.array(list(decided), np.uint64)))
    images["cluster"][places] = [decided[digest] for digest in images["digest"][places].tolist()]
    images["decided"][places] = True
    return images
