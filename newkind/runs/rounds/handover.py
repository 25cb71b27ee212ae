"""Completing a run's results with all that it took over, so that it needs no earlier run's log."""

from pathlib import Path

import numpy as np

from newkind.runs.decisions import Decision, Rejection, Step
from newkind.runs.files import INHERITED
from newkind.runs.log.store import DecisionLog
from newkind.runs.results import (
    EarlierRound,
    ReadoutWeights,
    Summary,
    write_summary,
    write_test_digests,
)
from newkind.runs.rounds.training import Carried
from newkind.runs.training_set import TrainingSet

NEVER = -2  # a bias with which a prototype of zeros loses to every other


def complete_results(
    run: Path,
    data: TrainingSet,
    summary: Summary,
    prototypes: np.ndarray,
    readout: ReadoutWeights | None = None,
) -> None:
    """`write_summary` for any round, once every rank has written its parts."""
    carried = data.carried
    if carried is not None:
        # A named class with no image gets a prototype of zeros: it is kept, and never predicted.
        prototypes = np.pad(prototypes, [(0, len(carried.without_images)), (0, 0)])
        if readout is not None and readout.biases is not None:
            padding = (0, len(carried.without_images))
            readout = readout._replace(
                biases=np.pad(readout.biases, padding, constant_values=NEVER)
            )
        summary = _with_rounds(summary, carried, len(data.dataset))
        write_test_digests(run, carried.past.set_aside)
        (run / INHERITED).unlink(missing_ok=True)  # of an attempt that was stopped
        DecisionLog(run, summary.run_id, INHERITED).add(_step(data, carried, summary), fixed=True)
    write_summary(run, summary, prototypes, readout)


def _with_rounds(summary: Summary, carried: Carried, first_row: int) -> Summary:
    past = carried.past
    earlier = []
    for each, shards in zip(past.rounds, carried.shards, strict=True):
        images = 0 if shards is None else len(shards)
        earlier.append(
            EarlierRound(
                run_id=each.run_id,
                folder=str(each.folder.resolve()),
                shards=each.shards,
                first_row=first_row,
                images=images,
                last_step=each.last_step,
                next_id=each.next_id,
            )
        )
        first_row += images

    # Of merged clusters, only those with images go on. Any of them stands for the class.
    clusters = summary.clusters + carried.without_images
    id_of = {cluster.label: cluster.id for cluster in reversed(clusters)}
    now = {id: id_of[label] for id, label in past.names.items() if label in id_of}
    return summary.model_copy(
        update={
            "clusters": clusters,
            "previous_run": earlier[0].folder,
            "earlier": tuple(earlier),
            "next_id": past.next_id,
            "chance_real": past.chance_real,
            "aliases": {name: now[id] for name, id in past.aliases.items() if id in now},
            "mislabelled": {key: now[id] for key, id in past.mislabelled.items() if id in now},
        }
    )


def _step(data: TrainingSet, carried: Carried, summary: Summary) -> Step:
    past = carried.past
    images = data.images
    names = {cluster.id: cluster.label for cluster in summary.clusters}
    in_use = set(names.values())
    label_of = {id: label for id, label in past.names.items() if label in in_use}

    rows = np.concatenate([np.arange(len(data.dataset)), carried.rows])
    rejected_digests = np.array([digest for digest, _ in past.rejections], np.uint64)
    rejected_rows = rows[np.isin(images.digests[rows], rejected_digests)].tolist()
    row_of = {int(images.digests[row]): row for row in rejected_rows}
    return Step(
        "Take over earlier rounds' decisions",
        decisions=[
            Decision(row, int(images.digests[row]), images.path(row), label_of[id])
            for row, id in carried.decisions.items()
            if id in label_of
        ],
        names=names,
        different=[
            (label_of[min(pair)], label_of[max(pair)])
            for pair in past.different
            if pair <= label_of.keys()
        ],
        rejections=[
            Rejection(row_of[digest], digest, images.path(row_of[digest]), label_of[id])
            for digest, id in sorted(past.rejections)
            if id in label_of and digest in row_of
        ],
        dismissed=sorted(map(sorted, past.dismissed)),
        set_aside=sorted(past.set_aside),
    )
