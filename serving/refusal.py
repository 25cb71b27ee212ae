"""The ways in which the service says no."""

from starlette.responses import JSONResponse

from newkind.serving.metrics import Outcome

OUTCOMES: dict[int, Outcome] = {
    400: "bad_request",
    401: "unauthorized",
    408: "timeout",
    413: "too_large",
    422: "bad_request",
    429: "overloaded",
    499: "abandoned",
    503: "timeout",
}
RETRY_SECONDS = 1


class Refusal(Exception):
    def __init__(self, status: int, reason: str, outcome: Outcome | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.outcome = outcome or OUTCOMES[status]

    def response(self) -> JSONResponse:
        headers = {}
        if self.status in (429, 503):
            headers["Retry-After"] = str(RETRY_SECONDS)
        if self.status == 401:
            headers["WWW-Authenticate"] = "Bearer"
        return JSONResponse({"error": str(self)}, self.status, headers)
