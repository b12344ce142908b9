"""The REST API."""

from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from redloop.api import errors, health
from redloop.api.guard import Guard
from redloop.api.routes import (
    access,
    activity,
    campaigns,
    comparisons,
    files,
    images,
    inputs,
    storage,
    targets,
    threat_models,
)
from redloop.api.uploads import MAX_JSON_BYTES
from redloop.store import Store

_DASHBOARD = Path(__file__).parents[1] / "dashboard"


def make_app(store: Store, readiness: Mapping[str, Callable[[], None]] = {}) -> FastAPI:
    """`readiness` names further checks for /readyz; each raises when its part is down."""
    app = FastAPI(
        title="redloop",
        version=version("redloop"),
        docs_url=None,  # both pages load from a CDN
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.store, app.state.readiness, app.state.metrics = store, readiness, health.Metrics(store)

    # Guard does the authentication. This dependency only declares it in openapi.json.
    v1 = APIRouter(dependencies=[Depends(HTTPBearer(auto_error=False))], responses=errors.DOCUMENTED)
    for routes in (campaigns, comparisons, threat_models, images, inputs, targets, activity, files, storage, access):
        v1.include_router(routes.router)
    app.include_router(v1, prefix="/api/v1", max_body_size=MAX_JSON_BYTES)
    app.include_router(health.router)
    app.add_route("/", lambda _: FileResponse(_DASHBOARD / "index.html"), name="dashboard", include_in_schema=False)
    app.mount("/dashboard", StaticFiles(directory=_DASHBOARD), name="dashboard")
    errors.install(app)
    app.add_middleware(Guard, store=store, metrics=app.state.metrics)
    return app
