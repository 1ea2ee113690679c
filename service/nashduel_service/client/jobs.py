"""Splits any number of prompts into requests that fit the service, and joins their answers."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from http import HTTPStatus
from itertools import chain, islice
from typing import Any, NamedTuple

import msgspec

from nashduel_service.client.encoding import encode
from nashduel_service.client.retries import BUSY, SLOW, Requester, ServiceError, UnavailableError
from nashduel_service.client.schema import Prompt, StatedLimits
from nashduel_service.client.transport import Gather, Steps
from nashduel_service.errors import Fault, InputError
from nashduel_service.schemas.catalogue import SCHEMAS

# Well below the default limits: such a chunk takes seconds, so replicas share a job and a retry
# loses little.
_BYTES = 8 * 2**20
_CELLS = 2**21
# A slow judge must finish a request's calls within the timeout, while it shares its time among the
# requests in flight. This is a group of 128 at four calls a response.
_JUDGE_CALLS = 512
# A proxy's limits may be lower than those that the service states.
_TOO_MUCH = {HTTPStatus.REQUEST_ENTITY_TOO_LARGE, *SLOW}
# With these options each request would learn from its own prompts alone, and unlike misfit tests
# the results cannot be added up. Each has what to do instead.
_WHOLE_INPUT = {
    "learn_prior": "learn the prior from a random sample of them, then pass "
    '**answer["summary"]["prior"] in its place',
    "drop_flagged": "call `labellers` on a sample of them, and leave out the votes of those "
    "that it flags, or use the command",
}

Answer = dict[str, Any]


class Chunk(NamedTuple):
    """The prompts of one request, each already encoded as JSON."""

    start: int
    """The caller's index of its first prompt."""
    texts: list[bytes]
    options: Mapping[str, Any]

    def body(self) -> bytes:
        return encode({**self.options, "prompts": list(map(msgspec.Raw, self.texts))})

    def halves(self) -> tuple["Chunk", "Chunk"]:
        half = len(self.texts) // 2
        first = self._replace(texts=self.texts[:half])
        return first, self._replace(start=self.start + half, texts=self.texts[half:])


def cut(
    prompts: Iterable[Prompt], options: Mapping[str, Any], limits: StatedLimits, batch_size: int
) -> Iterator[Chunk]:
    """At least one chunk. Prompts are read only as their chunks are needed."""
    chunk, size, cells, calls = Chunk(0, [], options), 0, 0, 0.0
    most_prompts = min(limits["prompts"], batch_size)
    most_bytes = min(limits["body_bytes"], _BYTES) - len(chunk.body())
    most_cells = min(limits["matrix_cells"], _CELLS)
    most_calls = min(limits["judge_calls"], _JUDGE_CALLS)
    for index, prompt in enumerate(prompts):
        text = encode(prompt, index)
        own_size, own_cells = len(text) + len(b","), _estimate_responses(prompt) ** 2
        own_calls = _estimate_calls(prompt, options.get("calls_per_response"))
        size, cells, calls = size + own_size, cells + own_cells, calls + own_calls
        full = len(chunk.texts) == most_prompts or size > most_bytes or cells > most_cells
        if (full or calls > most_calls) and chunk.texts:
            yield chunk
            chunk, size, cells, calls = Chunk(index, [], options), own_size, own_cells, own_calls
        chunk.texts.append(text)
    yield chunk


def _estimate_calls(prompt: Any, calls_per_response: Any) -> float:
    """What a budget lets a prompt cost each judge. Without one, the service does the counting."""
    try:
        return float(calls_per_response * len(prompt["texts"])) if calls_per_response else 0
    except (LookupError, TypeError, ValueError):
        return 0


def _estimate_responses(prompt: Any) -> int:
    """A quick lower bound. If the service counts more and refuses a chunk, it is halved."""
    try:
        for name in ("responses", "texts", "wins", "probabilities"):
            if (listed := prompt.get(name)) is not None:
                return len(listed)
        for name in ("rankings", "scores"):
            if (lines := prompt.get(name)) is not None:
                return len(lines[0])
    except (AttributeError, LookupError, TypeError):
        pass  # The service will say what is wrong with it.
    return 0


