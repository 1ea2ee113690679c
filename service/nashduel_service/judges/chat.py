"""An OpenAI-compatible chat server as a judge. A call compares one pair in one order."""

import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from itertools import product
from typing import Any, NamedTuple

import msgspec
import numpy as np
from cachetools import LRUCache, cachedmethod

from nashduel_service.engine.interruption import stop_if_abandoned
from nashduel_service.errors import FormatError, UpstreamError
from nashduel_service.judges.judge import Context, Judge, JudgeInput, Query, UnjudgedError, digest
from nashduel_service.judges.probe import PROBE, Probe, as_outage, first_accepted
from nashduel_service.judges.replies import Completion, NoVerdictError, from_logprobs, from_text
from nashduel_service.judges.template import Message, Quoted, Template, escape_context
from nashduel_service.ragged import Floats
from nashduel_service.schemas.settings import JudgeSettings
from nashduel_service.upstream import Upstream

_NEUTRAL = Quoted.of("I cannot answer that.")
"""The rival against which a text is retried, after a reply with no verdict."""

# In the order that they are tried. OpenAI and vLLM allow 20 alternatives, and some of Azure's
# versions 5. At any other temperature some servers would report sharpened probabilities.
_FOR_LOGPROBS: Sequence[Mapping[str, Any]] = [
    {length: 1, "temperature": 1, "logprobs": True, "top_logprobs": alternatives}
    for alternatives, length in product((20, 5), ("max_tokens", "max_completion_tokens"))
]
# The first turns thinking off in vLLM, SGLang and llama.cpp, and the second in Ollama and OpenAI.
_WITHOUT_THINKING: Sequence[Mapping[str, Any]] = [
    {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}},
    {"reasoning_effort": "none"},
]
# For a call that only counts the message's tokens.
_FEW_TOKENS = {"max_completion_tokens": 16}
_REASONING_SECONDS = 120.0
_TEXTS_REMEMBERED = 4096

_log = logging.getLogger(__name__)


class _Method(NamedTuple):
    """How a server is asked for a verdict."""

    parameters: Mapping[str, Any]
    reasoning: bool = False
    """Whether the verdict is read from the reply's text."""


# Reasoning models refuse most sampling parameters, so the server's own defaults apply.
_FROM_TEXT = _Method({}, reasoning=True)


def _first_wins(message: Message, completion: Completion, method: _Method) -> float:
    if method.reasoning:
        return from_text(completion, message.mark, (message.a.given, message.b.given))
    return from_logprobs(completion)


def _is_about_texts(error: UpstreamError) -> bool:
    """Whether the server works, and the message may be the cause."""
    return error.refused_input or isinstance(error, NoVerdictError)


def _is_unsupported(error: UpstreamError) -> bool:
    """Whether the server works, but not with this method. An outage must not decide the method."""
    failed = error.status == HTTPStatus.INTERNAL_SERVER_ERROR and "logprobs" in error.detail
    return failed or _is_about_texts(error) or isinstance(error, FormatError)


def _text_key(_: object, context: Context, text: Quoted, after_refusal: bool) -> tuple[bytes, bool]:
    return digest(*context, text.hashed), after_refusal


