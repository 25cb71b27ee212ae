"""The statuses with which the service refuses a request, and what the metrics call them."""

from starlette.responses import JSONResponse

from newkind.serving.metrics import Outcome

REASONS: dict[int, tuple[Outcome, str]] = {
    400: ("bad_request", "The query or the body is malformed."),
    401: ("unauthorized", "The token is missing or wrong."),
    403: ("unauthorized", "The request came from another site's page or under a foreign name."),
    408: ("timeout", "The body did not arrive in time."),
    413: ("too_large", "Too many bytes, pixels or images; /model gives the limits."),
    422: ("bad_request", "No image is usable, or the boxes do not go with the images."),
    429: ("overloaded", "The queue is full. Retry-After says when to try again."),
    503: ("timeout", "No answer in time, or the device or the memory failed."),
}
RETRY_SECONDS = 1


class RequestError(Exception):
    def __init__(self, status: int, reason: str, outcome: Outcome | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.outcome = outcome or REASONS[status][0]

    def response(self) -> JSONResponse:
        headers = {}
        if self.status in (429, 503):
            headers["Retry-After"] = str(RETRY_SECONDS)
        if self.status == 401:
            headers["WWW-Authenticate"] = "Bearer"
        return JSONResponse({"error": str(self)}, self.status, headers)
