"""Health, metrics and discovery."""

from dataclasses import asdict
from http import HTTPStatus

from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from nashduel_service.api.metrics import Metrics
from nashduel_service.api.openapi import SECURED, refusals
from nashduel_service.api.problems import RETRY_AFTER
from nashduel_service.api.readiness import Readiness
from nashduel_service.engine.engine import Engine
from nashduel_service.judges.panel import Panel
from nashduel_service.schemas.service import Health, Info, JudgeInfo, PanelMemberInfo, StatedLimits
from nashduel_service.schemas.settings import Limits


def add_status_routes(
    app: FastAPI,
    engine: Engine,
    limits: Limits,
    readiness: Readiness,
    metrics: Metrics,
    judge: Panel | None,
) -> None:
    device = engine.device
    metrics.ready.set_function(lambda: readiness.ready)

    @app.get("/health/live", operation_id="live", tags=["service"])
    async def live() -> Health:
        """The process answers."""
        return Health()

    @app.get("/health/ready", operation_id="ready", tags=["service"], responses=refusals(503))
    async def ready() -> Health:
        """The common kernels are compiled, and the service is not stopping."""
        if not readiness.ready:
            message = "the service is starting or stopping"
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message, RETRY_AFTER)
        return Health()

    @app.get("/metrics", operation_id="metrics", tags=["service"], response_class=PlainTextResponse)
    async def exposition() -> Response:
        """The metrics, in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get(
        "/v1/info",
        operation_id="info",
        tags=["service"],
        responses=refusals(401),
        openapi_extra=SECURED,
    )
    async def info() -> Info:
        """The version, the device, the limits on a request and the judge."""
        return Info(
            version=app.version,
            device=device.platform,
            precision="float64" if device.float64 else "float32",
            compilations=engine.programs.compilations,
            limits=StatedLimits(**asdict(limits)),
            judge=_describe(judge) if judge else None,
        )


def _describe(panel: Panel) -> JudgeInfo:
    members = [
        PanelMemberInfo(name=name, kind=judge.kind, weight=weight, concurrency=judge.concurrency)
        for judge, name, weight, _ in panel.members
    ]
    return JudgeInfo(
        kind=panel.kind,
        name=panel.name,
        texts=panel.reads_texts,
        dimensions=panel.dimensions,
        judges=members if panel.listed else None,
    )
