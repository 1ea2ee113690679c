"""Health, metrics and discovery."""

from dataclasses import asdict, dataclass
from http import HTTPStatus
from typing import Literal, Self

from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from nashduel_service.api.metrics import Metrics
from nashduel_service.api.openapi import SECURED, refusals
from nashduel_service.api.problems import RETRY_AFTER
from nashduel_service.api.readiness import Readiness
from nashduel_service.engine.compilation import compilations
from nashduel_service.engine.device import default_device
from nashduel_service.judges.judge import Judge, Kind
from nashduel_service.limits import MAX_RESPONSES, Limits
from nashduel_service.operations.results import Schema


class Health(Schema):
    status: Literal["ok"] = "ok"


@dataclass(frozen=True)
class StatedLimits(Limits):
    """What a request may ask for, and what the service holds at once."""

    responses: int = MAX_RESPONSES
    """In one prompt."""


class JudgeInfo(Schema):
    kind: Kind
    name: str
    """The chat server's name for its model, or that of the trained model's folder."""
    texts: bool
    """Whether it takes `texts`."""
    dimensions: int | None
    """The length of the `embeddings` that it takes, if it takes any."""

    @classmethod
    def of(cls, judge: Judge) -> Self:
        return cls(
            kind=judge.kind, name=judge.name, texts=judge.reads_texts, dimensions=judge.dimensions
        )


class Info(Schema):
    version: str
    device: str
    precision: Literal["float64", "float32"]
    compilations: int
    """The programs compiled, or loaded from the disk cache, since the service started."""
    limits: StatedLimits
    judge: JudgeInfo | None


def add_status_routes(
    app: FastAPI, limits: Limits, readiness: Readiness, metrics: Metrics, judge: Judge | None
) -> None:
    device = default_device()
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
            compilations=compilations(),
            limits=StatedLimits(**asdict(limits)),
            judge=JudgeInfo.of(judge) if judge else None,
        )
