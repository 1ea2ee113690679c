"""What the service says about itself, and how it reports an error."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from nashduel_service.limits import MAX_RESPONSES
from nashduel_service.schemas.results import Schema
from nashduel_service.schemas.settings import Limits

JudgeKind = Literal["chat", "reward", "model"]


class Health(Schema):
    status: Literal["ok"] = "ok"
    """Anything else is an error status."""


@dataclass(frozen=True)
class StatedLimits(Limits):
    """What a request may ask for, and what the service holds at once."""

    responses: int = MAX_RESPONSES
    """In one prompt."""


class PanelMemberInfo(Schema):
    name: str
    """Its name in results."""
    kind: JudgeKind
    """A chat server, a reward model's server, or a model from `nashduel train`."""
    weight: float
    """Relative to the other judges'."""
    concurrency: int
    """The requests that it gets at once."""


class JudgeInfo(Schema):
    kind: Literal[JudgeKind, "panel"]
    """That of the one judge, or `panel` for a file of judges."""
    name: str
    """The server's name for its model, the trained model's folder, or the panel's judges."""
    texts: bool
    """Whether it takes `texts`."""
    dimensions: int | None
    """The length of the `embeddings` that it takes, if it takes any."""
    judges: list[PanelMemberInfo] | None = Field(None, exclude_if=lambda judges: judges is None)
    """Only for a panel."""


class Info(Schema):
    version: str
    """Of nashduel."""
    device: str
    """JAX's platform, such as `cpu` or `gpu`."""
    precision: Literal["float64", "float32"]
    """What the device computes in."""
    compilations: int
    """The programs compiled, or loaded from the disk cache, since the service started."""
    limits: StatedLimits
    """What a request may ask for."""
    judge: JudgeInfo | None
    """What compares `texts`, or null if nothing does."""


class Problem(Schema):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    """Always `about:blank`: the status says what kind of problem it is."""
    title: str
    """The status's name."""
    status: int
    """The HTTP status."""
    detail: str
    """The place, the cause and the remedy."""
    prompt: int | None
    """The prompt's index in the request."""
    id: str | None
    """That prompt's id."""
    field: str | None
    """The field or option that is at fault."""
