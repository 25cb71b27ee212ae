"""The HTTP routes. They find the `Worker` and the service's `predict` in `app.state`."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from importlib.resources import files
from pathlib import PureWindowsPath
from typing import Any, TypeVar

from fastapi import Depends, FastAPI, Request
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from newkind.core import access
from newkind.core.api_docs import add_api_docs
from newkind.serving.messages import Error, Limits, ModelInfo, Predictions, PredictOptions
from newkind.serving.refusal import REASONS, RequestError
from newkind.serving.settings import Settings
from newkind.serving.uploads import BODY, reading
from newkind.serving.worker import Worker

logger = logging.getLogger(__name__)
T = TypeVar("T")

PAGE_PACKAGE = "newkind.serving.page"
PAGE_POLICY = "default-src 'self'; img-src blob: data:; frame-ancestors 'none'"


def create_app(settings: Settings) -> FastAPI:
    app = FastAPI(
        title="newkind",
        description="Sorts images into known and newly discovered classes.",
        version="1",  # of this interface, not of the package
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={404: _no_such_route, 405: _no_such_route, access.Denied: _denied},
    )
    errors: dict[int | str, Any] = {
        status: {"model": Error, "description": text} for status, (_, text) in REASONS.items()
    }
    guard: dict[str, Any] = {"security": [{"token": []}]} if settings.token else {}
    query = [
        {"name": name, "in": "query", "schema": schema}
        for name, schema in PredictOptions.model_json_schema()["properties"].items()
        if name != "boxes"
    ]
    # `predict` reads its own input, so that it can refuse a body before it has arrived.
    inputs = {"parameters": query, "requestBody": BODY, **guard}
    app.post("/predict", response_model=Predictions, responses=errors, openapi_extra=inputs)(
        predict
    )
    app.get("/model", responses={401: errors[401], 403: errors[403]}, openapi_extra=guard)(model)
    for path in ("/livez", "/healthz", "/readyz"):
        app.get(path, response_class=PlainTextResponse)(health)
    local = [Depends(_require_this_machine)] if settings.local_only else []
    app.get("/metrics", response_class=PlainTextResponse, dependencies=local)(metrics)
    app.get("/docs.json", dependencies=local)(description)
    app.get("/", response_class=HTMLResponse, dependencies=local)(page)
    app.mount("/page", StaticFiles(packages=[(PAGE_PACKAGE, "static")]))
    add_api_docs(app)
    return app


async def predict(request: Request) -> Response:
    """Assign images to clusters."""
    worker: Worker = request.app.state.worker
    start = time.perf_counter()
    try:
        reply = await _predict(request, worker)
    except RequestError as error:
        refusal = error.with_traceback(None)
    except access.Denied as denied:
        refusal = RequestError(denied.status_code, denied.detail)
    except ClientDisconnect:
        refusal = RequestError(499, "the client has gone", "abandoned")
    except MemoryError:
        logger.error("A request failed for lack of memory.")
        refusal = RequestError(503, "the service ran out of memory on this request", "error")
    except Exception:
        logger.exception("A request failed")
        refusal = RequestError(503, "the service failed on this request; see its log", "error")
    else:
        worker.metrics.requests.labels("ok").inc()
        worker.metrics.request_seconds.observe(time.perf_counter() - start)
        return Response(reply.model_dump_json(exclude_none=True), media_type="application/json")
    worker.metrics.requests.labels(refusal.outcome).inc()
    return refusal.response()


async def _predict(request: Request, worker: Worker) -> Predictions:
    settings = worker.settings
    _require_access(request, settings)
    worker.require_room(1)  # before the body costs anything
    arguments = None
    try:
        with worker.holding_bytes() as hold:
            async with (
                asyncio.timeout(settings.timeout),
                reading(request, settings, hold) as arguments,
            ):
                return await _unless_abandoned(request, request.app.state.predict(**arguments))
    except TimeoutError:
        if arguments is None:
            raise RequestError(408, f"the body did not arrive in {settings.timeout:g} s") from None
        raise RequestError(503, f"no answer in {settings.timeout:g} s; try again") from None


async def _unless_abandoned(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Do the work, but cancel it if the client disconnects, so that others get its turn."""
    working = asyncio.ensure_future(work)
    leaving = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((working, leaving), return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def _require_access(request: Request, settings: Settings) -> None:
    """For answers and class names. Probes and Prometheus need no token."""
    if settings.local_only:
        _require_this_machine(request)
    token = None if settings.token is None else settings.token.get_secret_value()
    access.check(request, token, any_host=settings.no_token)


def _require_this_machine(request: Request) -> None:
    """`bentoml serve` listens on every interface, and a client can send any Host header."""
    address_called, _ = request.scope["server"]
    if not access.is_loopback(address_called):
        raise access.Denied(
            403,
            "With no token, the service answers only its own machine. Start it with "
            "NEWKIND_TOKEN, or with NEWKIND_NO_TOKEN=true if something else protects it.",
        )
    access.require_local_host(request)


async def model(request: Request) -> ModelInfo:
    """The model in use, and the limits."""
    worker: Worker = request.app.state.worker
    _require_access(request, worker.settings)
    current = worker.model
    return ModelInfo(
        model=current.id,
        device=current.session.device,
        provider=current.session.provider,
        precision=current.precision,
        limits=Limits(**dict(worker.settings)),
        empty_clusters=current.card.empty_clusters,
        captures=worker.settings.capture is not None,
        run_id=current.card.run_id,
        backbone=_without_folders(current.card.backbone),
        agreement={str(name): agreed for name, agreed in current.card.agreement.items()},
        preprocessing=current.card.preprocessing,
        clusters=list(current.card.clusters),
    )


def _without_folders(backbone: str) -> str:
    """A hub name as it is, but only the last part of a path on the machine that trained."""
    path = PureWindowsPath(backbone)  # which also reads POSIX paths
    is_local = path.anchor or backbone.startswith(("~", "."))
    return path.name if is_local else backbone


async def health() -> str:
    """A worker answers only once its model has warmed up."""
    return "\n"


def metrics(request: Request) -> Response:
    """Prometheus metrics of all workers."""
    text = request.app.state.worker.metrics.exposition()
    return Response(text, media_type="text/plain; version=0.0.4")


def description(request: Request) -> dict[str, Any]:
    """The same as /openapi.json, where BentoML has it."""
    return request.app.openapi()


def page() -> Response:
    """A page to try the model on."""
    html = (files(PAGE_PACKAGE) / "index.html").read_bytes()
    return HTMLResponse(html, headers={"Content-Security-Policy": PAGE_POLICY})


async def _denied(_: Request, denied: access.Denied) -> Response:
    return RequestError(denied.status_code, denied.detail).response()


async def _no_such_route(request: Request, error: Any) -> Response:
    paths = request.app.openapi()["paths"]
    routes = [f"{method.upper()} {path}" for path, methods in paths.items() for method in methods]
    reason = f"no such route; there are {', '.join(routes)}. /docs describes them"
    return JSONResponse({"error": reason}, error.status_code, error.headers)
