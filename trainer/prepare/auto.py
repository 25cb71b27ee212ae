"""The one place where `auto` becomes a value. All ranks call each function together.

Each choice needs the ones before it: groups, the view of an image, the feed, then the features.
"""

import logging

import torch

from newkind.core.cache_folder import cache_root
from newkind.core.cpus import cpu_count
from newkind.core.errors import UserError
from newkind.core.images import Preprocessing
from newkind.datasets.dataset import Dataset
from newkind.runs.groups import Source, guess_source
from newkind.runs.results import ClassCount
from newkind.runs.training_set import TrainingSet
from newkind.trainer.config.loading import updated
from newkind.trainer.config.schema import FULL_SIZE, SMALL_SIZE, Config, ResolvedConfig
from newkind.trainer.data.cache import ViewCache
from newkind.trainer.data.encoder import Encoder
from newkind.trainer.data.feed import CachedFeed, Feed, StreamingFeed
from newkind.trainer.data.sampler import sampler_for
from newkind.trainer.data.views import Views
from newkind.trainer.model.backbone import Backbone, Prefix
from newkind.trainer.prepare import trial
from newkind.trainer.prepare.frozen import FrozenClustering
from newkind.trainer.prepare.inputs import load_backbone
from newkind.trainer.prepare.sample import Sample
from newkind.trainer.runtime.distributed import World
from newkind.trainer.runtime.engine import local_ranks

VIEWS = 4
COMPILED_STEPS = 10_000  # compiling takes about a minute, and saves some milliseconds a step
SMALL_WIDTH, SMALL_HIDDEN, PAPER_HIDDEN = 384, 512, 2048
SCORE_NAME = "fit of the clusters to the labels"
MAX_WORKERS = 16
MOST_GUESSED = 2_000_000  # images; finding groups takes each rank 220 MB a million
_USUAL_VIEW = {"data.framing": "centre", "data.flip": True, "model.image_size": SMALL_SIZE}

log = logging.getLogger(__name__)


def choose_groups(config: Config, dataset: Dataset, world: World) -> Source:
    if config.data.groups != "auto":
        return config.data.groups
    if len(dataset) > MOST_GUESSED:
        log.info("Groups are not looked for among so many images. Set data.groups to use them.")
        return "none"
    return world.wait_for_main(lambda: guess_source(dataset))


def choose_view(config: Config, data: TrainingSet, world: World) -> tuple[Config, Backbone]:
    """Settle the framing, flips and image size, and load the backbone for that size."""
    open_keys = {key for key in _USUAL_VIEW if config.flat()[key] == "auto"}
    config = updated(config, {key: _USUAL_VIEW[key] for key in open_keys})
    backbone = load_backbone(config.model).to(world.device)
    if not open_keys:
        return config, backbone
    encoder = _choose_encoder(config, data, backbone.prefix, world)
    larger = updated(config, {"model.image_size": FULL_SIZE}).model
    changes = world.wait_for_main(
        lambda: trial.best_view(data, open_keys, encoder, backbone.tail, larger, config.train.seed)
    )
    config = updated(config, changes)
    if "model.image_size" in changes:
        backbone = load_backbone(config.model).to(world.device)
    return config, backbone


def choose_feed(config: Config, data: TrainingSet, prefix: Prefix, world: World) -> Feed:
    """Stream the images or cache their views. Nothing is computed until `Feed.prepare`."""
    encoder, seed = _choose_encoder(config, data, prefix, world), config.train.seed
    sampler = sampler_for(data, config.train.batch_size, seed, world.rank, world.size)
    root, views = cache_root(config.data.cache), config.data.cached_views
    cache = ViewCache(root, encoder, sampler.rows, backbone=config.model.backbone)
    if views == "auto":
        views = 0 if cache.lack_of_room(VIEWS, world) else VIEWS
    if views:
        return CachedFeed(encoder, sampler, seed, cache, views)
    return StreamingFeed(encoder, sampler, seed, decode_on_device=config.data.decode_on_gpu)


def _choose_encoder(config: Config, data: TrainingSet, prefix: Prefix, world: World) -> Encoder:
    precision, workers = config.train.precision, config.data.workers
    if precision == "auto":
        precision = "bf16" if all(world.all_gather_object(has_bf16(world.device))) else "fp32"
    if workers == "auto":  # on a CPU the backbone keeps every core busy already
        share = max(1, min(MAX_WORKERS, cpu_count() // local_ranks() - 1))
        workers = 0 if world.device.type == "cpu" else share
    preprocessing = Preprocessing.model_validate(
        {
            "size": config.model.image_size,
            "framing": config.data.framing,
            "levels": data.dataset.manifest.levels,
        }
    )
    views = Views(data.images, preprocessing, bool(config.data.flip))
    return Encoder(views, prefix, world.device, bf16=precision == "bf16", workers=workers)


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
        chance_unevenness=config.objective.chance_unevenness,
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
    new = max(0, count.classes - len(data.known))
    log.info("Estimated %d classes, old and new together.", data.known_classes + new)
    if not new:
        log.warning("No new class is large enough for a cluster. See candidates.csv for rare ones.")
    return ClassCount(classes=data.known_classes + new, score_name=SCORE_NAME, curve=count.curve)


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
        "data.cached_views": feed.views,
        "model.middle_blocks": frozen.middle_blocks,
        "model.hidden_size": SMALL_HIDDEN if narrow else PAPER_HIDDEN,
        "model.classes": count and count.classes,
    }
    given = config.flat()
    resolved = updated(config, {k: v for k, v in chosen.items() if given[k] == "auto"})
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
