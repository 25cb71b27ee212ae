"""The one place where `auto` becomes a value. All ranks call each function together.

Each choice needs the ones before it: groups, the backbone and view, the feed, then the features.
"""

import logging
from collections.abc import Mapping

import torch
from torch import Tensor

from newkind.core.cache_folder import cache_root
from newkind.core.cpus import cpu_count
from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset
from newkind.runs.groups import Source, guess_source
from newkind.runs.results import ClassCount
from newkind.runs.training_set import TrainingSet
from newkind.trainer.config.loading import updated
from newkind.trainer.config.schema import SMALL_HIDDEN, Config, ResolvedConfig
from newkind.trainer.data.cache import ViewCache
from newkind.trainer.data.encoder import Encoder
from newkind.trainer.data.feed import CachedFeed, Feed, StreamingFeed
from newkind.trainer.data.sampler import sampler_for
from newkind.trainer.model.backbone import Prefix
from newkind.trainer.model.pretrained import public_name
from newkind.trainer.prepare import trial
from newkind.trainer.prepare.frozen import FrozenClustering
from newkind.trainer.prepare.inputs import views_for
from newkind.trainer.prepare.sample import Sample
from newkind.trainer.prepare.view_trial import View, ViewTrial
from newkind.trainer.runtime.distributed import World
from newkind.trainer.runtime.engine import local_ranks

VIEWS = 2  # more cost a pass each, and scored no better
COMPILED_STEPS = 10_000  # compiling takes about a minute, and saves some milliseconds a step
SMALL_WIDTH = 384
PAPER_HIDDEN = 2048
MAX_WORKERS = 16
MOST_GUESSED = 2_000_000  # images; finding groups takes each rank 220 MB a million

log = logging.getLogger(__name__)


def choose_groups(config: Config, dataset: Dataset, world: World) -> Source:
    if config.data.groups != "auto":
        return config.data.groups
    if len(dataset) > MOST_GUESSED:
        log.info("Groups are not looked for among so many images. Set data.groups to use them.")
        return "none"
    return world.wait_for_main(lambda: guess_source(dataset))


def choose_view(config: Config, data: TrainingSet, world: World) -> View:
    """Settle the backbone, framing, flips and image size, and load that backbone."""
    view_trial = ViewTrial(data, world.device, config.train.seed)
    return view_trial.view(world.wait_for_main(lambda: view_trial.best_config(config)))


def choose_feed(
    config: Config,
    data: TrainingSet,
    prefix: Prefix,
    world: World,
    centre_tokens: Mapping[int, Tensor] | None = None,
) -> Feed:
    """Stream the images or cache their views. Nothing is computed until `Feed.prepare`.

    Args:
        centre_tokens: by row, those that the trial has computed.
    """
    seed = config.train.seed
    encoder = _choose_encoder(config, data, prefix, world)
    sampler = sampler_for(data, config.train.batch_size, seed, world.rank, world.size)
    cache = ViewCache(
        cache_root(config.data.cache),
        encoder,
        sampler.rows,
        backbone=public_name(config.model.backbone),
        centre_tokens=centre_tokens,
    )
    asked = config.data.cached_views
    views = VIEWS if asked == "auto" else asked
    if config.is_quick:
        views = min(views, 1)
    if asked == "auto" and cache.lack_of_room(views, world):
        views = 0
    if views:
        return CachedFeed(encoder, sampler, seed, cache, views)
    return StreamingFeed(encoder, sampler, seed)


def decoding_workers(device: torch.device) -> int:
    if device.type == "cpu":  # the backbone keeps every core busy already
        return 0
    return max(1, min(MAX_WORKERS, cpu_count() // local_ranks() - 1))


def _choose_encoder(config: Config, data: TrainingSet, prefix: Prefix, world: World) -> Encoder:
    bf16 = config.train.precision == "bf16"
    if config.train.precision == "auto" and not config.is_quick:
        bf16 = all(world.all_gather_object(has_bf16(world.device)))
    workers = config.data.workers
    if workers == "auto":
        workers = decoding_workers(world.device)
    return Encoder(views_for(config, data), prefix, world.device, bf16=bf16, workers=workers)


def choose_features(
    config: Config, data: TrainingSet, sample: Sample, world: World
) -> FrozenClustering:
    """Which middle blocks join the class token."""
    middle = config.model.middle_blocks
    if middle == "auto":
        middle = world.wait_for_main(lambda: trial.best_middle_blocks(sample))
    elif not set(middle) <= set(sample.middle_blocks):
        raise UserError(
            f"model.middle_blocks is {list(middle)}, but this backbone offers "
            f"{list(sample.middle_blocks)}. Choose among those."
        )
    return FrozenClustering(
        sample,
        middle,
        find_bursts=data.source == "copies",
        seed=config.train.seed,
    )


def count_classes(
    config: Config, data: TrainingSet, frozen: FrozenClustering, world: World
) -> ClassCount | None:
    """None if the count is given."""
    if config.model.classes != "auto":
        return None
    log.info("Estimating the number of classes...")
    if not world.wait_for_main(lambda: frozen.can_count):
        raise UserError(
            "The number of classes cannot be estimated when no class has two labelled images, from "
            "two groups if there are any. Label more, or give the number with --classes "
            "(model.classes in a config)."
        )
    count = world.wait_for_main(frozen.count)
    new = max(0, count - len(data.known))
    log.info("Estimated %d classes, old and new together.", data.known_classes + new)
    return ClassCount(classes=data.known_classes + new, score_name="", curve=())


def resolve(
    config: Config,
    data: TrainingSet,
    feed: Feed,
    frozen: FrozenClustering,
    count: ClassCount | None,
) -> ResolvedConfig:
    """Put the choices above into the config."""
    narrow = frozen.sample.blocks.shape[2] <= SMALL_WIDTH
    chosen = {
        "train.precision": "bf16" if feed.encoder.bf16 else "fp32",
        "data.groups": data.source,
        "data.workers": feed.encoder.workers,
        "data.cached_views": max(2, feed.views) if feed.views else 0,  # a quick look caches one
        "model.middle_blocks": frozen.middle_blocks,
        "model.hidden_size": SMALL_HIDDEN if narrow else PAPER_HIDDEN,
        "model.classes": count and count.classes,
    }
    asked = config.flat()
    resolved = updated(config, {key: chosen[key] for key in chosen if asked[key] == "auto"})
    return ResolvedConfig.model_validate_json(resolved.model_dump_json())


def should_compile(config: Config, device: torch.device, steps: int) -> bool:
    """It belongs to the machine, so it stays `auto` in the run's config."""
    if config.train.compile != "auto":
        return config.train.compile
    return device.type == "cuda" and steps >= COMPILED_STEPS


def has_bf16(device: torch.device) -> bool:
    """Without the instructions, bfloat16 is emulated and slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
