"""Reads a chat judge's verdict: from its first token's log-probabilities, or from its text."""

import math
import re
from collections.abc import Sequence

import msgspec

from nashduel_service.errors import FormatError, UpstreamError, quote

_AROUND_A_LABEL = " \t\r\n▁Ġ*_\"'`()[].:"
# With less than this on the two labels, the model is about to say something else.
_LEAST_ON_LABELS = 0.01
# No label gets less, so that a certain judge still has finite Bradley–Terry rewards.
_LEAST_PROBABILITY = 1e-12

_END_OF_THINKING = re.compile(r"</think>|\[/THINK\]|<channel\|>|<\|message\|>")
_START_OF_THINKING = re.compile(r"\s*(<think>|\[THINK\]|<\|channel>)")
# Emphasis, and characters that have no width.
_EMPHASIS = str.maketrans("", "", "*`$\xad\u200b\u200c\u200d\u2060\ufeff")
# A field of a JSON object counts as a sentence.
_SENTENCE_BREAK = re.compile(r'(?<=[.!?]) |, (?="\w+" ?:)')
_NOUN = r"(?:response|assistant|output|option|answer)"
_FIELD = r"(?:verdict|answer|winner|choice|decision|judge?ment|result|preference|response)"
# A statement of a verdict and nothing else, in lower case and with single spaces.
_STATEMENT = re.compile(
    rf"""
    [#\ ]* (?: (?:so|thus|therefore|overall|in\ conclusion) ,?\ )?
    (?: \{{? \ ? "? (?: (?:my|the|final|overall|better|best|preferred) [\ _] )* {_FIELD} "?
        (?: \ is )? \ ? [:=]? \ ? | <{_FIELD}> \ ? | \\boxed\{{ )?
    ["(\[\ ]* (?: {_NOUN} \ )? [(\[]* (?P<label> a | b | tie | (?<=\[\[)c ) [")\]\ ]*
    (?: is\ (?:the\ )? (?:better|winner) (?: \ {_NOUN} )? | wins | </{_FIELD}> | \}} )? [.!]?
    """,
    re.VERBOSE,
)
# MT-Bench's and Arena's prompts ask for this at the end of a sentence.
_BRACKETED = re.compile(r"\[\[(?P<label>[abc])\]\](?=[.!]?$)")
# A label with any decoration or reason, but not "a or b", and not the article in "a close call".
_AFTER_THE_MARK = re.compile(
    rf"""
    [\W_]* (?: {_NOUN} \ )? (?P<label> a | b | tie ) (?! \W* (?: or | and | / ) \W* [ab] \b )
    (?= $ | _ | \ ? [^\w\ '’] | \ (?: is\ (?:the\ )? (?:better|winner) | wins | because ) )
    """,
    re.VERBOSE,
)
_LONGEST_STATEMENT = 100
_CHANCES = {"a": 1.0, "b": 0.0, "tie": 0.5, "c": 0.5}


class _Token(msgspec.Struct):
    token: str
    logprob: float | None = None


class _Position(msgspec.Struct):
    top_logprobs: list[_Token] | None = None


class _Logprobs(msgspec.Struct):
    content: list[_Position] | None = None


class _Part(msgspec.Struct):
    type: str = "text"
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None


class _Choice(msgspec.Struct):
    message: _Message | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None


class Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: _Usage | None = None

    @property
    def tokens_read(self) -> int:
        """0 if the server does not say."""
        return (self.usage.prompt_tokens or 0) if self.usage else 0


class NoVerdictError(UpstreamError):
    """The judge answered, and chose neither response."""


def from_logprobs(completion: Completion) -> float:
    """The share of A in the two labels' probabilities, each summed over its spellings.

    A label that is not listed gets the most that it could have. To drop such a pair would drop
    the clearest verdicts.
    """
    listed = [
        (token.token, math.exp(min(token.logprob, 0)))
        for token in _top_tokens(completion)
        if token.logprob is not None
    ]
    chances = [chance for _, chance in listed]
    labels: dict[str, float] = {}
    for token, chance in listed:
        if (label := token.strip(_AROUND_A_LABEL).upper()) in ("A", "B"):
            labels[label] = labels.get(label, 0) + chance
    if sum(labels.values()) < _LEAST_ON_LABELS:
        likeliest = listed[chances.index(max(chances))][0] if listed else ""
        raise NoVerdictError(
            "a reply that does not begin with A or B", detail=f"it begins with {quote(likeliest)}"
        )
    unlisted = min(*chances, 1 - sum(chances))
    a, b = (max(labels.get(label, unlisted), _LEAST_PROBABILITY) for label in "AB")
    return a / (a + b)