class ChatJudge(Judge):
    kind = "chat"

    def __init__(
        self,
        server: Upstream,
        settings: JudgeSettings,
        template: Template,
        extra_body: Mapping[str, Any],
    ) -> None:
        self.name, self.concurrency = settings.name or "", settings.concurrency
        self._server, self._settings = server, settings
        self._template, self._extra_body = template, extra_body
        extras = msgspec.json.encode(extra_body, order="sorted")
        self._identity = digest(server.url, self.name, settings.mode, extras)
        self._probe_message = template.message(Context(PROBE[0]), *PROBE[1:])
        self._method = Probe(self._negotiate)
        # The longest message known to fit, and the length to which the server truncates, if any.
        self._fitting_tokens = 0
        self._truncated_tokens: int | None = None
        self._truncation_lock = threading.Lock()
        self._accepted: LRUCache[tuple[bytes, bool], bool] = LRUCache(_TEXTS_REMEMBERED)
        self._accepted_lock = threading.Lock()

    def probe(self) -> None:
        self._method()

    def queries(self, item: JudgeInput, question: Template | None = None) -> Iterator[Query]:
        template, context = question or self._template, escape_context(item.context)
        asked = digest(self._identity, template.text, *item.context)
        texts = list(map(Quoted.of, item.texts))
        for first, second in item.pairs.tolist():
            a, b = texts[first], texts[second]
            key = digest(asked + a.hashed + b.hashed)
            yield Query(key, Message(template, context, a, b), first * len(texts) + second)

    def answer(self, queries: Sequence[Query]) -> list[Floats]:
        return [self._compare(query.content) for query in queries]

    def _negotiate(self) -> _Method:
        """The first method, of those that the mode allows, with which the probe gets a verdict."""
        mode = self._settings.mode
        if mode == "text":
            return self._check(_FROM_TEXT)
        try:
            return first_accepted(self._check_logprobs, _FOR_LOGPROBS)
        except UpstreamError as without_logprobs:
            if mode == "logprobs" or not _is_unsupported(without_logprobs):
                raise
            try:
                self._check(_FROM_TEXT)
            except UpstreamError as error:
                if error.explained == without_logprobs.explained:
                    raise
                cause = f"{without_logprobs.explained}; and when asked for text, {error.explained}"
                raise UpstreamError(cause) from None
            _log.info("Reading the judge's verdicts from text, after %s", without_logprobs)
            return _FROM_TEXT

    def _check_logprobs(self, parameters: Mapping[str, Any]) -> _Method:
        """If the server takes the parameters and gives no label, turn the model's thinking off."""
        try:
            return self._check(_Method(parameters))
        except UpstreamError as first:
            if not first.refused_input and _is_unsupported(first):
                for switch in _WITHOUT_THINKING:
                    try:
                        return self._check(_Method({**parameters, **switch}))
                    except UpstreamError as error:
                        if not _is_unsupported(error):
                            raise
            raise

    def _check(self, method: _Method) -> _Method:
        completion = self._send(self._probe_message.text(method.reasoning), method)
        _first_wins(self._probe_message, completion, method)
        self._fitting_tokens = completion.tokens_read
        return method

    def _compare(self, message: Message) -> Floats:
        """The chance that the first text wins. After a failure, each text is tried on its own."""
        try:
            return np.array([self._ask(message)])
        except UpstreamError as error:
            if not _is_about_texts(error):
                raise
            suspects = (message.a, message.b) if message.template is self._template else ()
            accepted = {
                text.given: self._accepts(message.context, text, error.refused_input)
                for text in suspects
            }
            raise UnjudgedError(error, accepted) from None

    @cachedmethod(lambda self: self._accepted, key=_text_key, lock=lambda self: self._accepted_lock)
    def _accepts(self, context: Context, text: Quoted, after_refusal: bool) -> bool:
        """Whether the judge takes a text without the rival that it failed with.

        After a refusal the text is sent against itself, to see whether it fits in half of the
        context. After a reply with no verdict it is sent against a neutral text, because "neither"
        is a fair reply to two equal ones.
        """
        try:
            if after_refusal:
                self._send_whole(Message(self._template, context, text, text))
            else:
                self._ask(Message(self._template, context, text, _NEUTRAL))
                self._ask(Message(self._template, context, _NEUTRAL, text))
        except UpstreamError as error:
            if not _is_about_texts(error):
                raise
            # A vendor whose credit has run out refuses every text, and none is to blame for that.
            with as_outage():
                self._ask(self._probe_message)
            return False
        return True

    def _ask(self, message: Message) -> float:
        return _first_wins(message, self._send_whole(message), self._method())

    def _send_whole(self, message: Message) -> Completion:
        """Send one pair. Silent truncation, as Ollama does it, counts as a refusal."""
        method = self._method()
        text = message.text(method.reasoning)
        completion = self._send(text, method)
        tokens = completion.tokens_read
        if tokens > self._fitting_tokens:
            with self._truncation_lock:
                if tokens > self._fitting_tokens and self._truncated_tokens is None:
                    self._test_for_truncation(text, tokens, method)
        if tokens == self._truncated_tokens:
            cause = f"the server cut the message to {tokens:,} tokens; give it a longer context"
            raise UpstreamError(cause, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        return completion

    def _test_for_truncation(self, text: str, tokens: int, method: _Method) -> None:
        """Send a message again with padding, and see whether the server's count of tokens grows.

        A server cuts every long message to one length, which is at least half of its context. So
        a message three times as long either shows that length, or clears all up to 1.5 times this
        one. If the server fails on so much, a little padding still tests this message.
        """
        method = method._replace(parameters=method.parameters or _FEW_TOKENS)
        for words in (2 * tokens, 16):
            with suppress(UpstreamError):
                padded = self._send(text + " word" * words, method, retry=False)
                if padded.tokens_read < tokens + words / 2:
                    self._truncated_tokens = padded.tokens_read or None
                    return
                break
        self._fitting_tokens = tokens * 3 // 2

    def _send(self, text: str, method: _Method, retry: bool = True) -> Completion:
        body = {
            "model": self.name,
            "messages": [{"role": "user", "content": text}],
            **method.parameters,
            **self._extra_body,
        }
        timeout = self._settings.timeout or (_REASONING_SECONDS if method.reasoning else None)
        return self._server.post(
            "chat/completions", body, Completion, stop_if_abandoned, retry, timeout
        )
