"""The OpenAPI description. BentoML's own leaves out mounted routes."""

from typing import Any

from pydantic.json_schema import models_json_schema

from newkind.serving.messages import Error, ModelInfo, Options, Predictions
from newkind.serving.settings import Settings
from newkind.serving.uploads import PART_NAME

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_FILE = {"type": "string", "format": "binary"}


def describe(settings: Settings) -> Json:
    _, schemas = models_json_schema(
        [(model, "serialization") for model in (Predictions, ModelInfo, Error)],
        ref_template=_SCHEMAS + "{model}",
    )
    paths = {
        "/predict": {"post": _predict(settings)},
        "/model": _get("The model in use, and the limits", _json("ModelInfo")),
        "/livez": _get("Whether the worker responds", _text("text/plain")),
        "/healthz": _get("The same as /livez", _text("text/plain")),
        "/readyz": _get("Whether the model is warmed up on its device", _text("text/plain")),
        "/metrics": _get("Prometheus metrics of all workers", _text("text/plain")),
        "/openapi.json": _get("This description", {"application/json": {}}),
        "/docs.json": _get("This description, where BentoML has it", {"application/json": {}}),
        "/": _get("A page to try the model on", _text("text/html")),
    }
    components = {"schemas": schemas["$defs"]}
    if settings.token:
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for operation in (paths["/predict"]["post"], paths["/model"]["get"]):
            operation["security"] = [{"token": []}]
            operation["responses"]["401"] = _error("The token is missing or wrong.")
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "newkind",
            "description": "Sorts images into known and newly discovered classes.",
            "version": "1",  # of this interface, not of the package
        },
        "paths": paths,
        "components": components,
    }


def _predict(settings: Settings) -> Json:
    images = {"type": "array", "items": _FILE, "minItems": 1}
    form = {
        "type": "object",
        "properties": {PART_NAME: images},
        "required": [PART_NAME],
        "additionalProperties": False,
    }
    return {
        "summary": "Assign images to clusters",
        "parameters": [
            {"name": name, "in": "query", "description": schema["description"], "schema": schema}
            for name, schema in Options.model_json_schema()["properties"].items()
        ],
        "requestBody": {
            "description": "One image as the body, under any content type, or several as parts.",
            "required": True,
            "content": {
                "application/octet-stream": {"schema": _FILE},
                "multipart/form-data": {"schema": form},
            },
        },
        "responses": {
            "200": {
                "description": "At least one image is usable.",
                "content": _json("Predictions"),
            },
            "400": _error("The query or the multipart body is malformed."),
            "408": _error("The body did not arrive in time."),
            "413": _error(
                f"Over {settings.max_bytes:,} bytes, {settings.max_pixels:,} pixels "
                f"or {settings.max_images} images."
            ),
            "422": _error("No image is usable."),
            "429": _error("The queue is full.", retry=True),
            "503": _error("There was no answer in time, or the device failed.", retry=True),
        },
    }


def _get(summary: str, content: Json) -> Json:
    responses = {"200": {"description": f"{summary}.", "content": content}}
    return {"get": {"summary": summary, "responses": responses}}


def _json(schema: str) -> Json:
    return {"application/json": {"schema": {"$ref": _SCHEMAS + schema}}}


def _text(media_type: str) -> Json:
    return {media_type: {"schema": {"type": "string"}}}


def _error(description: str, *, retry: bool = False) -> Json:
    response: Json = {"description": description, "content": _json("Error")}
    if retry:
        response["headers"] = {"Retry-After": {"required": True, "schema": {"type": "integer"}}}
    return response
