"""The HTTP routes. They find the `Worker` and the service's `predict` in `app.state`."""

import asyncio
import hmac
import logging
import time
from collections.abc import Coroutine
from importlib.resources import files
from typing import Any, TypeVar

from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.requests import ClientDisconnect

from newkind.serving.messages import Error, Limits, ModelInfo, Options, Predictions
from newkind.serving.refusal import REASONS, Refusal
from newkind.serving.settings import Settings
from newkind.serving.uploads import BODY, reading
from newkind.serving.worker import Worker

logger = logging.getLogger(__name__)
T = TypeVar("T")

PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src blob: data:; connect-src 'self'; frame-ancestors 'none'"
)


def create_app(settings: Settings) -> FastAPI:
    app = FastAPI(
        title="newkind",
        description="Sorts images into known and newly discovered classes.",
        version="1",  # of this interface, not of the package
        docs_url=None,  # those pages load scripts from other hosts
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={404: _no_such_route, 405: _no_such_route, Refusal: _refused},
    )
    errors: dict[int | str, Any] = {
        status: {"model": Error, "description": text} for status, (_, text) in REASONS.items()
    }
    guard: dict[str, Any] = {"security": [{"token": []}]} if settings.token else {}
    query = [
        {"name": name, "in": "query", "schema": schema}
        for name, schema in Options.model_json_schema()["properties"].items()
        if name != "boxes"
    ]
    # `predict` reads its own input, so that it can refuse a body before it has arrived.
    inputs = {"parameters": query, "requestBody": BODY, **guard}
    app.post("/predict", response_model=Predictions, responses=errors, openapi_extra=inputs)(
        predict
    )
    app.get("/model", responses={401: errors[401]}, openapi_extra=guard)(model)
    for path in ("/livez", "/healthz", "/readyz"):
        app.get(path, response_class=PlainTextResponse)(health)
    app.get("/metrics", response_class=PlainTextResponse)(metrics)
    app.get("/docs.json")(description)
    app.get("/", response_class=HTMLResponse)(page)
    app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return app


async def predict(request: Request) -> Response:
    """Assign images to clusters."""
    worker: Worker = request.app.state.worker
    start = time.perf_counter()
    try:
        reply = await _predict(request, worker)
    except Refusal as error:
        refusal = error.with_traceback(None)
    except ClientDisconnect:
        refusal = Refusal(499, "the client has gone", "abandoned")
    except MemoryError:
        logger.error("A request failed for lack of memory.")
        refusal = Refusal(503, "the service ran out of memory on this request", "error")
    except Exception:
        logger.exception("A request failed")
        refusal = Refusal(503, "the service failed on this request; see its log", "error")
    else:
        worker.metrics.requests.labels("ok").inc()
        worker.metrics.request_seconds.observe(time.perf_counter() - start)
        return Response(reply.model_dump_json(exclude_none=True), media_type="application/json")
    worker.metrics.requests.labels(refusal.outcome).inc()
    return refusal.response()


async def _predict(request: Request, worker: Worker) -> Predictions:
    settings = worker.settings
    _require_token(request, settings)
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
            raise Refusal(408, f"the body did not arrive in {settings.timeout:g} s") from None
        raise Refusal(503, f"no answer in {settings.timeout:g} s; try again") from None


async def _unless_abandoned(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Under overload, working for clients that gave up would starve those that did not."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((working, leaving), return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def _require_token(request: Request, settings: Settings) -> None:
    if (token := settings.token) is None:
        return
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    matches = hmac.compare_digest(given.strip().encode(), token.get_secret_value().encode())
    if scheme.lower() != "bearer" or not matches:
        raise Refusal(401, "send the service's token as `Authorization: Bearer TOKEN`")


async def model(request: Request) -> ModelInfo:
    """The model in use, and the limits."""
    worker: Worker = request.app.state.worker
    _require_token(request, worker.settings)
    current = worker.model
    return ModelInfo(
        model=current.id,
        device=current.session.device,
        provider=current.session.provider,
        precision=current.precision,
        limits=Limits(**dict(worker.settings)),
        empty_clusters=current.card.empty_clusters,
        captures=worker.settings.capture is not None,
        **dict(current.card),
    )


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
    html = (files(__package__) / "page.html").read_bytes()
    return HTMLResponse(html, headers={"Content-Security-Policy": PAGE_POLICY})


async def _refused(_: Request, refusal: Refusal) -> Response:
    return refusal.response()


async def _no_such_route(request: Request, error: Any) -> Response:
    routes = (f"{next(iter(m)).upper()} {p}" for p, m in request.app.openapi()["paths"].items())
    reason = f"no such route; there are {', '.join(routes)}"
    return JSONResponse({"error": reason}, error.status_code, error.headers)