def run_job(
    requester: Requester, name: str, prompts: Iterable[Prompt], options: Mapping[str, Any]
) -> Steps[Answer]:
    """The answer that one request with all of `prompts` would get from the endpoint `name`."""
    if isinstance(prompts, Mapping | str | bytes):
        raise TypeError("prompts must be a list, or another iterable, of prompts")
    settings = requester.settings
    if settings.limits is None:
        settings.limits = (yield from requester.request("info"))["limits"]
    chunks = cut(prompts, options, settings.limits, settings.batch_size)
    if _whole_input_option(options):
        return (yield from _send(requester, name, _as_one(chunks, settings.limits)))
    first, *more = islice(chunks, 2)
    if not more:
        return (yield from _send(requester, name, first))
    answers = yield Gather(_send(requester, name, chunk) for chunk in chain([first], more, chunks))
    return _join(name, answers)


def _send(requester: Requester, name: str, chunk: Chunk) -> Steps[Answer]:
    whole = _whole_input_option(chunk.options)
    divisible = len(chunk.texts) > 1 and not whole
    # What took too long would do so again, so it is halved rather than retried.
    retried = BUSY if divisible else BUSY | SLOW
    try:
        answer = yield from requester.request(name, chunk.body(), retried)
    except InputError as error:
        fault = error.fault
        if fault.prompt is not None:
            raise InputError(replace(fault, prompt=chunk.start + fault.prompt)) from None
        too_large = str(fault)
    except ServiceError as error:
        if isinstance(error, UnavailableError) or error.status not in _TOO_MUCH:
            raise
        too_large = str(error)
    else:
        _renumber(answer["summary"], chunk.start)
        return answer

    # No one prompt is at fault. Either the options are, and this raises, or the amount of work.
    yield from requester.request(name, chunk._replace(texts=[]).body())
    if whole:
        raise _too_large_as_one(chunk, too_large)
    if not divisible:
        raise InputError(Fault(f"too large even when sent alone ({too_large})", prompt=chunk.start))
    first, second = chunk.halves()
    answer = yield from _send(requester, name, first)
    return _join(name, [answer, (yield from _send(requester, name, second))])


def _as_one(chunks: Iterator[Chunk], limits: StatedLimits) -> Chunk:
    """All the prompts in one chunk. Reading stops as soon as they cannot fit in a request."""
    whole = next(chunks)
    size = len(whole.body())
    for chunk in chunks:
        whole.texts.extend(chunk.texts)
        size += sum(len(text) + len(b",") for text in chunk.texts)
        for limit, amount in (limits["prompts"], len(whole.texts)), (limits["body_bytes"], size):
            if amount > limit:
                stated = f"{limits['prompts']:,} prompts and {limits['body_bytes']:,} bytes"
                raise _too_large_as_one(whole, f"the limits are {stated}")
    return whole


def _whole_input_option(options: Mapping[str, Any]) -> str | None:
    return next(filter(options.get, _WHOLE_INPUT), None)


def _too_large_as_one(chunk: Chunk, cause: str) -> InputError:
    option = _whole_input_option(chunk.options) or ""
    message = f"needs all the prompts in one request, and they do not fit ({cause})"
    return InputError(Fault(f"{message}; {_WHOLE_INPUT[option]}", option))


def _renumber(summary: dict[str, Any], start: int) -> None:
    """Some of a summary's lists name prompts by their index in the request."""
    for item in chain.from_iterable(value for value in summary.values() if isinstance(value, list)):
        if isinstance(item, dict) and isinstance(item.get("prompt"), int):
            item["prompt"] += start


def _join(name: str, answers: list[Answer]) -> Answer:
    model = SCHEMAS[name].summary
    first, *rest = (model.model_validate(answer["summary"], extra="ignore") for answer in answers)
    return {
        "results": [result for answer in answers for result in answer["results"]],
        "summary": sum(rest, first).model_dump(mode="json"),
    }
