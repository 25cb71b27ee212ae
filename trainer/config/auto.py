"""The one place where `auto` becomes a value. All ranks call each function together."""

import torch

from newkind.core.cache_folder import cache_root
from newkind.core.cpus import cpu_count
from newkind.core.images import Preprocessing
from newkind.runs.results import ClassCount
from newkind.runs.training_set import TrainingSet
from newkind.trainer.config.loading import updated
from newkind.trainer.config.schema import Config, ResolvedConfig
from newkind.trainer.data.cache import ViewCache
from newkind.trainer.data.encoder import Encoder
from newkind.trainer.data.feed import CachedFeed, Feed, StreamingFeed
from newkind.trainer.data.sampler import sampler_for
from newkind.trainer.data.views import Views
from newkind.trainer.model.backbone import Prefix
from newkind.trainer.runtime.distributed import World
from newkind.trainer.runtime.engine import local_ranks
from newkind.trainer.start import Start

VIEWS = 4
SMALL_WIDTH, SMALL_HIDDEN, PAPER_HIDDEN = 384, 512, 2048
MAX_WORKERS = 16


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
    return StreamingFeed(encoder, sampler, seed)


def _choose_encoder(config: Config, data: TrainingSet, prefix: Prefix, world: World) -> Encoder:
    precision, workers = config.train.precision, config.data.workers
    if precision == "auto":
        precision = "bf16" if all(world.all_gather_object(has_bf16(world.device))) else "fp32"
    if workers == "auto":  # on a CPU the backbone keeps every core busy already
        share = max(1, min(MAX_WORKERS, cpu_count() // local_ranks() - 1))
        workers = 0 if world.device.type == "cpu" else share
    preprocessing = Preprocessing(size=config.model.image_size, framing=config.data.framing)
    views = Views(data.images, preprocessing, config.data.flip)
    return Encoder(views, prefix, world.device, bf16=precision == "bf16", workers=workers)


def count_classes(config: Config, start: Start) -> ClassCount | None:
    """None if the count is given."""
    return start.count_classes() if config.model.classes == "auto" else None


def resolve(config: Config, feed: Feed, count: ClassCount | None) -> ResolvedConfig:
    """Put the choices above into the config."""
    encoder = feed.encoder
    narrow = encoder.token_shape[1] <= SMALL_WIDTH
    chosen = {
        "train.precision": "bf16" if encoder.bf16 else "fp32",
        "data.workers": encoder.workers,
        "data.cached_views": feed.views,
        "model.hidden_size": SMALL_HIDDEN if narrow else PAPER_HIDDEN,
        "model.classes": count and count.classes,
    }
    given = config.flat()
    resolved = updated(config, {k: v for k, v in chosen.items() if given[k] == "auto"})
    return ResolvedConfig.model_validate_json(resolved.model_dump_json())


def has_bf16(device: torch.device) -> bool:
    """Without the instructions, bfloat16 is emulated and slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
