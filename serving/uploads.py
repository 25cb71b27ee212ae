"""Reading a request's images as they arrive, within the limits. Only bytes: no URL, no path."""

import base64
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import Request

from newkind.core.images import ImageError
from newkind.serving.messages import JsonBody, PredictOptions
from newkind.serving.refusal import RequestError
from newkind.serving.settings import Settings

PART_NAME = "images"
UNNAMED = "image"
MAX_NAME_BYTES = 1024
MAX_JSON_VALUES = 100_000  # parsed, each takes many times its text

_FILE = {"type": "string", "format": "binary"}
_FORM = {
    "type": "object",
    "properties": {PART_NAME: {"type": "array", "items": _FILE, "minItems": 1}},
    "required": [PART_NAME],
    "additionalProperties": False,
}
BODY = {
    "description": "One image as the body, under any content type, or several as parts or JSON.",
    "required": True,
    "content": {
        "application/octet-stream": {"schema": _FILE},
        "multipart/form-data": {"schema": _FORM},
        "application/json": {"schema": JsonBody.model_json_schema()},
    },
}

logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # the client is told instead


@dataclass
class Upload:
    """An image of a request, in memory. It is read like the `Path` that BentoML would pass."""

    name: str = UNNAMED
    data: bytearray = field(default_factory=bytearray)
    in_base64: bool = False

    def read_bytes(self) -> bytes:
        if not self.in_base64:
            return bytes(self.data)
        text = self.data.partition(b",")[2] if self.data.startswith(b"data:") else self.data
        try:
            return base64.b64decode(text.translate(None, b" \r\n"), validate=True)
        except ValueError:
            raise ImageError("it is not base64; send the file's bytes, not its address") from None


@asynccontextmanager
async def reading(
    request: Request, settings: Settings, hold: Callable[[int], None]
) -> AsyncIterator[dict[str, Any]]:
    """The arguments of `Worker.predict`. `hold` is called with the size of each chunk kept.

    The bytes are freed on leaving, even if a withdrawn job or a traceback still refers to them.
    """
    if len(request.query_params) < len(request.query_params.multi_items()):
        raise RequestError(400, "a query parameter is given twice")
    options = _checked(PredictOptions, dict(request.query_params))
    uploads: list[Upload] = []
    chunks = _chunks(request, settings.max_bytes, hold)
    content_type = request.headers.get("content-type", "")
    try:
        if content_type.lower().startswith("multipart/"):
            fields = await _Parts(uploads, settings.max_images).read(content_type, chunks)
            options = _checked(PredictOptions, options | fields)
        else:
            uploads.append(Upload())
            async for chunk in chunks:
                uploads[0].data += chunk
            if uploads[0].data[:64].lstrip().startswith(b"{"):  # no image starts so
                options = _checked(JsonBody, options | _json(uploads.pop().data))
                uploads += [
                    Upload(data=bytearray(text, "utf-8"), in_base64=True)
                    for text in options.pop(PART_NAME)
                ]
        yield {PART_NAME: uploads, **options}
    finally:
        for upload in uploads:
            upload.data = bytearray()


def _checked(kind: type[PredictOptions], values: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(kind.model_validate(values))
    except ValidationError as error:
        problem = error.errors()[0]
        unknown = problem["type"] == "extra_forbidden"
        reason = f"use {', '.join(kind.model_fields)}" if unknown else problem["msg"]
        place = ".".join(map(str, problem["loc"]))[:MAX_NAME_BYTES]
        raise RequestError(400, f"bad parameter {place!r}: {reason}") from None


def _json(body: bytearray) -> dict[str, Any]:
    if sum(map(body.count, b",[{")) > MAX_JSON_VALUES:
        raise RequestError(413, f"the JSON is over the limit of {MAX_JSON_VALUES:,} values")
    try:
        return from_json(body)
    except ValueError as error:
        raise RequestError(
            400, f"the body is no image, and is malformed as JSON: {error}"
        ) from None


async def _chunks(
    request: Request, max_bytes: int, hold: Callable[[int], None]
) -> AsyncIterator[bytes]:
    too_large = f"the body is over the limit of {max_bytes:,} bytes"
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise RequestError(413, too_large)
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > max_bytes:
            raise RequestError(413, too_large)
        hold(len(chunk))
        yield chunk


class _Parts:
    """Starlette's form parser spools to disk, and decodes a part without a file name as text."""

    def __init__(self, uploads: list[Upload], max_images: int) -> None:
        self._uploads = uploads
        self._max_images = max_images
        self._field = bytearray()  # of the header that is being read
        self._value = bytearray()
        self._disposition = b""
        self._options: dict[str, bytearray] = {}  # BentoML's client sends them as parts
        self._part = bytearray()
        self._ended = False

    async def read(self, content_type: str, chunks: AsyncIterator[bytes]) -> dict[str, str]:
        """Add the images to the uploads, and return the other parts."""
        try:
            parser = self._parser(content_type)
            async for chunk in chunks:
                if not self._ended:
                    parser.write(chunk)
        except (ValueError, LookupError) as error:
            raise RequestError(400, f"the multipart body is malformed: {error}") from error
        if not self._uploads:
            raise RequestError(400, f"the body has no part named '{PART_NAME}'")
        if not self._ended:
            raise RequestError(400, "the multipart body is cut off before its last boundary")
        if sum(map(len, self._options.values())) > MAX_JSON_VALUES:
            raise RequestError(
                413, f"the parts beside the images are over {MAX_JSON_VALUES:,} bytes"
            )
        return {name: value.decode(errors="replace") for name, value in self._options.items()}

    def _parser(self, content_type: str) -> MultipartParser:
        _, parameters = parse_options_header(content_type)
        boundary = parameters.get(b"boundary")
        if not boundary:
            raise ValueError("its Content-Type names no boundary")
        return MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._field.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_part,
                "on_part_data": lambda data, start, end: self._part.extend(data[start:end]),
                "on_end": self._end,
            },
        )

    def _end_header(self) -> None:
        if self._field.lower() == b"content-disposition":
            self._disposition = bytes(self._value)
        self._field.clear()
        self._value.clear()

    def _begin_part(self) -> None:
        _, options = parse_options_header(self._disposition)
        self._disposition = b""
        self._part = bytearray()
        name = _text(options.get(b"name", b""))
        if name in PredictOptions.model_fields and name not in self._options:
            self._options[name] = self._part
        elif name != PART_NAME:
            raise RequestError(400, f"a part is named {name!r}; name every image '{PART_NAME}'")
        elif len(self._uploads) == self._max_images:
            raise RequestError(413, f"the request is over the limit of {self._max_images} images")
        else:
            file_name = _text(options.get(b"filename", b"")) or UNNAMED
            self._uploads.append(Upload(file_name, self._part))

    def _end(self) -> None:
        self._ended = True


def _text(value: bytes) -> str:
    return value[:MAX_NAME_BYTES].decode(errors="replace")
