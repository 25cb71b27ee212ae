"""Features with known classes, and finished runs made of them, with no training."""

import csv
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

from newkind.cli.main import app
from newkind.core.card import Cluster, ModelCard, unnamed_label
from newkind.core.images import Preprocessing
from newkind.runs import files
from newkind.runs.assignments import write_rows
from newkind.runs.results import IMAGE_FIELDS, Block, Results, Summary, write_part, write_summary
from newkind.runs.run import Run

MARKUP = '</script><img src=x onerror="document.title=1">{{7*7}}'  # a class's name


def unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def blobs(
    sizes: Sequence[int], *, old: int, width: int = 48, noise: float = 0.5, seed: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features, labels and truth, shuffled. Half of each of the first `old` classes is labelled."""
    random = np.random.default_rng(seed)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    centres = random.normal(size=(len(sizes), width))
    features = unit(centres[truth] + noise * random.normal(size=(len(truth), width)))
    first_half = np.concatenate([np.arange(size) < size / 2 for size in sizes])
    labels = np.where(first_half & (truth < old), truth, -1)
    order = random.permutation(len(truth))
    return features[order], labels[order], truth[order]


def write_run(
    run: Path,
    embeddings: np.ndarray,
    labels: np.ndarray,
    prototypes: np.ndarray,
    clusters: Sequence[Cluster],
    *,
    paths: Sequence[str] | None = None,
    digests: np.ndarray | None = None,
    run_id: str = "12e45678",  # a spreadsheet would take this for a number
    **summary,
) -> tuple[Results, ModelCard]:
    """Write what training leaves behind, in two parts as from two ranks."""
    images = np.zeros(len(labels), IMAGE_FIELDS)
    images["row"], images["label"] = np.arange(len(labels)), labels
    random_digests = np.random.default_rng(0).integers(2**64, size=len(labels), dtype=np.uint64)
    images["digest"] = random_digests if digests is None else digests
    paths = list(paths or (f"{row:05d}.png" for row in range(len(labels))))
    for part in range(2):
        write_part(run, part, ungrouped_block(images[part::2], paths[part::2], embeddings[part::2]))
    shared = {
        "run_id": run_id,
        "backbone": "tiny",
        "preprocessing": Preprocessing(size=32),
        "clusters": tuple(clusters),
    }
    summary = {"shards": str(run / "no-shards"), "parts": 2} | summary
    write_summary(run, Summary(**shared, **summary), prototypes)
    # An absolute path, so that tests can copy the run away from its shards.
    stored = Results(run).summary.model_copy(update={"shards": summary["shards"]})
    (run / files.SUMMARY).write_text(stored.model_dump_json())
    card = ModelCard(**shared)
    card.save(run / "model")
    write_rows(run / files.ASSIGNMENTS, Run(run).assignments())
    checksum = hashlib.sha256((run / files.ASSIGNMENTS).read_bytes()).hexdigest()
    (run / files.ASSIGNMENTS_CHECKSUM).write_text(checksum)
    return Results(run), card


def old_and_new(names: Sequence[str], new_ids: Sequence[int]) -> list[Cluster]:
    return [Cluster(id=id, label=name, status="old") for id, name in enumerate(names)] + [
        Cluster(id=id, label=unnamed_label(id), status="new") for id in new_ids
    ]


def means(features: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return unit(np.stack([features[truth == c].mean(axis=0) for c in range(truth.max() + 1)]))


def small_run(run: Path, **options) -> tuple[Results, ModelCard]:
    """Old classes cat and dog with 10 images each in the pile; new 2, 5 and 9 with 20 each."""
    features, labels, truth = blobs([20] * 5, old=2)
    clusters = old_and_new(["cat", "dog"], [2, 5, 9])
    return write_run(run, features, labels, means(features, truth), clusters, **options)


def read_csv(file: Path) -> list[dict[str, str]]:
    with file.open(encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines))


def newkind(*arguments: object) -> str:
    """Run a command and return what it printed. A user's mistake is raised."""
    result = CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def ungrouped_block(images, paths, embeddings):
    return Block(images, paths, embeddings, groups=images["row"], pooled=embeddings)
