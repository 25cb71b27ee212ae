"""The BentoML service: `bentoml serve newkind.serving.service:Newkind`, or `newkind serve`.

NEWKIND_* variables configure it; see `settings`.
"""

import logging
import os
from pathlib import Path

os.environ["BENTOML_DO_NOT_TRACK"] = "true"

import bentoml
from starlette.types import ASGIApp, Receive, Scope, Send

from newkind.core.answers import DEFAULT_ALTERNATIVES
from newkind.core.errors import UserError
from newkind.serving import process
from newkind.serving.api import create_app
from newkind.serving.messages import Boxes, Predictions
from newkind.serving.settings import Settings
from newkind.serving.watcher import last_good_model
from newkind.serving.worker import Worker, worker_count

logger = logging.getLogger(__name__)
settings = Settings.read()
app = create_app(settings)
process.close_idle_connections(settings.timeout)


@bentoml.service(
    name="newkind",
    workers=worker_count(settings),
    traffic={"timeout": settings.timeout + 5},  # ours comes first, with a Retry-After
    metrics={"enabled": False},  # its `endpoint` label grows with every unknown path
    logging={"access": {"enabled": False}},
)
class Newkind:
    """Sorts images into known and newly discovered classes."""

    @bentoml.on_deployment
    def supervise() -> None:
        process.supervise()

    def __init__(self) -> None:
        # The worker takes no connection before this returns, so /readyz means warmed up.
        number = bentoml.server_context.worker_index or 1
        process.tidy_logs()
        try:
            self.worker = Worker(settings, index=number - 1)
        except UserError as error:
            if last_good_model():  # other workers may be serving; BentoML will try this one again
                raise
            process.stop_the_server(error)
        process.end_with_supervisor()
        app.state.worker, app.state.predict = self.worker, self.predict
        model = self.worker.model
        logger.info(
            "Worker %d runs model %s on %s at %s.",
            *(number, model.id, model.session.provider, model.precision),
        )
        if number == 1 and (url := os.environ.get(process.URL_VARIABLE)):
            logger.info("Serving on %s", url)

    @bentoml.api
    async def predict(
        self,
        images: list[Path],
        alternatives: int = DEFAULT_ALTERNATIVES,
        embedding: bool = False,
        boxes: Boxes | None = None,
    ) -> Predictions:
        """Assign images, or boxes in them, to clusters."""
        return await self.worker.predict(images, alternatives, embedding, boxes)

    @bentoml.on_shutdown
    def close(self) -> None:
        self.worker.close()


class OwnRoutes:
    """Requests reach `predict` through `api`: BentoML's reader fetches URLs and has no limits."""

    def __init__(self, app: ASGIApp) -> None:
        self.bentoml = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        theirs = scope["type"] == "lifespan" or scope["path"] == "/schema.json"
        await (self.bentoml if theirs else app)(scope, receive, send)


Newkind.add_asgi_middleware(OwnRoutes)  # type: ignore[attr-defined]
