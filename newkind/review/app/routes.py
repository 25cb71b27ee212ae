"""The routes, and how a request becomes a call to `Api`."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any

from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from newkind.core.errors import UserError
from newkind.review.app import messages
from newkind.review.app.api import Api
from newkind.runs.run import Conflict

MAX_BODY_BYTES = 128 * 2**20


def application(api: Api) -> Starlette:
    routes = [
        _asset("/", "index.html", "text/html"),
        _asset("/bundle.js", "bundle.js", "text/javascript"),
        _asset("/bundle.css", "bundle.css", "text/css"),
        _route("GET", "/readyz", lambda: {"ready": True}),
        _route("GET", "/api/state", api.state),
        _route("GET", "/api/list", api.listing, messages.Listing),
        _route("GET", "/api/items", api.items, messages.Ids),
        _route("GET", "/api/images/{id}", api.picture, messages.Picture),
        _route("GET", "/api/next", api.next, messages.Page),
        _route("GET", "/api/sample", api.sample, messages.Page),
        _route("GET", "/api/mistakes", api.mistakes, messages.Page),
        _route("GET", "/api/pairs", api.pairs, messages.Page),
        _route("GET", "/api/halves", api.halves, messages.OneClass),
        _route("GET", "/api/map", api.map),
        _route("GET", "/api/assignments.csv", api.assignments),
        _route("POST", "/api/decisions", api.decide, messages.Verdicts),
        _route("POST", "/api/rename", api.rename, messages.Rename),
        _route("POST", "/api/dissolve", api.dissolve, messages.OneClass),
        _route("POST", "/api/different", api.keep_apart, messages.TwoClasses),
        _route("POST", "/api/undo", api.undo, messages.Undo),
        _route("POST", "/api/redo", api.redo),
        _route("POST", "/api/import", api.import_csv, bytes),
        _route("POST", "/api/publish", api.publish),
    ]
    failures = (UserError, ValidationError, HTTPException, OSError)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(failures, _explain))


def _asset(path: str, name: str, media_type: str) -> Route:
    file = files(__package__) / name
    return _route("GET", path, lambda: Response(file.read_bytes(), media_type=media_type))


def _route(
    method: str, path: str, call: Callable[..., Any], takes: type[BaseModel | bytes] | None = None
) -> Route:
    def answer(request: Request, body: bytes) -> Response:
        if takes is None:
            reply = call()
        elif not issubclass(takes, BaseModel):
            reply = call(body)
        elif method == "GET":
            reply = call(takes.model_validate({**request.query_params, **request.path_params}))
        else:
            reply = call(takes.model_validate_json(body or b"{}"))
        return reply if isinstance(reply, Response) else JSONResponse(reply)

    async def endpoint(request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(413, "The request is over the limit of 128 MiB. Split it.")
        return await run_in_threadpool(answer, request, bytes(body))

    return Route(path, endpoint, methods=[method])


def _explain(_: Request, error: Exception) -> Response:
    status, message = 409 if isinstance(error, Conflict) else 400, str(error)
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, ValidationError):
        problem = error.errors()[0]
        message = f"{'.'.join(map(str, problem['loc'])) or 'The body'}: {problem['msg']}."
    elif isinstance(error, OSError):
        status, message = 500, f"The run's folder cannot be read or written: {error}."
    return JSONResponse({"error": message}, status)
