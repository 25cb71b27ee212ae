"""SimGCD, AMEND and DeGCD with their papers' settings, beside our `full` recipe.

    newkind pack --benchmark cub /data/cub --out shards/cub
    python -m benchmarks.papers shards/cub

It runs the configs deploy/{simgcd,amend,degcd}.json with the true class count, scores the last
epoch, prints a table, and plots old and new accuracy by epoch. That needs a GPU, or about 25
core-hours for 3,000 images. `--reduced` is a smaller study, for a CPU.
Each finished run is kept in the work folder, so the same command goes on after a stop.
"""

import argparse
import hashlib
import json
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from benchmarks.machine import describe
from newkind.core.atomic import write_text
from newkind.core.failure import explained
from newkind.core.progress import log_to_stdout
from newkind.core.tables import path_key
from newkind.runs.accuracy import Accuracy, matched_accuracy
from newkind.runs.published import PUBLISHED
from newkind.runs.truth import read_truth
from newkind.trainer.config.loading import load_config, parse_overrides, updated
from newkind.trainer.config.schema import Config

Values = dict[str, Any]  # by config key

DEPLOY = Path(__file__).parents[1] / "deploy"
DEFAULT_WORK = Path("runs/papers")
AMEND_CYCLE_EPOCHS = 30  # its code restarts the learning rate this often
UNSUPERVISED_SHARE = 0.65  # our weights include this factor


@dataclass(frozen=True)
class Method:
    paper: str  # its config in deploy/
    values: Values
    published_as: str | None = None
    baseline: str | None = "simgcd"  # the method that its gain is over


DEGCD_AS_PRINTED = {
    "objective.ramp": False,
    "objective.bank_momentum": 0.99,
    "objective.plain_momentum": True,
    "objective.forward_calibration": False,
    "objective.clamp_mixing": False,
    "objective.contrast_on_logits": True,
    "objective.align_to_labels": False,
}
FULL = {
    "objective.recipe": "full",
    "objective.neighbours": 4,
    "model.middle_blocks": "auto",
}
LOW_ENTROPY = {"objective.weights.entropy": UNSUPERVISED_SHARE}  # SimGCD's weight 1
# newkind's defaults. At the papers' rate with no clipping, the features can collapse.
CLIPPED = {"train.backbone_learning_rate": 0.03, "train.max_gradient_norm": 1}
NO_CALIBRATION = {"objective.weights.semantic_calibration": 0}
NO_CONTRAST = {"objective.weights.debiased_contrastive": 0}
NO_ALIGNMENT = {"objective.weights.alignment": 0}
NO_DEGCD = NO_CALIBRATION | NO_CONTRAST | NO_ALIGNMENT
NO_AMEND = {
    "objective.weights.neighbour": 0,
    "objective.weights.margin": 0,
    "objective.weights.contrastive": 0.65,  # SimGCD's loss takes the neighbour loss's place
}
METHODS = {
    "simgcd": Method("simgcd", {}, "SimGCD", baseline=None),
    "degcd": Method("degcd", {}, "DeGCD on SimGCD"),
    "amend": Method("amend", {}, "AMEND"),
    "full": Method("simgcd", FULL),
    "degcd-amend": Method("amend", {"objective.recipe": "degcd-amend"}),
    "simgcd-entropy-1": Method("simgcd", LOW_ENTROPY),
    "degcd-entropy-1": Method("degcd", LOW_ENTROPY, baseline="simgcd-entropy-1"),
    "simgcd-clipped": Method("simgcd", CLIPPED),
    "full-clipped": Method("simgcd", FULL | CLIPPED),
    "degcd-printed": Method("degcd", DEGCD_AS_PRINTED, baseline="degcd"),
    "degcd-no-calibration": Method("degcd", NO_CALIBRATION, baseline="degcd"),
    "degcd-no-contrast": Method("degcd", NO_CONTRAST, baseline="degcd"),
    "degcd-no-alignment": Method("degcd", NO_ALIGNMENT, baseline="degcd"),
    "full-no-degcd": Method("simgcd", FULL | NO_DEGCD, baseline="full"),
    "full-no-amend": Method("simgcd", FULL | NO_AMEND, baseline="full"),
}
DEFAULT_METHODS = ["simgcd", "degcd", "amend", "full", "degcd-amend"]

