"""Every config key, with its default and its meaning."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from newkind.runs.groups import Source
from newkind.trainer.config.fields import Amount, Auto, Count, Section, Share, Text, Whole
from newkind.trainer.config.objective import Objective

# Both sizes suit patches of 14 and of 16 pixels.
SMALL_SIZE = 112
FULL_SIZE = 224
SMALL_HIDDEN = 512
DINOV2 = "facebook/dinov2-small"
SIGLIP = "google/siglip2-base-patch16-224"


class Data(Section):
    shards: Text
    """The folder or URL that `pack` or `index` wrote. It may move; its images may not change."""
    cached_views: Literal[0] | Annotated[int, Field(ge=2)] | Auto = "auto"
    """Views cached for each image, 2 or more; `0` streams. `"auto"` is 2 if they fit in 80% of the
    free disk, and otherwise 0."""
    cache: Text | None = None
    """The cache's folder; by default `$NEWKIND_CACHE`, or `~/.cache/newkind`."""
    workers: Whole | Auto = "auto"
    """Loader processes for each rank. `"auto"` is none on a CPU, and on a GPU the rank's share of
    the cores, up to 16."""
    framing: Literal["centre", "whole"] | Auto = "auto"
    """`"centre"` crops the middle. `"whole"` fits the whole frame into the square, for subjects
    near the edge. `"auto"` holds a [trial](discover.md#the-trial)."""
    flip: bool | Auto = "auto"
    """Mirror half of the training views. `"auto"` holds a trial."""
    groups: Source | Auto = "auto"
    """Where [groups](discover.md#groups) come from: `"column"`, `"folders"`, `"times"`, `"copies"`
    or `"none"`. `"auto"` takes the first that fits the data."""
    held_out_share: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """The share of each class's labelled images (rounded down, 2,000 in all at most) that is
    trained on as unlabelled, to calibrate confidence."""


class ModelSection(Section):
    backbone: Text = DINOV2
    """A timm name, a Hugging Face repository or a folder: see [backbones](backbones.md). `"auto"`,
    which `discover` sets, holds a trial of `model.trial_backbones`."""
    trial_backbones: Annotated[tuple[Text, ...], Field(min_length=1)] = (DINOV2, SIGLIP)
    """What `"auto"` chooses from, the cheapest first. A later one has to be clearly better."""
    image_size: Annotated[int, Field(ge=8, le=2048)] | Auto = 224
    """In pixels; a multiple of the backbone's patch size. `"auto"` is 112, unless 224 clearly wins
    a trial."""
    middle_blocks: tuple[Count, ...] | Auto = "auto"
    """Blocks whose mean patch token joins the class token, of those at a quarter, half and three
    quarters of the backbone's depth. `"auto"` holds a trial."""
    classes: Count | Auto = "auto"
    """Old plus new; `"auto"` [estimates it](method.md)."""
    trained_blocks: Whole | Auto = "auto"
    """How many of the last blocks train. With 0, SigLIP's attention-pooling head trains alone.
    `"auto"` is 0 for a backbone with such a head, and otherwise 1."""
    hidden_size: Count | Auto = "auto"
    """Of the heads' MLPs. `"auto"` is 512 for backbones up to 384 wide, and otherwise the papers'
    2,048."""
    projection_size: Count = 256
    """Of the contrastive projection."""

    @property
    def pixels(self) -> int:
        """The image size, or the largest that `auto` may choose."""
        return FULL_SIZE if self.image_size == "auto" else self.image_size


class Train(Section):
    epochs: Whole = 30
    """An epoch is images // batch size steps. With 0 the run is a
    [quick look](discover.md#a-quick-look)."""
    seed: Whole = 0
    """Of everything random."""
    batch_size: Annotated[int, Field(ge=2)] = 128
    """Over all ranks, which must divide it."""
    learning_rate: Amount = 0.1
    """Of the heads."""
    backbone_learning_rate: Amount = 0.03
    """The papers give DINO 0.1; DINOv2 needs less."""
    max_gradient_norm: Amount = 1.0
    """Clips the gradient; 0 does not, as in the papers. [Why](objective.md#clipping)."""
    final_rate_share: Share = 0.001
    """Where the cosine decay ends."""
    warm_restarts: Whole = 0
    """How often the decay starts again, in cycles of equal length."""
    momentum: Share = 0.9
    """Of SGD."""
    weight_decay: Amount = 5e-5
    """Not on biases and norms."""
    precision: Literal["fp32", "bf16"] | Auto = "auto"
    """`"fp32"`, or `"bf16"` autocast with fp32 weights and losses. `"auto"` is bf16 only where the
    hardware has the instructions. The results are always computed in fp32."""
    compile: bool | Auto = "auto"
    """[Compile the step](training.md#the-compiled-step), and on a GPU replay it as CUDA graphs.
    `"auto"` does so on a GPU, if 10,000 steps or more are left."""
    previous_run: Text | None = Field(default=None, alias="from")
    """An earlier run, to [build the next round on](discover.md#the-next-round). It may move."""
    checkpoint_seconds: Amount = 120.0
    """Time between checkpoints."""
    keep_checkpoints: Annotated[int, Field(ge=2)] = 2
    """2 or more."""
    timeout_seconds: Count = 600
    """How long a rank waits for the others."""
    metrics_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """Serve [Prometheus metrics](monitoring.md) from rank 0 on this port."""
    metrics_host: Text = "127.0.0.1"
    """The address that they are served on."""
    trackers: tuple[Literal["tensorboard", "mlflow", "wandb"], ...] = ("tensorboard",)
    """Where each epoch's metrics also go: see [exports](exports.md#training-curves)."""


class Export(Section):
    precisions: tuple[Literal["fp16", "int8"], ...] = ("fp16", "int8")
    """Exported beside fp32, if they [agree with it](serving.md)."""
    check_images: Count = 432
    """Items of the pile on which the lower precisions are compared with fp32."""


class EvaluationSection(Section):
    truth: Text | None = None
    """A `path,label` file. It adds accuracy to each line of `metrics.jsonl`, and changes nothing
    that is learnt."""


class Config(Section):
    """What a person asks for. Some values may be `auto`."""

    output: Text
    """The run folder."""
    data: Data
    model: ModelSection = ModelSection()
    train: Train = Train()
    export: Export = Export()
    evaluation: EvaluationSection = EvaluationSection()
    objective: Objective
    deepspeed: dict[str, Any] = Field(default_factory=dict)
    """Merged into DeepSpeed's config, as in `{"zero_optimization": {"stage": 1}}`. Batch size,
    optimizer, schedule and precision have keys of their own and are refused here."""

    @property
    def is_quick(self) -> bool:
        """Whether the run sorts by the frozen features alone, with no training."""
        return self.train.epochs == 0

    def flat(self) -> dict[str, Any]:
        return dict(_leaves(self.model_dump(mode="json")))


class ResolvedData(Data):
    cached_views: int
    workers: int
    framing: Literal["centre", "whole"]
    flip: bool
    groups: Source


class ResolvedModel(ModelSection):
    image_size: int
    middle_blocks: tuple[int, ...]
    classes: int
    trained_blocks: int
    hidden_size: int


class ResolvedTrain(Train):
    precision: Literal["fp32", "bf16"]


class ResolvedConfig(Config):
    """What training runs with: `auto.resolve` has left no `auto`."""

    data: ResolvedData
    model: ResolvedModel
    train: ResolvedTrain


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
