"""The BentoML service: `bentoml serve newkind.serving.service:Newkind`, or `newkind serve`.

NEWKIND_* variables configure it; see `settings`. It has no `@bentoml.api` method, because
BentoML's file inputs fetch URLs for clients, and one bad image fails its whole batch.
"""

import logging
import os

os.environ["BENTOML_DO_NOT_TRACK"] = "true"

import bentoml
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from newkind.serving.api import create_app
from newkind.serving.openapi import describe
from newkind.serving.settings import Settings
from newkind.serving.worker import Worker, worker_count

logger = logging.getLogger(__name__)
settings = Settings.read()
app = create_app()


@bentoml.service(
    name="newkind",
    workers=worker_count(settings),
    traffic={"timeout": settings.timeout + 5},  # ours comes first, with a Retry-After
    metrics={"enabled": False},  # its `endpoint` label grows with every unknown path
    logging={"access": {"enabled": False}},
)
@bentoml.asgi_app(app)
class Newkind:
    """Sorts images into known and newly discovered classes."""

    def __init__(self) -> None:
        # The worker takes no connection before this returns, so /readyz means warmed up.
        number = bentoml.server_context.worker_index or 1
        self.worker = app.state.worker = Worker(settings, index=number - 1)
        model = self.worker.model
        logger.info(
            "Worker %d runs model %s on %s at %s.",
            *(number, model.id, model.session.provider, model.precision),
        )

    @bentoml.on_shutdown
    def close(self) -> None:
        self.worker.close()


class DescribedRoutesOnly:
    """Hides the routes that BentoML adds for API methods, of which there are none."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self.paths = list(describe(settings)["paths"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in self.paths:
            reason = f"no such route; there are {', '.join(self.paths)}"
            await JSONResponse({"error": reason}, 404)(scope, receive, send)
        else:
            await self.app(scope, receive, send)


Newkind.add_asgi_middleware(DescribedRoutesOnly)  # type: ignore[attr-defined]
