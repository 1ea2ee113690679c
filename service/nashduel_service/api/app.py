"""The application: its routes, its schema and its threads."""

from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import metadata

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from nashduel_service.api.endpoints import endpoint
from nashduel_service.api.problems import answer_with_problems
from nashduel_service.api.schema import Published
from nashduel_service.api.status import add_status_routes
from nashduel_service.limits import Limits
from nashduel_service.operations.catalogue import OPERATIONS


def create_app(limits: Limits | None = None) -> FastAPI:
    limits = limits or Limits()
    package = metadata("nashduel")
    app: FastAPI = FastAPIOffline(
        title=package["Name"],
        version=package["Version"],
        summary=package["Summary"],
        redoc_url=None,
    )
    workers = ThreadPoolExecutor(limits.large_requests, thread_name_prefix="nashduel")
    published = Published()
    for name, operation in OPERATIONS.items():
        app.post(
            f"/v1/{name}",
            name=name,
            operation_id=name.replace("-", "_"),
            description=operation.description,
            tags=["preferences"],
            openapi_extra=published.describe(operation),
        )(endpoint(operation, limits, workers))
    add_status_routes(app, limits)
    answer_with_problems(app)
    # FastAPI keeps the schema that it returns here.
    app.openapi()["components"]["schemas"].update(published.components())
    return app
