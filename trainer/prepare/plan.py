"""The plan that is printed before the long work: what was chosen, and how long it should take."""

import numpy as np
import torch
from rich.filesize import decimal

from newkind.core.cache_folder import cache_root
from newkind.core.progress import duration
from newkind.runs.groups import DESCRIPTIONS
from newkind.runs.rounds import describe_carried
from newkind.runs.training_set import TrainingSet
from newkind.trainer.config.schema import Config
from newkind.trainer.data.feed import Feed
from newkind.trainer.model.pretrained import public_name
from newkind.trainer.prepare.timing import seconds_per_image, seconds_per_step
from newkind.trainer.prepare.view_trial import View
from newkind.trainer.runtime.distributed import World

EXPORT_SECONDS = 20  # measured on a CPU


def describe(view: View, data: TrainingSet, feed: Feed, world: World) -> str:
    """The time comes from a few passes and steps on this rank."""
    config = view.config
    pile = len(data.pile(data.rows))
    classes = config.model.classes
    backbone_seconds = _passes(config, data, feed, world) * seconds_per_image(feed.encoder)
    seconds = backbone_seconds + EXPORT_SECONDS
    if not config.is_quick:
        share = config.train.batch_size // world.size
        step = seconds_per_step(feed.encoder, view.backbone.tail, share)
        seconds += config.train.epochs * _steps_per_epoch(config, data) * step

    rows = {
        "data": f"{len(data.dataset) - pile:,} labelled items of {len(data.dataset.classes):,} "
        f"classes, and a pile of {pile:,}",
        "rounds": describe_carried(data),
        "groups": _groups(data),
        "machine": _machine(feed, world),
        "backbone": f"{public_name(config.model.backbone)} at {config.model.image_size} px, "
        f"{config.data.framing} framing",
        "its cost": _cost_of_choice(view, backbone_seconds),
        "classes": "to be estimated" if classes == "auto" else str(classes),
        "training": _training(config, data),
        "images": _images(config, feed, world),
        "expected": f"about {_rough(seconds)} until the results (an estimate)",
    }
    lines = [f"  {name:<10}{text}" for name, text in rows.items() if text]
    return "\n".join(["Plan", *lines])


def _steps_per_epoch(config: Config, data: TrainingSet) -> int:
    return len(data.rows) // config.train.batch_size


def _passes(config: Config, data: TrainingSet, feed: Feed, world: World) -> float:
    """How many images this rank has yet to put through the frozen blocks."""
    passes = len(data.set_aside)
    if data.carried is not None:  # earlier rounds' items that take no part are embedded at the end
        passes += len(np.setdiff1d(data.carried.rows, data.rows))
    if feed.views:
        return feed.unprepared().images + passes / world.size
    passes += 2 * len(data.rows)  # for the frozen features, and for the results
    if not config.is_quick:
        steps = config.train.epochs * _steps_per_epoch(config, data)
        passes += len(data.rows) + 2 * steps * config.train.batch_size  # the banks, then the steps
    return passes / world.size


def _groups(data: TrainingSet) -> str:
    if data.groups is None:
        return "none" if data.source == "none" else "none found (data.groups sets where to look)"
    sizes = np.bincount(data.groups)
    sizes = sizes[sizes > 1]
    return (
        f"{len(sizes):,}, {DESCRIPTIONS[data.source]}, with {sizes.sum():,} images "
        "(data.groups overrules this)"
    )


def _machine(feed: Feed, world: World) -> str:
    precision = "bf16" if feed.encoder.bf16 else "fp32"
    if world.device.type == "cuda":
        return f"{world.size} x {torch.cuda.get_device_name()}, {precision}"
    return f"the CPU, {world.size * torch.get_num_threads()} thread(s), {precision}"


def _cost_of_choice(view: View, backbone_seconds: float) -> str | None:
    """None unless the trial chose between backbones."""
    if view.runner_up is None:
        return None
    name, relative_time = view.runner_up
    difference = backbone_seconds * (relative_time - 1)
    return (
        f"{public_name(name)} takes {relative_time:.1f} times as long for an image, and would "
        f"{'add' if relative_time > 1 else 'save'} about {_rough(abs(difference))} "
        "(model.backbone overrules the trial)"
    )


def _training(config: Config, data: TrainingSet) -> str:
    if config.is_quick:
        return "none: this is a quick look"
    return (
        f"recipe {config.objective.recipe}, {config.train.epochs} epochs of "
        f"{_steps_per_epoch(config, data)} batches of {config.train.batch_size}, "
        f"{'with' if config.data.flip else 'no'} flips"
    )


def _images(config: Config, feed: Feed, world: World) -> str:
    if not feed.views:
        return "streamed"
    size = decimal(world.size * feed.unprepared().bytes)
    return f"{feed.views} cached view(s); {size} to write in {cache_root(config.data.cache)}"


def _rough(seconds: float) -> str:
    return duration(round(seconds, -1))
