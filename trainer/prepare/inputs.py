"""Opening and checking what a run reads, so that a mistake shows before any long work."""

import hashlib
import shlex
from pathlib import Path, PurePosixPath

from newkind.core import storage
from newkind.core.errors import UserError
from newkind.core.images import Preprocessing
from newkind.datasets.benchmark_sets import BENCHMARKS
from newkind.datasets.dataset import Dataset
from newkind.datasets.manifest import NoShards
from newkind.runs.folder import Fingerprints
from newkind.runs.groups import Source
from newkind.runs.rounds import next_round
from newkind.runs.training_set import TrainingSet, first_round, with_groups
from newkind.trainer.config.loading import suggestion
from newkind.trainer.config.schema import Config, Data, ModelSection
from newkind.trainer.data.sampler import require_usable_batch
from newkind.trainer.data.views import Views
from newkind.trainer.model.backbone import Backbone, split
from newkind.trainer.model.pretrained import load_vit
from newkind.trainer.model.weights import require_exportable
from newkind.trainer.objective.terms import TERMS, needs
from newkind.trainer.runtime.distributed import World
from newkind.trainer.runtime.engine import is_launched, require_usable_overrides


def require_usable(config: Config) -> None:
    """The checks of a config that need the table of loss terms, or the launcher."""
    require_usable_overrides(config.deepspeed)
    for name in config.objective.weights:
        if name not in TERMS:
            raise UserError(
                f"objective.weights.{name} is not a loss term.{suggestion(name, TERMS)}"
            )
    if not any(config.objective.weights.values()):
        raise UserError("Every weight in objective.weights is 0. Give some term a weight.")
    zero_stage = config.deepspeed.get("zero_optimization", {}).get("stage")
    if zero_stage and needs(config.objective, "clusters"):
        raise UserError(
            "CiPR sets the prototypes between epochs, which ZeRO 1 and 2 would undo. "
            "Remove deepspeed.zero_optimization.stage."
        )
    if config.deepspeed and not is_launched():
        raise UserError(
            "The config has a `deepspeed` section, which only applies under DeepSpeed's "
            "launcher, on Linux. Start the run with `deepspeed`, or remove the section."
        )


def open_shards(data: Data) -> Dataset:
    try:
        return Dataset(data.shards)
    except NoShards as error:
        # The configs in deploy/ name their shard folders after the benchmarks.
        location = storage.shown(data.shards)
        name = PurePosixPath(location).name
        source = f"--benchmark {name} ROOT" if name in BENCHMARKS else "--labelled A --unlabelled B"
        raise UserError(
            f"There are no shards at {location} (data.shards). Make them first:\n"
            f"    newkind pack {source} --out {shlex.quote(location)}"
        ) from error


def open_training_set(
    config: Config, dataset: Dataset, groups: Source, world_size: int
) -> TrainingSet:
    dataset.check()
    if not (dataset.labels < 0).any():
        raise UserError(
            f"{storage.shown(dataset.location)} has no unlabelled images, so there is nothing to "
            "sort. Pack again with --unlabelled."
        )
    share = config.data.held_out_share
    seed = config.train.seed
    if config.train.previous_run:
        earlier = Path(config.train.previous_run).expanduser()
        data = next_round(dataset, earlier, held_out_share=share, seed=seed)
    else:
        data = first_round(dataset, held_out_share=share, seed=seed)
    if isinstance(config.model.classes, int):
        data.clusters(config.model.classes)
    require_usable_batch(config.train.batch_size, len(data.rows), world_size)
    return with_groups(data, groups, share, seed)


def load_backbone(model: ModelSection) -> Backbone:
    vit = load_vit(model.backbone, model.pixels)
    backbone = split(vit, image_size=model.pixels, trained_blocks=model.trained_blocks)
    require_exportable(backbone.prefix, backbone.tail)
    return backbone


def views_for(config: Config, data: TrainingSet) -> Views:
    """For a config whose size, framing and flips are settled."""
    preprocessing = Preprocessing.model_validate(
        {
            "size": config.model.image_size,
            "framing": config.data.framing,
            "levels": data.dataset.manifest.levels,
        }
    )
    return Views(data.images, preprocessing, bool(config.data.flip))


def fingerprints(data: TrainingSet, backbone: Backbone, world: World) -> Fingerprints:
    inputs = Fingerprints(
        data=data.dataset.fingerprint,
        images=len(data.dataset),
        backbone=backbone.prefix.fingerprint(),
        labels=hashlib.sha256(data.pseudo_labels.tobytes() + data.labels.tobytes()).hexdigest(),
    )
    if len(set(world.all_gather_object(inputs))) > 1:
        raise UserError(
            "The nodes see different images or backbone weights. Give them all the same "
            "data.shards, model.backbone and train.from."
        )
    return inputs
