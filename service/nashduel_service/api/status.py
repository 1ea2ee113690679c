"""Health and discovery."""

from dataclasses import asdict, dataclass
from typing import Literal

from fastapi import FastAPI

from nashduel_service.engine.compilation import compilations
from nashduel_service.engine.device import default_device
from nashduel_service.limits import MAX_RESPONSES, Limits
from nashduel_service.operations.results import Schema


class Health(Schema):
    status: Literal["ok"] = "ok"


@dataclass(frozen=True)
class StatedLimits(Limits):
    """What a request may ask for, and what the service holds at once."""

    responses: int = MAX_RESPONSES
    """In one prompt."""


class Info(Schema):
    version: str
    device: str
    precision: Literal["float64", "float32"]
    compilations: int
    """The programs compiled, or loaded from the disk cache, since the service started."""
    limits: StatedLimits


def add_status_routes(app: FastAPI, limits: Limits) -> None:
    device = default_device()

    @app.get("/health/live", operation_id="live", tags=["service"])
    async def live() -> Health:
        """The process answers."""
        return Health()

    @app.get("/health/ready", operation_id="ready", tags=["service"])
    async def ready() -> Health:
        """The service takes requests."""
        return Health()

    @app.get("/v1/info", operation_id="info", tags=["service"])
    async def info() -> Info:
        """The version, the device and the limits on a request."""
        return Info(
            version=app.version,
            device=device.platform,
            precision="float64" if device.float64 else "float32",
            compilations=compilations(),
            limits=StatedLimits(**asdict(limits)),
        )
