"""Build the FastAPI application that serves one study."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from fastapi import FastAPI
from starlette.middleware import Middleware

from retina_vessels import __version__
from retina_vessels.server.error_responses import ErrorResponse, install_exception_handlers
from retina_vessels.server.middleware import (
    AccessControlMiddleware,
    BodyLimitMiddleware,
    SecurityHeadersMiddleware,
)
from retina_vessels.server.routes import ROUTERS
from retina_vessels.server.services import APP_DESCRIPTION, APP_NAME, Services


def create_app(services: Services) -> FastAPI:
    """Return the ASGI application. Its lifespan starts and stops the background threads.

    Args:
        services: the study and the objects that work on it, such as `Services(Study("studies"))`.
    """

    @asynccontextmanager
    async def manage_lifespan(_: FastAPI) -> AsyncIterator[None]:
        await anyio.to_thread.run_sync(services.start)
        try:
            yield
        finally:
            await anyio.to_thread.run_sync(services.stop)

    app = FastAPI(
        title=APP_NAME,
        description=APP_DESCRIPTION,
        version=__version__,
        docs_url=None,
        redoc_url=None,
        lifespan=manage_lifespan,
        responses={"4XX": {"model": ErrorResponse}, "5XX": {"model": ErrorResponse}},
        middleware=[
            Middleware(SecurityHeadersMiddleware),
            Middleware(AccessControlMiddleware, services.authenticator),
            Middleware(BodyLimitMiddleware),
        ],
    )
    app.state.services = services
    for router in ROUTERS:
        app.include_router(router)
    install_exception_handlers(app)
    return app
