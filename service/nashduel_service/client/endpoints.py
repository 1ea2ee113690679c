"""An endpoint as a method, which blocks on `Client` and is a coroutine on `AsyncClient`.

Type checkers take its keywords from the request's `TypedDict`, and `help()` from the options that
the service itself checks.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable
from functools import cache
from inspect import Parameter, Signature
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from nashduel_service.client.encoding import encode
from nashduel_service.client.jobs import run_job
from nashduel_service.client.retries import Requester
from nashduel_service.client.schema import Prompt
from nashduel_service.client.transport import AsyncTransport, Steps, SyncTransport
from nashduel_service.schemas.catalogue import SCHEMAS
from nashduel_service.schemas.docstrings import (
    describe_option,
    describe_result,
    own_options_first,
    section,
)
from nashduel_service.schemas.options import Parameters
from nashduel_service.schemas.results import Schema

P = ParamSpec("P")
AnswerT = TypeVar("AnswerT")

_PROMPTS = (
    "Dictionaries, one a prompt, each with its preferences among n responses in one form, such as "
    '`rankings` ([["a", "b", "c"], ...]), `comparisons` ([{"a": "x", "b": "y", "winner": "a"}, '
    "...]), `wins` or `probabilities` (n × n, row over column), `scores` (labellers × n), or "
    "`texts` for the service's judge. Arrays and tensors can stand for lists. "
    f"The keys are {', '.join(Prompt.__annotations__)}."
)
_RAISES = {
    "InputError": "For a bad prompt or option.",
    "ServiceError": "For any other refusal. It is an `UnavailableError` if the retries ran out.",
}


class Endpoint(ABC, Generic[P, AnswerT]):
    def __init__(self, request: object, answer: type[AnswerT]) -> None:
        self.request, self.answer = request, answer
        self._method = cache(self._build_method)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name.replace("_", "-")

    @overload
    def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...
    @overload
    def __get__(self, client: SyncTransport, owner: type) -> Callable[P, AnswerT]: ...
    @overload
    def __get__(
        self, client: AsyncTransport, owner: type
    ) -> Callable[P, Coroutine[Any, Any, AnswerT]]: ...
    def __get__(self, client: object, owner: type) -> Any:
        return self._method(owner).__get__(client, owner)

    def _build_method(self, owner: type) -> Any:
        def blocking(client: Any, /, *arguments: Any, **options: Any) -> Any:
            return client._run(self._steps(Requester(client), *arguments, **options))

        async def awaited(client: Any, /, *arguments: Any, **options: Any) -> Any:
            return await blocking(client, *arguments, **options)

        method: Any = awaited if issubclass(owner, AsyncTransport) else blocking
        method.__name__ = self.name.replace("-", "_")
        method.__qualname__ = f"{owner.__name__}.{method.__name__}"
        method.__module__ = owner.__module__
        parameters, doc = self._help()
        method.__doc__ = doc + section("Raises", _RAISES)
        own = Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)
        method.__signature__ = Signature([own, *parameters], return_annotation=self.answer)
        return method

    @abstractmethod
    def _help(self) -> tuple[list[Parameter], str]:
        """The method's parameters and its docstring."""

    @abstractmethod
    def _steps(self, requester: Requester, /, *arguments: Any, **options: Any) -> Steps[Any]: ...


class Get(Endpoint[[], AnswerT]):
    def __init__(self, answer: type[AnswerT], result: type[Schema], description: str) -> None:
        super().__init__(None, answer)
        self._result, self._description = result, description

    def _help(self) -> tuple[list[Parameter], str]:
        return [], self._description + _returns(self._result)

    def _steps(self, requester: Requester, /) -> Steps[Any]:
        return requester.request(self.name)


class Post(Endpoint[P, AnswerT]):
    """One request with one result, which is never split."""

    def __init__(
        self,
        request: Callable[P, object],
        answer: type[AnswerT],
        options: type[Parameters],
        result: type[Schema],
        description: str,
    ) -> None:
        super().__init__(request, answer)
        self._options, self._result, self._description = options, result, description

    def _help(self) -> tuple[list[Parameter], str]:
        parameters, described = _keywords(self._options)
        if "prompts" in self.request.__annotations__:
            parameters.insert(0, Parameter("prompts", Parameter.KEYWORD_ONLY))
            described = {"prompts": _PROMPTS} | described
        return parameters, self._description + section("Args", described) + _returns(self._result)

    def _steps(self, requester: Requester, /, **fields: Any) -> Steps[Any]:
        return requester.request(self.name, encode(fields))


class PostPrompts(Endpoint[Concatenate[Iterable[Prompt], P], AnswerT]):
    """A result for each prompt, so a job can be split."""

    def __init__(self, request: Callable[P, object], answer: type[AnswerT]) -> None:
        super().__init__(request, answer)

    def _help(self) -> tuple[list[Parameter], str]:
        schema = SCHEMAS[self.name]
        prompts = Parameter("prompts", Parameter.POSITIONAL_OR_KEYWORD, annotation=Iterable[Prompt])
        parameters, described = _keywords(schema.options)
        body = {"results": "One dictionary a prompt, in order.", "summary": "Totals over prompts."}
        return [prompts, *parameters], (
            schema.description
            + section("Args", {"prompts": f"Any iterable, of any size. {_PROMPTS}"} | described)
            + section("Returns a dictionary", body)
            + section("Each result has", describe_result(schema.result))
            + section("The summary has", _in_body(schema.summary))
        )

    def _steps(
        self, requester: Requester, /, prompts: Iterable[Prompt], **options: Any
    ) -> Steps[Any]:
        return run_job(requester, self.name, prompts, options)


def _keywords(options: type[Parameters]) -> tuple[list[Parameter], dict[str, str]]:
    parameters, fields = [], own_options_first(options)
    for name, field in fields.items():
        required = field.is_required()
        default = Parameter.empty if required else field.get_default(call_default_factory=True)
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default))
    return parameters, {name: describe_option(field) for name, field in fields.items()}


def _returns(result: type[Schema]) -> str:
    return section("Returns a dictionary", _in_body(result))


def _in_body(model: type[Schema]) -> dict[str, str]:
    """A REST answer has no `input`, which says how a file was read."""
    return {name: text for name, text in describe_result(model).items() if name != "input"}
