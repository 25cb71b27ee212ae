"""The training loop."""

import time
from collections.abc import Callable, Iterator

from ..serving.errors import UserError
from . import checkpoint
from .data.feed import to_device
from .job import Job
from .learner import Batch, Learner, Pending
from .monitor import Monitor
from .regrouping import regroup
from .stopping import Stopped, stop_requests


def fit(
    job: Job, learner: Learner, monitor: Monitor, accuracy: Callable[[], dict[str, float | None]]
) -> None:
    """Train from the learner's step to the last. `accuracy` is logged, and nothing else."""
    steps = range(learner.step, learner.total_steps)
    job.open_feed()  # may build the cache, which a signal should end at once
    with (
        stop_requests() as stop_requested,
        job.progress.task("Training", steps.stop, steps.start) as advance,
    ):
        for batch in monitor.waiting_for(batches(job, steps)):
            pending = learner.backward(batch)
            diverged, stop, due = job.ranks.anyone(
                ~pending.terms["loss"].isfinite(),
                stop_requested.is_set(),
                time.monotonic() - monitor.saved_at >= job.config.train.checkpoint_seconds,
            )
            if diverged:
                raise _divergence(pending)
            learner.update(pending)
            monitor.after_step()
            advance(1)

            if learner.step % job.steps_per_epoch == 0:
                regroup(job, learner)
                monitor.after_epoch({} if stop else accuracy())
                learner.end_epoch()
            if stop or due or learner.step == steps.stop:
                save(job, learner, monitor)
            if stop:
                job.progress.say(
                    f"Stopped at step {learner.step}. The same command goes on from there."
                )
                raise Stopped


def save(job: Job, learner: Learner, monitor: Monitor) -> None:
    checkpoint.save(job.run, learner, monitor.history, keep=job.config.train.keep_checkpoints)
    monitor.saved_at = time.monotonic()


def batches(job: Job, steps: range) -> Iterator[Batch]:
    for step, tokens in zip(steps, job.open_feed().pairs(steps), strict=True):
        draw = job.sampler.draw(step)
        arrays = (draw.rows, job.roster.labels[draw.rows], draw.weights)
        yield Batch(tokens, *(to_device(array, job.ranks.device) for array in arrays))


def _divergence(pending: Pending) -> UserError:
    terms = ", ".join(name for name, value in pending.terms.items() if not value.isfinite())
    return UserError(
        f"The loss is not finite at step {pending.step.number} ({terms or 'on another rank'}). "
        "Training stopped before the update, and the checkpoints are sound. Train into a new "
        "folder with a lower train.learning_rate or train.backbone_learning_rate."
    )
