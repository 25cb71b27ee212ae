"""Everything that a run works with, opened and checked before any long work begins."""

import hashlib
import os
import shlex
import socket
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from rich.filesize import decimal

from ..serving.errors import UserError
from ..serving.images import Preprocessing
from .config import Config, suggestion
from .data.benchmark_sets import BENCHMARKS
from .data.cache import ViewCache
from .data.cache_folder import SPOOL, cache_root, free_bytes
from .data.dataset import Dataset, NoShards
from .data.encoder import Encoder
from .data.feed import CachedFeed, Feed, StreamingFeed
from .data.sampler import Sampler, owned_rows, require_usable_batch
from .data.views import Views
from .engine import local_ranks, require_usable_overrides
from .export import require_exportable
from .model.backbone import Prefix, Tail, split
from .model.pretrained import load_vit
from .objective.terms import TERMS, needs
from .progress import Progress
from .ranks import Ranks
from .roster import Roster, first_round
from .rounds import next_round
from .run_folder import Inputs

AUTO_VIEWS = 4
DISK_SHARE = 0.8  # of the free disk, which the cache may take
SMALL_WIDTH, SMALL_HIDDEN, PAPER_HIDDEN = 384, 512, 2048
MAX_WORKERS = 16


@dataclass(frozen=True)
class Materials:
    """The images and the pretrained backbone."""

    dataset: Dataset
    roster: Roster
    prefix: Prefix
    tail: Tail

    @classmethod
    def open(cls, config: Config, ranks: int) -> "Materials":
        require_usable_overrides(config.deepspeed)
        _require_usable_terms(config)
        dataset = open_shards(config)
        dataset.check()
        if not (dataset.labels < 0).any():
            raise UserError(
                f"{dataset.location} has no unlabelled images, so there is nothing to sort. "
                "Pack again with --unlabelled."
            )
        share, seed = config.data.held_out_share, config.train.seed
        if previous := config.train.previous_run:
            roster = next_round(
                dataset, Path(previous).expanduser(), held_out_share=share, seed=seed
            )
        else:
            roster = first_round(dataset, held_out_share=share, seed=seed)
        if config.model.classes != "auto":
            roster.clusters(config.model.classes)
        require_usable_batch(config.train.batch_size, len(roster.rows), ranks)
        prefix, tail = load_backbone(config)
        require_exportable(prefix, tail)
        return cls(dataset, roster, prefix, tail)

    def inputs(self) -> Inputs:
        labels = hashlib.sha256(self.roster.hints.tobytes() + self.roster.labels.tobytes())
        return Inputs(
            data=self.dataset.fingerprint,
            images=len(self.dataset),
            backbone=self.prefix.fingerprint(),
            labels=labels.hexdigest(),
        )


def open_shards(config: Config) -> Dataset:
    location = config.data.shards
    try:
        return Dataset(location, spool=cache_root(config.data.cache) / SPOOL)
    except NoShards as error:
        # The configs in deploy/ name their shard folders after the benchmarks.
        name = PurePosixPath(location).name
        source = f"--benchmark {name} ROOT" if name in BENCHMARKS else "--labelled A --unlabelled B"
        raise UserError(
            f"There are no shards at {location} (data.shards). Make them first:\n"
            f"    newkind pack {source} --out {shlex.quote(location)}"
        ) from error


def load_backbone(config: Config) -> tuple[Prefix, Tail]:
    size = config.model.image_size
    vit = load_vit(config.model.backbone, size)
    return split(vit, image_size=size, trained_blocks=config.model.trained_blocks)


