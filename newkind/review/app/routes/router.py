"""What all routes have in common."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.params import Body
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders

from newkind.review.app.replies import ErrorReply

Count = Annotated[int, Query(ge=0, description="The most to return.")]

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class AnyContentType(APIRoute):
    """Reads a body as what the route takes, since `curl -d` calls every body a form."""

    def get_route_handler(self) -> Handler:
        handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()
        body = self.body_field and self.body_field.field_info

        async def handle_as_declared(request: Request) -> Response:
            if isinstance(body, Body):
                MutableHeaders(scope=request.scope)["content-type"] = body.media_type
            return await handle(Request(request.scope, request.receive))

        return handle_as_declared


def new_router(title: str) -> APIRouter:
    return APIRouter(
        prefix="/api",
        tags=[title],
        route_class=AnyContentType,
        responses={"4XX": {"model": ErrorReply, "description": "Refused. Nothing was changed."}},
    )
