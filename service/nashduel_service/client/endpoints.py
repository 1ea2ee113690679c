"""An endpoint as a method, which blocks on one client and is awaited on the other.

A request's `TypedDict` gives the method its keywords, for type checkers. The service checks them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from nashduel_service.client.drivers import Awaiting, Blocking
from nashduel_service.client.jobs import run_job
from nashduel_service.client.pieces import encode
from nashduel_service.client.retries import Call
from nashduel_service.client.schema import Prompt
from nashduel_service.client.steps import Steps

P = ParamSpec("P")
AnswerT = TypeVar("AnswerT")


class Endpoint(ABC, Generic[P, AnswerT]):
    def __init__(self, request: object, answer: type[AnswerT]) -> None:
        self.request, self.answer = request, answer

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name.replace("_", "-")

    @overload
    def __get__(self, client: None, owner: type) -> Self: ...
    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[P, AnswerT]: ...
    @overload
    def __get__(
        self, client: Awaiting, owner: type
    ) -> Callable[P, Coroutine[Any, Any, AnswerT]]: ...
    def __get__(self, client: Blocking | Awaiting | None, owner: type) -> Any:
        if client is None:
            return self
        return partial(self._await if isinstance(client, Awaiting) else self._call, client)

    def _call(self, client: Blocking | Awaiting, /, *arguments: Any, **options: Any) -> Any:
        return client._run(self._steps(Call(client), *arguments, **options))

    async def _await(self, client: Blocking | Awaiting, /, *arguments: Any, **options: Any) -> Any:
        return await self._call(client, *arguments, **options)

    @abstractmethod
    def _steps(self, call: Call, /, *arguments: Any, **options: Any) -> Steps[Any]: ...


class Get(Endpoint[[], AnswerT]):
    def __init__(self, answer: type[AnswerT]) -> None:
        super().__init__(None, answer)

    def _steps(self, call: Call, /) -> Steps[Any]:
        return call.request(self.name)


class Post(Endpoint[P, AnswerT]):
    """One request, which is never split."""

    def __init__(self, request: Callable[P, object], answer: type[AnswerT]) -> None:
        super().__init__(request, answer)

    def _steps(self, call: Call, /, **fields: Any) -> Steps[Any]:
        return call.request(self.name, encode(fields))


class PostPrompts(Endpoint[Concatenate[Iterable[Prompt], P], AnswerT]):
    """A result for each prompt, so a job can be split."""

    def __init__(self, request: Callable[P, object], answer: type[AnswerT]) -> None:
        super().__init__(request, answer)

    def _steps(self, call: Call, /, prompts: Iterable[Prompt], **options: Any) -> Steps[Any]:
        return run_job(call, self.name, prompts, options)
