"""A run from its config to its outputs. Each stage is skipped if the run folder has its result."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..serving.errors import UserError
from . import assignments, checkpoint, finish, loop
from .assembly import new_learner, restored_learner, restored_student
from .config import Config
from .engine import is_launched, join_ranks, naming_lost_contact
from .job import Job, Materials, load_backbone, open_shards
from .learner import Learner
from .model.network import Network
from .monitor import Metrics, Monitor
from .progress import Progress
from .ranks import Ranks
from .results import Results
from .run_folder import Record, RunFolder
from .start import Start
from .watching import AccuracyWatch


def train(config: Config) -> None:
    """Train, or go on training, as one of the launcher's ranks or alone."""
    timeout = config.train.timeout_seconds
    with naming_lost_contact(timeout):
        ranks = join_ranks(timeout_seconds=timeout)
        progress = Progress(quiet=not ranks.is_first)
        materials = Materials.open(config, ranks.size)
        if config.deepspeed and not is_launched():
            raise UserError(
                "The config has a `deepspeed` section, which only applies under DeepSpeed's "
                "launcher, on Linux. Start the run with `deepspeed`, or remove the section."
            )
        metrics, port = Metrics(), config.train.metrics_port if ranks.is_first else None
        with _claimed(config, ranks) as folder, metrics.served(config.train.metrics_host, port):
            job, record = _open_job(config, materials, folder, ranks, progress)
            if not ranks.first(lambda: folder.is_finished):
                learner, record = learn(job, folder, record, metrics)
                if not ranks.first(lambda: Results.exist(job.run)):
                    finish.write_results(job, learner.student, record.class_count)
                if ranks.is_first:
                    network = Network(materials.prefix, learner.student)
                    finish.publish(job.run, job.config, network, job.dataset, progress)
            progress.say(f"Finished. {job.run} has {assignments.FILE}, report.html and model/.")


def learn(job: Job, folder: RunFolder, record: Record, metrics: Metrics) -> tuple[Learner, Record]:
    """Bring the learner to its last step, from the newest checkpoint or from the start."""
    watch = AccuracyWatch(job)
    if saved := checkpoint.newest(job.run, job.ranks, job.progress.warn):
        learner = restored_learner(job, saved)
        job.progress.say(f"Resuming at step {learner.step} of {learner.total_steps}.")
    else:
        start = Start(job)
        if job.config.model.classes == "auto":
            count = start.count_classes()
            job.progress.say(f"Estimated {count.classes} classes, old and new together.")
            if count.classes == job.roster.known_classes:
                job.progress.warn(
                    "No new class was detected. Very small ones can be missed; to look for some "
                    "anyway, set model.classes (--classes)."
                )
            job.config = job.config.updated({"model.classes": count.classes})
            record = record.model_copy(update={"class_count": count})
            job.ranks.first(lambda: folder.save(job.config, record))
        learner = new_learner(job, start)
        del start  # its features are as large as the bank

    monitor = Monitor(job, learner, metrics, saved.index.history if saved else [])
    if not saved:
        loop.save(job, learner, monitor)
    if learner.step < learner.total_steps:
        job.ranks.first(lambda: Results.withdraw(job.run))  # left where a checkpoint was damaged
        loop.fit(job, learner, monitor, lambda: watch(learner.student))
    return learner, record


def export(run: Path, overrides: dict[str, Any]) -> None:
    """Write a finished run's model folder again, from its last checkpoint. Names are kept."""
    folder, progress = RunFolder(run), Progress()
    config, found = folder.config().updated(overrides), Results(folder.path)
    with folder.claimed():
        saved = checkpoint.newest(folder.path, Ranks(), progress.warn)
        if saved is None or len(saved.index.history) < config.train.epochs:
            raise UserError(f"{run} lacks its last checkpoint. Run its training command again.")
        prefix, tail = load_backbone(config)
        if prefix.fingerprint() != folder.record().inputs.backbone:
            raise UserError(
                f"{config.model.backbone} no longer has the weights that {run} was trained on. "
                "Give the earlier ones with --set model.backbone=FOLDER."
            )
        dataset = open_shards(config.updated({"data.shards": found.shards} | overrides))
        network = Network(prefix, restored_student(config, tail, saved))
        finish.publish(folder.path, config, network, dataset, progress)
    progress.say(f"Wrote {folder.path / 'model'}.")


@contextmanager
def _claimed(config: Config, ranks: Ranks) -> Iterator[RunFolder]:
    folder = RunFolder(Path(config.output))
    ranks.first(folder.lock)
    try:
        if ranks.size > 1:
            token = ranks.first(folder.leave_token)
            ranks.each(lambda: folder.require_token(token, ranks.rank))
        yield folder
    finally:
        if ranks.is_first:
            folder.unlock()


def _open_job(
    config: Config, materials: Materials, folder: RunFolder, ranks: Ranks, progress: Progress
) -> tuple[Job, Record]:
    inputs = materials.inputs()
    if len(set(ranks.collect(inputs))) > 1:
        raise UserError(
            "The nodes see different images or backbone weights. Give them all the same "
            "data.shards, model.backbone and train.from."
        )
    agreed, record = ranks.first(lambda: folder.resume(config, inputs))
    own = {
        "data.cache": config.data.cache,
        "data.workers": config.data.workers,
        "output": config.output,
    }
    job = Job(agreed.updated(own), materials, ranks, progress)
    ranks.first(lambda: folder.save(job.config, record))
    progress.say(job.describe())
    return job, record
