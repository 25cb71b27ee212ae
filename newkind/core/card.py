"""`model.json`: everything about a model but its weights."""

import hashlib
import json
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from newkind.core.atomic import write_text
from newkind.core.errors import UserError
from newkind.core.images import Preprocessing
from newkind.core.versions import parse_versioned

FORMAT_VERSION = 1
FILE = "model.json"
FOLDER = "model"  # inside a run
TRAINING_TEMPERATURE = 0.1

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
    familiar_above: tuple[float, ...] = ()  # empty: nothing is unfamiliar
    cluster_mix: tuple[float, ...] = ()  # of the unlabelled images


class ModelCard(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    run_id: str
    backbone: str = ""
    preprocessing: Preprocessing
    graphs: dict[Precision, Graph] = Field(default_factory=dict)
    agreement: dict[Precision, Agreement] = Field(default_factory=dict)  # refused ones too
    clusters: tuple[Cluster, ...] = Field(min_length=1)  # one a prototype, in the scores' order
    calibration: Calibration = Calibration()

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

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read the card of a model folder, or of the run that holds one."""
        file = model_folder(folder) / FILE
        try:
            return parse_versioned(cls, file.read_bytes(), file)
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
        write_text(model_folder(folder) / FILE, self.model_dump_json(indent=2) + "\n")


def model_folder(path: Path) -> Path:
    """The model folder, given itself or its run."""
    return path / FOLDER if not (path / FILE).exists() and (path / FOLDER).is_dir() else path


def _first_problem(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    problem = error.errors()[0]
    return ": ".join(filter(None, (".".join(map(str, problem["loc"])), problem["msg"])))
