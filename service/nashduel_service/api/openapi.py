"""The OpenAPI description of the operations."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field, create_model
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from nashduel_service.api.formats import ARROW, JSON
from nashduel_service.api.problems import MEDIA_TYPE
from nashduel_service.operations.common.operation import Operation, WholeOperation
from nashduel_service.schemas.attributes import add_descriptions
from nashduel_service.schemas.prompts import EXAMPLES, Prompt
from nashduel_service.schemas.results import Failure, Schema
from nashduel_service.schemas.service import Problem, StatedLimits

SECURED: dict[str, Any] = {"security": [{"key": []}, {}]}
"""A key is needed if the service was given any."""

_REFERENCE = "#/components/schemas/{model}"
_POOLED_PROMPTS = "As for `/v1/analyze`. A name is the same item in every prompt."
_PROMPTS = "Each has its responses, and one form of preferences among them."
_RESULTS = "One for each prompt, in the order of the request."
_SUMMARY = "Totals over the prompts."
# Listed as parameters, the options would fill the top of each endpoint on the docs page.
_IN_QUERY = "The options of the JSON body go in the query string, as in `?on_error=report`."
_RETRY_AFTER = {"Retry-After": {"description": "In seconds", "schema": {"type": "integer"}}}
_REFUSALS = {
    401: "The key is missing or wrong",
    408: "The body did not arrive in time",
    413: "The body is too large",
    415: "The body has a Content-Encoding, or a type that this endpoint does not take",
    422: "Bad input, or more work than the limits allow",
    429: "The service is busy, and did not start the request",
    503: "The service is starting or stopping, or its judge is down",
    504: "The request did not finish in time",
}


class OpenApiBuilder:
    """Describes the operations, whose routes FastAPI does not see."""

    def __init__(self) -> None:
        self._models: list[tuple[type[BaseModel], JsonSchemaMode]] = [(Problem, "serialization")]
        self._paths: dict[str, Any] = {}

    def add_operation(self, name: str, operation: Operation[Any]) -> None:
        schema = operation.schema
        stem = schema.result.__name__.removesuffix("Result")
        result: Any = schema.result
        prompts = list[Prompt], Field(description=_PROMPTS)
        request = create_model(f"{stem}Request", __base__=schema.options, prompts=prompts)
        answer = create_model(
            f"{stem}Answer",
            __base__=Schema,
            results=(list[result | Failure], Field(description=_RESULTS)),
            summary=(schema.summary, Field(description=_SUMMARY)),
        )
        examples = operation.examples or {
            form: {"prompts": some} for form, some in EXAMPLES.items()
        }
        route = self._add(name, schema.description, request, answer, examples)
        route["requestBody"]["content"][ARROW] = _stream(_IN_QUERY)
        route["responses"]["200"]["content"][ARROW] = _stream("The summary is in its metadata.")
        route["responses"] |= refusals(503)

    def add_whole_operation(self, name: str, operation: WholeOperation[Any]) -> None:
        request = operation.options
        if operation.combine:
            title = request.__name__.replace("Options", "Request")
            prompts = list[Prompt], Field(description=_POOLED_PROMPTS)
            request = create_model(title, __base__=request, prompts=prompts)
        self._add(name, operation.description, request, operation.result, operation.examples)

    def complete(self, document: dict[str, Any]) -> None:
        """Add it all to the OpenAPI document of FastAPI's own routes."""
        document["paths"] = self._paths | document["paths"]
        schemas = models_json_schema(self._models, ref_template=_REFERENCE)[1]["$defs"]
        document["components"]["schemas"].update(schemas)
        # It is a dataclass, so `Schema` has not described it.
        add_descriptions(document["components"]["schemas"][StatedLimits.__name__], StatedLimits)
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}

    def _add(
        self,
        name: str,
        description: str,
        request: type[BaseModel],
        answer: type[BaseModel],
        examples: Mapping[str, Any],
    ) -> dict[str, Any]:
        self._models += [(request, "validation"), (answer, "serialization")]
        shown = {title: {"value": body} for title, body in examples.items()}
        route = {
            "tags": ["preferences"],
            "summary": name.replace("-", " ").capitalize(),
            "description": description,
            "operationId": name.replace("-", "_"),
            "requestBody": {"required": True, "content": _content(request, examples=shown)},
            "responses": {
                "200": {"description": "The answer", "content": _content(answer)},
                **refusals(401, 408, 413, 415, 422, 429, 504),
            },
            **SECURED,
        }
        self._paths[f"/v1/{name}"] = {"post": route}
        return route


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {
        str(status): {"description": _REFUSALS[status], "content": _content(Problem)}
        | ({"headers": _RETRY_AFTER} if status in (429, 503) else {})
        for status in statuses
    }


def _stream(remark: str) -> dict[str, Any]:
    description = f"An Arrow IPC stream, one row a prompt. {remark}"
    return {"schema": {"type": "string", "format": "binary", "description": description}}


def _content(model: type[BaseModel], **extra: Any) -> dict[str, Any]:
    media_type = MEDIA_TYPE if model is Problem else JSON
    return {media_type: {"schema": {"$ref": _REFERENCE.format(model=model.__name__)}, **extra}}
