"""What goes over HTTP. The replies and the OpenAPI description are built from these types."""

from typing import Literal

from pydantic import BaseModel, Field

from newkind.core.answers import DEFAULT_ALTERNATIVES
from newkind.core.card import Agreement, Cluster, Precision, Status
from newkind.core.images import Preprocessing

MAX_ALTERNATIVES = 20


class Options(BaseModel, extra="forbid"):
    """The query of /predict."""

    alternatives: int = Field(
        default=DEFAULT_ALTERNATIVES,
        ge=0,
        le=MAX_ALTERNATIVES,
        description="How many further labels to list for each image.",
    )
    embedding: bool = Field(default=False, description="Whether to add each image's embedding.")


class Alternative(BaseModel):
    cluster: int = Field(description="Stays the same when the cluster is named or merged.")
    label: str
    status: Status
    confidence: float = Field(ge=0, le=1)


class Assigned(Alternative):
    name: str = Field(description="The part's file name, or `image` where there is none.")
    unfamiliar: bool = Field(description="Further from its cluster than most training images.")
    alternatives: list[Alternative] = Field(description="The next most likely labels, best first.")
    embedding: list[float] | None = Field(default=None, description="Unit length; on request.")


class Unusable(BaseModel):
    name: str
    error: str


class Predictions(BaseModel):
    model: str = Field(description="The id of the one model that gave all of these.")
    predictions: list[Assigned | Unusable] = Field(description="In the order of the parts.")


class Limits(BaseModel):
    max_bytes: int
    max_pixels: int
    max_images: int
    max_queue: int
    timeout: float


class ModelInfo(BaseModel):
    model: str = Field(description="Changes with the weights or the names.")
    run_id: str
    backbone: str
    device: Literal["cpu", "cuda"]
    provider: str = Field(description="The ONNX Runtime provider that is running.")
    precision: Precision
    agreement: dict[str, Agreement] = Field(description="Of each lower precision with fp32.")
    preprocessing: Preprocessing
    limits: Limits
    clusters: list[Cluster]


class Error(BaseModel):
    error: str
