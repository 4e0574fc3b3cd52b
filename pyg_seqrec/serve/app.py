"""The endpoints."""

from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, cast

from fastapi import FastAPI, Query, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from pyg_seqrec.recommender import Recommender
from pyg_seqrec.serve import schemas
from pyg_seqrec.serve.batcher import Batcher
from pyg_seqrec.serve.ranking import RankingWork, warm_up
from pyg_seqrec.serve.search import ItemSearch
from pyg_seqrec.serve.wire import REFUSALS, JsonRoute

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")

_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/graph.js": ("graph.js", "text/javascript"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_REFUSAL_DOCS: dict[int | str, dict[str, Any]] = {
    422: {"model": schemas.Refusal, "description": "Bad input, or input past a limit."},
    503: {"model": schemas.Refusal, "description": "The queue is full."},
}


def create_app(
    recommender: Recommender,
    *,
    allowed_hosts: Sequence[str] = LOOPBACK_HOSTS,
    max_queue: int = schemas.MAX_QUEUE,
) -> FastAPI:
    """An ASGI application around a fitted model, which is warmed up first.

    Args:
        allowed_hosts: the names that a `Host` header may hold, or `["*"]` for any. The default
            shuts out a web page whose own name has been pointed at this machine.
        max_queue: how many requests may wait for the model before the next gets 503.
    """
    can_explain = warm_up(recommender)
    batcher, search = Batcher(max_queue), ItemSearch(recommender)
    app = FastAPI(
        title="pyg-seqrec",
        version=version("pyg-seqrec"),
        docs_url=None,  # both of these pages load scripts from outside
        redoc_url=None,
        # Otherwise every request looks for an OpenTelemetry provider.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers=REFUSALS,
    )
    # FastAPI's own `max_body_size` would run this three times a request.
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=schemas.MAX_BODY_BYTES)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=allowed_hosts, www_redirect=False)
    app.router.route_class = JsonRoute

    @app.post("/recommend", responses=_REFUSAL_DOCS)
    async def recommend(body: schemas.RecommendBody) -> schemas.RecommendAnswer:
        """The best next items for one history."""
        work = RankingWork(recommender, body.k, body.allow, body.block, body.exclude_seen)
        return await batcher.submit(work, body.items)

    @app.post("/explain", responses=_REFUSAL_DOCS)
    async def explain(body: schemas.ExplainBody) -> schemas.ExplainAnswer:
        """How much each event of a history counts towards an item."""
        answer = await batcher.call(lambda: recommender.explain(body.items, body.target).to_dict())
        return cast(schemas.ExplainAnswer, answer)

    @app.get("/items", responses=_REFUSAL_DOCS)
    async def items(
        q: Annotated[str, Query(max_length=schemas.MAX_QUERY)] = "",
        limit: Annotated[int, Query(ge=1, le=schemas.MAX_K)] = 20,
    ) -> schemas.SearchAnswer:
        """The items whose id or title holds every word of `q`, most popular first."""
        return {"items": await batcher.call(partial(search.find, q, limit))}

    @app.get("/health")
    async def health() -> schemas.HealthAnswer:
        """Answers without waiting for the model."""
        return {
            "status": "ok",
            "model": recommender.name,
            "num_items": recommender.model.num_items,
            "can_explain": can_explain,
        }

    for path, (name, media_type) in _PAGE_FILES.items():
        app.add_route(path, partial(_page_file, name, media_type), ["GET"], name, False)
    return app


async def _page_file(name: str, media_type: str, request: Request) -> FileResponse:
    return FileResponse(Path(__file__).parent / "page" / name, 200, _PAGE_HEADERS, media_type)
