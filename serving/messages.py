"""What goes over HTTP. The replies and the OpenAPI description are built from these types."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat
from pydantic_core import from_json

from newkind.core.answers import DEFAULT_ALTERNATIVES
from newkind.core.card import Agreement, Cluster, Precision, Status
from newkind.core.images import Preprocessing

MAX_ALTERNATIVES = 20

Box = Annotated[list[FiniteFloat], Field(min_length=4, max_length=4)]  # x, y, width, height
Boxes = list[list[Box] | None]


def _parse_if_text(value: object) -> object:
    """In a query or a form, boxes come as JSON text."""
    return from_json(value) if isinstance(value, str) else value


class PredictOptions(BaseModel, extra="forbid"):
    """Of /predict: in the query, as parts of a form, or in a JSON body."""

    alternatives: int = Field(
        default=DEFAULT_ALTERNATIVES,
        ge=0,
        le=MAX_ALTERNATIVES,
        description="How many further labels to list for each image.",
    )
    embedding: bool = Field(default=False, description="Whether to add each image's embedding.")
    boxes: Annotated[Boxes | None, BeforeValidator(_parse_if_text)] = Field(
        default=None,
        description="For each image, its [x, y, width, height] boxes in pixels, or null for the "
        "whole image. Each box gets a prediction.",
    )


class JsonBody(PredictOptions):
    images: list[str] = Field(min_length=1, description="Each file's bytes, in base64.")


class Alternative(BaseModel):
    cluster: int = Field(description="Stays the same when the cluster is named or merged.")
    label: str
    status: Status
    confidence: float = Field(ge=0, le=1)


class Assigned(Alternative):
    name: str = Field(description="The part's file name, or `image` where there is none.")
    box: Box | None = None
    unfamiliar: bool = Field(description="Unlike nearly all of the training images.")
    alternatives: list[Alternative] = Field(description="The next most likely labels, best first.")
    embedding: list[float] | None = Field(default=None, description="Unit length; on request.")


class Unusable(BaseModel):
    name: str
    box: Box | None = None
    error: str


class Predictions(BaseModel):
    model: str = Field(description="The id of the one model that gave all of these.")
    predictions: list[Assigned | Unusable] = Field(description="In the order of images and boxes.")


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
    empty_clusters: list[int] = Field(description="Those that got no image in training.")
    captures: bool = Field(description="Whether the service keeps some of the images.")


class Error(BaseModel):
    error: str
