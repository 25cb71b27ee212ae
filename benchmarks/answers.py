"""Whether `confidence` and `unfamiliar` mean what they say, on images that were not trained on.

python -m benchmarks.answers MODEL IMAGES TRUTH [--kept-out CLASS ...]
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import machine
from newkind.core.answers import decide, familiarity
from newkind.core.card import Calibration, ModelCard
from newkind.datasets.sources import find_images
from newkind.runs.accuracy import matched
from newkind.runs.truth import read_truth
from newkind.serving.model import load_model

BINS = 10
FALSE_ALARMS = 0.05


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """The expected calibration error, over bins of equal width."""
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - correct)).sum() / len(bins))


def report_confidence(
    card: ModelCard, embeddings: np.ndarray, scores: np.ndarray, truth: np.ndarray
) -> None:
    """An old label is right under its own name; new labels are matched to classes one to one."""
    answers = decide(card, embeddings, scores)
    raw = decide(card.model_copy(update={"calibration": Calibration()}), embeddings, scores)
    labels = np.array([answer.label for answer in answers])
    old = [cluster.label for cluster in card.clusters if cluster.status == "old"]
    is_old, called_old = np.isin(truth, old), np.isin(labels, old)
    correct, free = labels == truth, ~is_old & ~called_old
    correct[free] = matched(*(np.unique(x[free], return_inverse=True)[1] for x in (truth, labels)))

    print("| Images | Count | Accuracy | Mean confidence | Calibration error | Uncalibrated |")
    print("|---" * 6 + "|")
    confidence, before = (np.array([answer.confidence for answer in of]) for of in (answers, raw))
    for name, rows in {
        "all": is_old | ~is_old,
        "of old classes": is_old,
        "of new classes": ~is_old,
        "called old": called_old,
        "called new": ~called_old,
    }.items():
        if rows.any():
            errors = (calibration_error(of[rows], correct[rows]) for of in (confidence, before))
            shares = (correct[rows].mean(), confidence[rows].mean(), *errors)
            print(f"| {name} | {rows.sum()} | " + " | ".join(f"{s:.1%}" for s in shares) + " |")


def report_unfamiliar(margins: np.ndarray, kept_out: np.ndarray) -> None:
    seen, unseen = margins[~kept_out], margins[kept_out]
    print(f"\nFlagged unfamiliar: {(seen < 0).mean():.1%} of {len(seen)} images of trained classes")
    if kept_out.any():
        caught = (unseen < np.quantile(seen, FALSE_ALARMS)).mean()
        print(f"Flagged unfamiliar: {(unseen < 0).mean():.1%} of {len(unseen)} of kept-out classes")
        print(f"Caught at exactly {FALSE_ALARMS:.0%} false alarms: {caught:.1%}")
        print(f"AUROC: {roc_auc_score(kept_out, -margins):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("truth", type=Path, help="a path,label CSV for those images")
    parser.add_argument("--kept-out", nargs="+", default=[], help="classes absent from training")
    arguments = parser.parse_args()
    model, classes = load_model(arguments.model), read_truth(arguments.truth)
    if unknown := set(arguments.kept_out) - set(classes.values()):
        parser.error(f"the truth file has no class {min(unknown)!r}")

    sources = [source for source in find_images(str(arguments.images)) if source.path in classes]
    outputs = []
    for start in range(0, len(sources), 32):
        files = [Path(source.url).read_bytes() for source in sources[start : start + 32]]
        outputs.append(model.session.run(np.stack([*map(model.card.preprocessing.prepare, files)])))
    embeddings, scores = map(np.concatenate, zip(*outputs, strict=True))
    truth = np.array([classes[source.path] for source in sources])
    kept_out = np.isin(truth, arguments.kept_out)

    print(f"{machine.describe()}\n{model.card.calibration.held_out_images} held-out images\n")
    report_confidence(model.card, embeddings[~kept_out], scores[~kept_out], truth[~kept_out])
    report_unfamiliar(familiarity(model.card, embeddings, scores), kept_out)


if __name__ == "__main__":
    main()
