"""The options that every operation takes, and how options are checked."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nashduel_service.errors import Fault, InputError, shorten


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, frozen=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors(include_input=False, include_url=False)[0]
        message = first["msg"]
        if first["type"] == "extra_forbidden":
            message = f"unknown option; the options are {', '.join(cls.model_fields)}"
        raise InputError(Fault(message, shorten(".".join(map(str, first["loc"])))))


class Options(Parameters):
    unranked: Literal["skip", "last"] = Field(
        "skip",
        description="A response that a ranking or a labeller's scores leave out is not compared "
        "(`skip`), or ties for last place (`last`).",
    )
    missing: Literal["fit", "tie"] = Field(
        "fit",
        description="The game fills an uncompared pair from the other votes (`fit`), "
        "or with ½ (`tie`).",
    )
    on_error: Literal["fail", "report"] = Field(
        "fail",
        description="A bad prompt fails the whole request (`fail`), "
        "or gets an `error` in place of its result (`report`).",
    )
