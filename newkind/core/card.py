"""`model.json`: everything about a model but its weights."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from newkind.core.arrays import FILES, Arrays
from newkind.core.atomic import write_text
from newkind.core.errors import UserError
from newkind.core.familiarity import Familiarity, Novelty
from newkind.core.images import Preprocessing
from newkind.core.versions import parse_versioned

FORMAT_VERSION = 3
FILE = "model.json"
FOLDER = "model"  # inside a run
TRAINING_TEMPERATURE = 0.1

# The fields of format version 1.
_FIRST_FIELDS = {
    *("format_version", "run_id", "backbone", "preprocessing"),
    *("graphs", "agreement", "clusters", "calibration"),
}
_FIRST_CALIBRATION = {"temperature", "held_out_images", "familiar_above", "cluster_mix"}
_FIRST_PREPROCESSING = {"size", "framing", "crop_fraction"}

Precision = Literal["fp32", "fp16", "int8"]
Status = Literal["old", "new"]


def unnamed_label(id: int) -> str:
    return f"new-{id:03d}"


class Cluster(BaseModel, frozen=True):
    """What one prototype stands for."""

    id: int
    label: str
    status: Status


class Graph(BaseModel, frozen=True, allow_inf_nan=False):
    """One ONNX file of the model folder."""

    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    probe: tuple[float, ...]  # its outputs on `runtime.probe_images`, which warm-up must repeat


class Agreement(BaseModel, frozen=True):
    """How often a lower precision chose the same cluster as fp32, on real images."""

    share: float
    images: int


class Calibration(BaseModel, frozen=True, allow_inf_nan=False):
    """What training's images say about a score. The tuples have an entry a prototype."""

    temperature: float = Field(default=TRAINING_TEMPERATURE, gt=0)
    held_out_images: int = 0
    familiar_above: tuple[float, ...] = ()  # bars on the best score, if neither detector is there
    cluster_mix: tuple[float, ...] = ()  # of the unlabelled images
    familiarity: Familiarity | None = None
    novelty: Novelty | None = None


class Head(BaseModel, frozen=True):
    """A linear classifier on the embedding, refitted after training, that replaces the scores."""

    arrays: Arrays  # `weights` [K, D] and `bias` [K]
    graph_clusters: tuple[Cluster, ...]  # what the card has without it
    graph_calibration: Calibration

    def scores(self, embeddings: np.ndarray) -> np.ndarray:
        return embeddings @ self.arrays["weights"].T + self.arrays["bias"]