# The configs in deploy/ are for CUB. These are the authors' settings for the other benchmarks:
# the entropy's weight in SimGCD's scripts, which DeGCD builds on, and AMEND's neighbours.
SIMGCD_ENTROPY = {
    "cifar10": 1,
    "cifar100": 4,
    "imagenet100": 1,
    "scars": 1,
    "aircraft": 1,
    "herbarium19": 1,
}
AMEND_NEIGHBOURS = {"cifar10": 5, "cifar100": 5, "imagenet100": 6}

REDUCED = {
    "model.backbone": "facebook/dinov2-small",
    "model.image_size": 112,
    "train.epochs": 60,
    "train.batch_size": 128,  # so that every method takes as many steps
} | CLIPPED


class Result(BaseModel):
    """One finished run."""

    final: Accuracy  # of the classifier that would be served
    epochs: list[Accuracy]  # of the prototypes, after each epoch
    cpu_seconds: float
    machine: str


@dataclass(frozen=True)
class Study:
    shards: Path
    truth: Path
    work: Path
    values: Values  # for every run

    @property
    def folder(self) -> Path:
        """Other settings get another folder. After a change to the code, use another `work`."""
        digest = hashlib.sha256(json.dumps(self.values, sort_keys=True).encode()).hexdigest()
        return self.work / f"{self.shards.name}-{digest[:8]}"

    def file(self, method: str, seed: int) -> Path:
        return self.folder / f"{method}.seed{seed}.json"

    def finished(self, method: str) -> dict[int, Result]:
        """By seed."""
        return {
            int(file.stem.rpartition(".seed")[2]): Result.model_validate_json(file.read_bytes())
            for file in self.folder.glob(f"{method}.seed*.json")
        }

    def config(self, name: str, seed: int) -> Config:
        method = METHODS[name]
        benchmark = self.shards.name
        values = {
            "data.shards": str(self.shards),
            "evaluation.truth": str(self.truth),
            "train.seed": seed,
            "train.trackers": [],
        } | method.values
        if benchmark in AMEND_NEIGHBOURS:
            values["objective.neighbours"] = AMEND_NEIGHBOURS[benchmark]
        is_on_simgcd = method.paper != "amend" and "objective.recipe" not in method.values
        if benchmark in SIMGCD_ENTROPY and is_on_simgcd:
            entropy = UNSUPERVISED_SHARE * SIMGCD_ENTROPY[benchmark]
            values.setdefault("objective.weights.entropy", entropy)
        if method.paper == "amend" and "train.epochs" in self.values:
            cycles = max(1, self.values["train.epochs"] // AMEND_CYCLE_EPOCHS)
            values["train.warm_restarts"] = cycles - 1
        return updated(load_config(DEPLOY / f"{method.paper}.json"), values | self.values)

    def run(self, method: str, seed: int) -> None:
        file = self.file(method, seed)
        if not file.exists():
            print(f"Training {method} with seed {seed}.", flush=True)
            write_text(file, measure(self.config(method, seed), self.truth).model_dump_json())


def measure(config: Config, truth_file: Path) -> Result:
    # Imported here, so that printing the table does not load torch.
    from benchmarks.trial import trained
    from newkind.trainer.prepare import inputs
    from newkind.trainer.runtime.engine import init_distributed

    began = time.process_time()
    dataset = inputs.open_shards(config.data)
    truth = read_truth(truth_file)
    classes = len({*dataset.classes, *truth.values()})
    with tempfile.TemporaryDirectory() as run:
        config = updated(config, {"model.classes": classes, "output": run})
        data = inputs.open_training_set(config, dataset, "none", 1)
        clusters, _ = trained(config, data, init_distributed(timeout_seconds=60))
        log = Path(run, "metrics.jsonl").read_text(encoding="utf-8").splitlines()

    names = np.array([truth[path_key(dataset.path(row))] for row in data.pile(data.rows).tolist()])
    return Result(
        final=matched_accuracy(names, clusters, np.isin(names, dataset.classes)),
        epochs=[
            Accuracy(line["accuracy_all"], line["accuracy_old"], line["accuracy_new"])
            for line in map(json.loads, log)
        ],
        cpu_seconds=time.process_time() - began,
        machine=describe(),
    )


def table(study: Study) -> str:
    """Percent. A gain is over the method's baseline with the same seeds."""
    header = ["Method", "Seeds", "All", "Old", "New", "Gain in All", "Old, best epoch - last"]
    published = PUBLISHED.get(study.shards.name)
    if published:
        header.append("Published All / Old / New")
    rows = [header, ["---"] * len(header)]
    for name, method in METHODS.items():
        results = study.finished(name)
        if not results:
            continue
        finals = [result.final for result in results.values()]
        row = [f"`{name}`", str(len(results))]
        row += [_mean_and_spread(list(column)) for column in zip(*finals, strict=True)]
        row.append(_gain(study, results, method.baseline))
        row.append(_mean_and_spread([_decay_of_old(result) for result in results.values()]))
        if published:
            row.append(" / ".join(map(str, published.get(method.published_as or "", ()))))
        rows.append(row)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _gain(study: Study, results: dict[int, Result], baseline: str | None) -> str:
    others = study.finished(baseline) if baseline else {}
    seeds = results.keys() & others.keys()
    if not seeds:
        return ""
    gains = [results[seed].final.all - others[seed].final.all for seed in seeds]
    return f"{_mean_and_spread(gains, sign='+')} over `{baseline}`"


def _decay_of_old(result: Result) -> float:
    return max(epoch.old for epoch in result.epochs) - result.epochs[-1].old


def _mean_and_spread(shares: list[float], sign: str = "") -> str:
    """The mean ± the standard deviation over seeds."""
    mean = f"{100 * statistics.fmean(shares):{sign}.1f}"
    return f"{mean} ± {100 * statistics.stdev(shares):.1f}" if len(shares) > 1 else mean


def plot(study: Study, file: Path) -> None:
    """As DeGCD's Figure 1: the mean over seeds, in a band from the worst seed to the best."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    old_axes, new_axes = figure.subplots(1, 2, sharey=True)
    for name in METHODS:
        results = study.finished(name).values()
        if not results:
            continue
        for axes, part in ((old_axes, "old"), (new_axes, "new")):
            curves = 100 * np.array([[getattr(e, part) for e in run.epochs] for run in results])
            epochs = np.arange(1, curves.shape[1] + 1)
            [line] = axes.plot(epochs, curves.mean(axis=0), label=name)
            band = (curves.min(axis=0), curves.max(axis=0))
            axes.fill_between(epochs, *band, color=line.get_color(), alpha=0.2, linewidth=0)
            axes.set(title=f"{part.capitalize()} classes", xlabel="Epoch")
            axes.grid(alpha=0.3)
    old_axes.set_ylabel(f"Accuracy on {study.shards.name} (%)")
    new_axes.legend()
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("shards", type=Path, help="a folder named after a benchmark gets the settings for it")
    add("--truth", type=Path, help="by default SHARDS/truth.csv")
    add("--reduced", action="store_true", help="dinov2-small at 112 px, for 60 epochs")
    add("--views", type=int, default=4, help="cached views; 0 streams, as the papers do")
    add("--methods", nargs="+", default=DEFAULT_METHODS, choices=METHODS)
    add("--seeds", type=int, default=3)
    add("--first-seed", type=int, default=0, help="to report on other seeds than you tuned on")
    add("--set", action="append", default=[], metavar="KEY=VALUE")
    add("--work", type=Path, default=DEFAULT_WORK)
    add("--remembered", action="store_true", help="train nothing, and show what has finished")
    given = parser.parse_args()

    log_to_stdout()
    with explained():
        values = {"data.cached_views": given.views}
        if given.reduced:
            values |= REDUCED
        values |= parse_overrides(given.set)
        study = Study(given.shards, given.truth or given.shards / "truth.csv", given.work, values)
        if not given.remembered:
            for seed in range(given.first_seed, given.first_seed + given.seeds):
                for method in given.methods:
                    study.run(method, seed)
        print(report(study))


def report(study: Study) -> str:
    """Draw the plot, and return the table with a line that says where the plot is."""
    if not any(study.finished(method) for method in METHODS):
        return f"No run with these settings has finished in {study.work}."
    file = study.folder / "accuracy-by-epoch.png"
    try:
        plot(study, file)
    except ModuleNotFoundError:
        return f"{table(study)}\n\nFor the plot, run `pip install matplotlib` and this again."
    return f"{table(study)}\n\nThe plot is {file}."


if __name__ == "__main__":
    main()