def _top_tokens(completion: Completion) -> list[_Token]:
    for choice in completion.choices[:1]:
        if choice.logprobs and choice.logprobs.content:
            if tokens := choice.logprobs.content[0].top_logprobs:
                return tokens
        elif choice.logprobs or choice.finish_reason == "content_filter":
            return []
    raise FormatError("an answer without log-probabilities")


def from_text(completion: Completion, mark: str, responses: Sequence[str]) -> float:
    """The verdict with which the reply ends: 1 for A, 0 for B and ½ for a tie.

    A judge may quote a response, so a response must not be able to pass for the verdict. The line
    `Verdict <mark>: A` is safe anywhere, since no response can hold the mark. Without that line the
    reply must end with a verdict, in words that neither response holds.

    Args:
        completion: The server's answer.
        mark: The hash in the message's delimiters.
        responses: The two texts that were compared.
    """
    lines = _lines(_final_answer(completion))
    if marked := [
        line.partition(mark)[2] for line in lines if re.search(rf"verdict\W*{mark}", line)
    ]:
        # With the mark in the reply, nothing without it counts.
        for verdict in filter(None, map(_AFTER_THE_MARK.match, reversed(marked))):
            return _CHANCES[verdict["label"]]
        raise NoVerdictError("a verdict that is not A or B", detail=f"it is {quote(marked[-1])}")

    last = lines[-1] if lines else ""
    # A JSON object may be spread over lines.
    if last == "}" and len(lines) > 1:
        last = lines[-2]
    ending = _SENTENCE_BREAK.split(last)[-1]
    found = _STATEMENT.fullmatch(ending) if len(ending) <= _LONGEST_STATEMENT else None
    if not (found := found or _BRACKETED.search(ending)):
        raise NoVerdictError(
            "a reply that does not end with a verdict", detail=f"it ends with {quote(ending)}"
        )
    # A reply that is only a verdict quotes nothing, unless a response cut its thinking short.
    alone = lines == [found[0]] and not any(map(_END_OF_THINKING.search, responses))
    if not alone and any(_holds(response, found[0]) for response in responses):
        raise NoVerdictError("a reply whose verdict may be a quotation from a response")
    return _CHANCES[found["label"]]


def _final_answer(completion: Completion) -> str:
    """The reply without its thinking."""
    choice = completion.choices[0] if completion.choices else _Choice()
    if choice.finish_reason == "content_filter":
        return ""
    if choice.finish_reason == "length":
        raise NoVerdictError(
            "a reply that ran out of tokens; raise the server's limit, or max_tokens in "
            "--judge-extra-body"
        )
    if choice.message is None:
        raise FormatError("an answer without a message")
    content = choice.message.content or ""
    if not isinstance(content, str):
        content = "".join(part.text for part in content if part.type == "text")
    answer = _END_OF_THINKING.split(content)[-1]
    return "" if _START_OF_THINKING.match(answer) else answer


def _lines(text: str) -> list[str]:
    """The lines that say anything, in lower case, without emphasis or repeated spaces."""
    lines = (" ".join(line.split()) for line in text.translate(_EMPHASIS).lower().splitlines())
    return [line for line in lines if line]


def _holds(response: str, statement: str) -> bool:
    """Whether a response has the statement's words and brackets, however they are spaced."""
    lines = _lines(_END_OF_THINKING.sub("\n", response))
    parts = re.findall(r"[a-z]+|[\[\]]", statement)
    if len(parts) == 1:
        # Most texts have an "a" somewhere, so a bare letter must be a sentence of its own.
        sentences = (part for line in lines for part in _SENTENCE_BREAK.split(line))
        return any(re.findall(r"\w+", sentence) == parts for sentence in sentences)
    # A label that goes on into a sentence, as in "answer: a dog", is none.
    ending = r"(?! ?[a-z0-9])" if parts[-1].isalpha() else ""
    pattern = r"[\W_]{0,8}".join(map(re.escape, parts)) + ending
    return bool(re.search(pattern, "\n".join(lines)))
