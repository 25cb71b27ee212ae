"""The HTTP routes. They find their `Worker` in `app.state.worker`."""

import asyncio
import hmac
import logging
import time
from collections.abc import Coroutine
from dataclasses import asdict
from importlib.resources import files
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from newkind.core.answers import decide
from newkind.core.images import ImageError, ImageTooLarge
from newkind.serving.batcher import Outputs
from newkind.serving.messages import Assigned, Limits, ModelInfo, Options, Predictions, Unusable
from newkind.serving.model import Model
from newkind.serving.openapi import describe
from newkind.serving.refusal import Refusal
from newkind.serving.uploads import Upload, reading
from newkind.serving.worker import Worker

logger = logging.getLogger(__name__)
T = TypeVar("T")

PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src blob: data:; connect-src 'self'; frame-ancestors 'none'"
)


def create_app() -> Starlette:
    return Starlette(
        routes=[
            Route("/predict", predict, methods=["POST"]),
            Route("/model", model_info),
            Route("/metrics", metrics),
            Route("/openapi.json", openapi),
            Route("/docs.json", openapi),
            Route("/", page),
        ],
        exception_handlers={405: _wrong_method},
    )


async def predict(request: Request) -> Response:
    worker: Worker = request.app.state.worker
    start = time.perf_counter()
    try:
        reply = await _predict(request, worker)
    except Refusal as error:
        refusal = error.with_traceback(None)
    except ClientDisconnect:
        refusal = Refusal(499, "the client has gone")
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
    _require_token(request, worker)
    options = _options(request)
    worker.require_room(1)  # before the body costs anything
    model, settings = worker.model, worker.settings
    uploads = None
    try:
        with worker.holding_bytes() as hold:
            async with (
                asyncio.timeout(settings.timeout),
                reading(request, settings, hold) as uploads,
            ):
                results = await _unless_abandoned(request, worker.run(model, uploads))
    except TimeoutError:
        if uploads is None:
            raise Refusal(408, f"the body did not arrive in {settings.timeout:g} s") from None
        raise Refusal(503, f"no answer in {settings.timeout:g} s; try again") from None

    errors = [result for result in results if isinstance(result, ImageError)]
    worker.metrics.image_errors.inc(len(errors))
    if len(errors) == len(results):
        status = 413 if all(isinstance(error, ImageTooLarge) for error in errors) else 422
        several = f"none of the {len(errors)} images is usable; {uploads[0].name}: "
        raise Refusal(status, f"{several if len(errors) > 1 else ''}{errors[0]}")
    return _reply(worker, model, uploads, results, options)


def _reply(
    worker: Worker,
    model: Model,
    uploads: list[Upload],
    results: list[Outputs | ImageError],
    options: Options,
) -> Predictions:
    usable = [result for result in results if not isinstance(result, ImageError)]
    embeddings, scores = map(np.stack, zip(*usable, strict=True))
    answers = iter(decide(model.card, embeddings, scores, alternatives=options.alternatives))
    entries: list[Assigned | Unusable] = []
    for upload, result in zip(uploads, results, strict=True):
        if isinstance(result, ImageError):
            entries.append(Unusable(name=upload.name, error=str(result)))
            continue
        worker.metrics.answered(model, answer := next(answers))
        embedding = result[0].astype(float).round(7).tolist() if options.embedding else None
        entries.append(Assigned(name=upload.name, embedding=embedding, **asdict(answer)))
    return Predictions(model=model.id, predictions=entries)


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


def _options(request: Request) -> Options:
    if len(request.query_params) < len(request.query_params.multi_items()):
        raise Refusal(400, "a query parameter is given twice")
    try:
        return Options.model_validate(dict(request.query_params))
    except ValidationError as error:
        problem = error.errors()[0]
        unknown = problem["type"] == "extra_forbidden"
        reason = f"use {' or '.join(Options.model_fields)}" if unknown else problem["msg"]
        raise Refusal(400, f"bad query parameter {problem['loc'][0]!r}: {reason}") from None


def _require_token(request: Request, worker: Worker) -> None:
    if (token := worker.settings.token) is None:
        return
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    matches = hmac.compare_digest(given.strip().encode(), token.get_secret_value().encode())
    if scheme.lower() != "bearer" or not matches:
        raise Refusal(401, "send the service's token as `Authorization: Bearer TOKEN`")


async def model_info(request: Request) -> Response:
    worker: Worker = request.app.state.worker
    try:
        _require_token(request, worker)
    except Refusal as refusal:
        return refusal.response()
    model = worker.model
    info = ModelInfo(
        model=model.id,
        device=model.session.device,
        provider=model.session.provider,
        precision=model.precision,
        limits=Limits(**dict(worker.settings)),
        **dict(model.card),
    )
    return Response(info.model_dump_json(), media_type="application/json")


def metrics(request: Request) -> Response:
    text = request.app.state.worker.metrics.exposition()
    return Response(text, media_type="text/plain; version=0.0.4")


def openapi(request: Request) -> Response:
    return JSONResponse(describe(request.app.state.worker.settings))


def page(_: Request) -> Response:
    html = (files(__package__) / "page.html").read_bytes()
    return HTMLResponse(html, headers={"Content-Security-Policy": PAGE_POLICY})


def _wrong_method(request: Request, error: Any) -> Response:
    reason = f"{request.url.path} takes {error.headers['Allow']}, not {request.method}"
    return JSONResponse({"error": reason}, 405, error.headers)
