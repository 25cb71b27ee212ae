"""The review app as a FastAPI application. Run as a module, it prints the OpenAPI description."""

import errno
import json
from importlib.metadata import version
from importlib.resources import files

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from newkind.core.api_docs import add_api_docs
from newkind.core.errors import UserError
from newkind.review.app import replies
from newkind.review.app.guard import Guard
from newkind.review.app.routes import asking, deciding, looking, publishing
from newkind.review.app.session import ReviewSession
from newkind.runs.folder import CannotWrite
from newkind.runs.run import Conflict

_DESCRIPTION = """\
The page uses these routes, so a script can do all that a person can.
Send the token as `Authorization: Bearer TOKEN`. It is the end of the link that
`newkind review` prints.

Each change is one step, and status 200 means that it is on disk. A refusal has an `error`:
400 for a mistake, 401 and 403 for access, 409 if the request is out of date, 413 if it is over
128 MiB, and 507 if the run's folder cannot be written.
"""


def application(session: ReviewSession, token: str) -> FastAPI:
    app = _with_routes()
    app.state.session = session
    app.add_middleware(Guard, token=token)
    for failure in (UserError, RequestValidationError, HTTPException, OSError):
        app.add_exception_handler(failure, _explain)
    _add_file(app, "/", "index.html", "text/html")
    _add_file(app, "/bundle.js", "bundle.js", "text/javascript")
    _add_file(app, "/bundle.css", "bundle.css", "text/css")
    add_api_docs(app)
    return app


def _with_routes() -> FastAPI:
    app = FastAPI(
        title="newkind review",
        version=version("newkind"),
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
    )
    for routes in (looking, asking, deciding, publishing):
        app.include_router(routes.router)

    @app.get("/readyz", tags=["Look"])
    async def ready() -> replies.Ready:
        """Answers once the run is loaded. It needs no token."""
        return replies.Ready(ready=True)

    return app


def _add_file(app: FastAPI, path: str, name: str, media_type: str) -> None:
    file = files("newkind.review.app") / name

    @app.get(path, include_in_schema=False)
    def send() -> Response:
        return Response(file.read_bytes(), media_type=media_type)


def _explain(_: Request, error: Exception) -> Response:
    status, message = _status_and_message(error)
    return JSONResponse({"error": message}, status)


def _status_and_message(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            problem = error.errors()[0]
            if problem["type"] == "json_invalid":
                return 400, f"The body is not JSON: {problem['ctx']['error']}."
            field = ".".join(map(str, problem["loc"][1:])) or "The body"
            return 400, f"{field}: {problem['msg'].removeprefix('Value error, ')}."
        case Conflict():
            return 409, str(error)
        case CannotWrite():
            return 507, str(error)
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return 507, "The disk is full. Make room on it, then try again."
        case OSError():
            return 500, f"The run's folder cannot be read or written: {error}."
    return 400, str(error)


if __name__ == "__main__":
    print(json.dumps(_with_routes().openapi()))