class ModelCard(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    run_id: str
    backbone: str = ""
    preprocessing: Preprocessing
    graphs: dict[Precision, Graph] = Field(default_factory=dict)
    agreement: dict[Precision, Agreement] = Field(default_factory=dict)  # refused ones too
    clusters: tuple[Cluster, ...] = Field(min_length=1)  # one a prototype, in the scores' order
    calibration: Calibration = Calibration()
    head: Head | None = None

    @model_serializer(mode="wrap")
    def _in_the_oldest_format(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """The id hashes this, so a stored model must come out exactly as its release wrote it."""
        content = serialize(self) | {"format_version": 1}
        for part, written, first_fields in (
            (self, content, _FIRST_FIELDS),
            (self.calibration, content["calibration"], _FIRST_CALIBRATION),
            (self.preprocessing, content["preprocessing"], _FIRST_PREPROCESSING),
        ):
            for name in written.keys() - first_fields:
                if getattr(part, name) == type(part).model_fields[name].default:
                    del written[name]
                else:
                    content["format_version"] = 2
        if self.without_head().calibration.novelty:
            content["format_version"] = 3
        elif self.head:
            content["head"]["graph_calibration"].pop("novelty", None)
        return content

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({cluster.id for cluster in self.clusters}) < len(self.clusters):
            raise ValueError("two clusters have the same id")
        for values in (self.calibration.familiar_above, self.calibration.cluster_mix):
            if len(values) not in (0, len(self.clusters)):
                raise ValueError("the calibration is for another number of clusters")
        return self

    @property
    def id(self) -> str:
        """Changes with the weights, the names or the calibration."""
        content = json.dumps(self.model_dump(mode="json"), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:8]

    @property
    def empty_clusters(self) -> list[int]:
        """The ids of unnamed clusters that got no image: spare room, and no class."""
        mix = zip(self.clusters, self.calibration.cluster_mix, strict=False)
        return [c.id for c, share in mix if not share and c.label == unnamed_label(c.id)]

    def chance_real(self, clusters: Sequence[Cluster]) -> np.ndarray:
        """That each one's label is a class of its own. A person who names it has settled that."""
        novelty = self.without_head().calibration.novelty
        by_id = novelty.chance_real if novelty else {}
        by_label = {unnamed_label(id): chance for id, chance in by_id.items()}
        return np.array([by_label.get(cluster.label, 1.0) for cluster in clusters])

    def with_head(
        self,
        weights: np.ndarray,
        bias: np.ndarray,
        clusters: Sequence[Cluster],
        calibration: Calibration,
    ) -> "ModelCard":
        """This model, answering with `embeddings @ weights.T + bias`: a row for each cluster."""
        if weights.ndim != 2 or not weights.shape[:1] == bias.shape == (len(clusters),):
            raise ValueError(f"{weights.shape} and {bias.shape} for {len(clusters)} clusters")
        if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
            raise ValueError("the head is not finite")
        plain = self.without_head()
        head = Head(
            arrays=Arrays.of(weights=weights.astype(np.float32), bias=bias.astype(np.float32)),
            graph_clusters=plain.clusters,
            graph_calibration=plain.calibration,
        )
        # The graph's detector goes on deciding what is unfamiliar.
        calibration = calibration.model_copy(update={"familiarity": None, "novelty": None})
        changes = {"head": head, "clusters": clusters, "calibration": calibration}
        return ModelCard.model_validate(dict(self) | changes)

    def without_head(self) -> Self:
        if self.head is None:
            return self
        graph = {"clusters": self.head.graph_clusters, "calibration": self.head.graph_calibration}
        return self.model_copy(update={"head": None, **graph})

    @classmethod
    def load(cls, folder: Path, *, with_arrays: bool = True) -> Self:
        """Read the card of a model folder, or of the run that holds one."""
        file = model_folder(folder) / FILE
        try:
            card = parse_versioned(cls, file.read_bytes(), file)
            for arrays in card._arrays() if with_arrays else ():
                arrays.read(file.parent)
            return card
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(
                f"{folder} is not a model: it has no {FILE}. Give the folder of a finished run, "
                f"or the {FOLDER}/ folder inside it."
            ) from None
        except OSError as error:
            raise UserError(f"Cannot read {file}: {error.strerror}.") from error
        except ValueError as error:
            raise UserError(
                f"{file} is damaged ({_first_problem(error)}). Copy it again, or run "
                "`newkind export RUN`."
            ) from error

    def save(self, folder: Path) -> None:
        """Replacing `model.json` is the one step that a reader, or a crash, can see."""
        folder = model_folder(folder)
        for arrays in self._arrays():
            arrays.write(folder)
        write_text(folder / FILE, self.model_dump_json(indent=2) + "\n")
        for file in set(folder.glob(FILES)) - {folder / a.file_name for a in self._arrays()}:
            file.unlink(missing_ok=True)

    def _arrays(self) -> list[Arrays]:
        calibration = self.without_head().calibration
        parts = (self.head, calibration.familiarity, calibration.novelty)
        return [part.arrays for part in parts if part]


def model_folder(path: Path) -> Path:
    """The model folder, given itself or its run."""
    return path / FOLDER if not (path / FILE).exists() and (path / FOLDER).is_dir() else path


def _first_problem(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    problem = error.errors()[0]
    return ": ".join(filter(None, (".".join(map(str, problem["loc"])), problem["msg"])))