class Job:
    """One rank's part in a run. Its config has no `auto` left but the classes and the workers."""

    def __init__(
        self, config: Config, materials: Materials, ranks: Ranks, progress: Progress
    ) -> None:
        self.ranks, self.progress = ranks, progress
        self.dataset, self.roster = materials.dataset, materials.roster
        self.tail = materials.tail.to(ranks.device)
        self.run = Path(config.output).expanduser()
        self.preprocessing = Preprocessing(
            size=config.model.image_size, framing=config.data.framing
        )
        rows = self.roster.rows
        self.rows = owned_rows(rows, self.roster.given[rows] >= 0, ranks.rank, ranks.size)
        self.steps_per_epoch = len(rows) // config.train.batch_size

        automatic = {
            "train.precision": "bf16" if all(ranks.collect(has_bf16(ranks.device))) else "fp32",
            "model.hidden_size": SMALL_HIDDEN if self.tail.width <= SMALL_WIDTH else PAPER_HIDDEN,
        }
        given = config.flat()
        self.config = config.updated({k: v for k, v in automatic.items() if given[k] == "auto"})
        self.encoder = Encoder(
            Views(self.roster.images, self.preprocessing, config.data.flip),
            materials.prefix.to(ranks.device),
            ranks.device,
            bf16=self.config.train.precision == "bf16",
            workers=_workers(config, ranks.device),
        )
        self.cache = ViewCache(
            cache_root(config.data.cache), self.encoder, self.rows, backbone=config.model.backbone
        )
        if config.data.cached_views == "auto":
            views = 0 if self._lack_of_room(AUTO_VIEWS) else AUTO_VIEWS
            self.config = self.config.updated({"data.cached_views": views})
        self.views = int(self.config.data.cached_views)
        self._feed: Feed | None = None
        self.sampler = Sampler(
            self.rows,
            self.roster.labels[self.rows] >= 0,
            [shard.start for shard in self.roster.images.shards],
            batch_size=config.train.batch_size // ranks.size,
            seed=(config.train.seed, ranks.size, ranks.rank),
        )

    def open_feed(self) -> Feed:
        """The first call builds what the cache lacks, so all ranks make it together."""
        if self._feed is None:
            self._feed = self._make_feed()
        return self._feed

    def _make_feed(self) -> Feed:
        seed = self.config.train.seed
        if not self.views:
            return StreamingFeed(self.encoder, self.sampler, seed)
        if problem := self._lack_of_room(self.views):
            raise UserError(
                f"{problem}. Free some space (`newkind cache --clear`), point data.cache at a "
                "larger disk, or set data.cached_views to 0 to stream."
            )
        missing = self.cache.missing(self.views)
        if self.ranks.anyone(bool(missing))[0]:
            total = sum(chunk.stop - chunk.start for chunk, _ in missing)
            with self.progress.task("Caching views", total) as advance:
                for images in self.ranks.together(self.cache.build(missing)):
                    advance(images)
        reader = self.cache.reader(self.views)
        return CachedFeed(
            reader, self.sampler, seed=seed, device=self.ranks.device, workers=self.encoder.workers
        )

    def _lack_of_room(self, views: int) -> str | None:
        """Ranks on one node share its disk, so their needs are added up."""
        needed = sum(self.cache.bytes(chunk) for chunk, _ in self.cache.missing(views))
        folder = self.cache.folder
        nodes = self.ranks.collect((socket.gethostname(), needed, free_bytes(folder)))
        for node, _, free in nodes:
            total = sum(amount for other, amount, _ in nodes if other == node)
            if total > DISK_SHARE * free:
                return (
                    f"Caching {views} views needs {decimal(total)} in {folder.parent} on {node}, "
                    f"more than {DISK_SHARE:.0%} of the {decimal(free)} that are free"
                )
        return None

    def describe(self) -> str:
        config, labelled = self.config, int((self.dataset.labels >= 0).sum())
        return (
            f"{labelled:,} labelled images of {len(self.dataset.classes):,} classes, and "
            f"{len(self.dataset) - labelled:,} unlabelled. Recipe {config.objective.recipe}, "
            f"{f'{self.views} cached views' if self.views else 'streaming'}, "
            f"{config.train.precision} on {self.ranks.size} x {self.ranks.device.type}."
        )

    def pile(self) -> np.ndarray:
        """This rank's rows of the unlabelled images that the run was asked to sort."""
        own = self.rows[self.rows < len(self.dataset)]
        return own[self.roster.given[own] < 0]


def has_bf16(device: torch.device) -> bool:
    """Without the instructions, bfloat16 is emulated and slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _workers(config: Config, device: torch.device) -> int:
    if config.data.workers != "auto":
        return config.data.workers
    if device.type == "cpu":  # the backbone keeps every core busy already
        return 0
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return max(1, min(MAX_WORKERS, cores // local_ranks() - 1))


def _require_usable_terms(config: Config) -> None:
    for name in config.objective.weights:
        if name not in TERMS:
            raise UserError(
                f"objective.weights.{name} is not a loss term.{suggestion(name, TERMS)}"
            )
    if not any(config.objective.weights.values()):
        raise UserError("Every weight in objective.weights is 0. Give some term a weight.")
    if needs(config.objective, "groups") and config.deepspeed.get("zero_optimization", {}).get(
        "stage"
    ):
        raise UserError(
            "CiPR sets the prototypes between epochs, which ZeRO 1 and 2 would undo. "
            "Remove deepspeed.zero_optimization.stage."
        )
