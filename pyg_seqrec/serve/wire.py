"""From a request's bytes to an endpoint, and from its result or refusal back to bytes."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, get_type_hints

from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from pyg_seqrec.errors import InputError


class JsonRoute(APIRoute):
    """For an endpoint whose only parameter is `body`: parse and validate it in one pass.

    This takes less CPU than FastAPI's own handler, and refuses lone surrogates, which Python's
    `json` lets in and no answer could then encode.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        if (schema := get_type_hints(self.endpoint).get("body")) is None:
            return super().get_route_handler()

        async def handle(request: Request) -> Response:
            # A page of another origin cannot send this type without CORS, which is never granted.
            media_type = request.headers.get("content-type", "").partition(";")[0]
            if media_type.strip().lower() != "application/json":
                raise HTTPException(415, "send the header Content-Type: application/json")
            try:
                body = schema.model_validate_json(await request.body())
            except ValidationError as error:
                raise RequestValidationError(error.errors(include_input=False)) from None
            except ClientDisconnect:
                raise HTTPException(400, "the body was cut short") from None
            return Response(to_json(await self.endpoint(body)), media_type="application/json")

        return handle


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"])) or "body"
    return JSONResponse({"detail": f"{place:.100}: {problem['msg']}"}, 422)


async def _impossible(request: Request, error: InputError) -> Response:
    return JSONResponse({"detail": f"{error!s:.300}"}, 422)


async def _busy(request: Request, error: asyncio.QueueFull) -> Response:
    return JSONResponse({"detail": "the queue is full; try again"}, 503, {"Retry-After": "1"})


REFUSALS: dict[Any, Any] = {
    RequestValidationError: _invalid,
    InputError: _impossible,
    asyncio.QueueFull: _busy,
}
