"""The BentoML service: `bentoml serve newkind.serving.service:Newkind`, or `newkind serve`.

NEWKIND_* variables configure it; see `settings`.
"""

import logging
import os
from pathlib import Path
from urllib.parse import urlsplit

os.environ["BENTOML_DO_NOT_TRACK"] = "true"

import bentoml

from newkind.core import access
from newkind.core.answers import DEFAULT_ALTERNATIVES
from newkind.core.errors import UserError
from newkind.serving import bentoml_adapter, process
from newkind.serving.api import create_app
from newkind.serving.messages import Boxes, Predictions
from newkind.serving.settings import Settings
from newkind.serving.watcher import last_good_model
from newkind.serving.worker import Worker, worker_count

logger = logging.getLogger(__name__)
settings = Settings.read()
app = create_app(settings)
bentoml_adapter.close_idle_connections(settings.timeout)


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
        bentoml_adapter.secure_the_supervisor()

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
        app.state.worker = self.worker
        app.state.predict = self.predict
        model = self.worker.model
        logger.info(
            "Worker %d runs model %s on %s at %s.",
            number,
            model.id,
            model.session.provider,
            model.precision,
        )
        url = bentoml_adapter.server_url()
        if number == 1 and url:
            logger.info("Serving on %s", url)
            if settings.local_only and not access.is_loopback(urlsplit(url).hostname or ""):
                logger.warning("Other machines are refused until you set NEWKIND_TOKEN.")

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


bentoml_adapter.route_requests_to(app, Newkind)
