"""Texts as the prompts of a request: for the service's judge, or with the answers of callables.

A callable is only called here. The service weighs the panel, and completes the pairs that a
budget left out.
"""

import inspect
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from statistics import fmean
from typing import Any, Literal, NamedTuple, cast

from nashduel_service.client import Client, Prompt
from nashduel_service.client.schema import PreferenceResult
from nashduel_service.errors import InputError, quote
from nashduel_service.integrations.chats import TextOrChat, as_reply, as_text
from nashduel_service.schemas.pairing import ordered_pairs

_log = logging.getLogger("nashduel_service.integrations")


@dataclass(frozen=True, eq=False)
class PromptRow:
    """A prompt, with all else that a judge may read of its row in the data set."""

    prompt: TextOrChat
    rubric: str | None = None
    reference_answer: str | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)

    @property
    def guidance(self) -> dict[str, str | None]:
        return {"rubric": self.rubric, "reference_answer": self.reference_answer}


class ResponseSet(NamedTuple):
    """Responses that are compared with each other or, if there are opponents, with those alone."""

    prompt_row: PromptRow
    members: Sequence[str]
    opponents: Sequence[str] = ()

    @property
    def texts(self) -> list[str]:
        return [*self.members, *self.opponents]


_Query = tuple[PromptRow, tuple[str, ...]]
"""One text for a scorer, or two for a pairwise judge in the order shown."""


@dataclass
class _LocalJudge:
    function: Callable[..., Any]
    _: KW_ONLY
    name: str = ""
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not callable(self.function) or inspect.iscoroutinefunction(self.function):
            raise InputError(f"a judge must be a callable that is not async, not {self.function!r}")
        self.name = self.name or getattr(self.function, "__name__", type(self.function).__name__)
        if not 0 < self.weight < math.inf:
            raise InputError(f"the weight of the judge {quote(self.name)} must be above 0")

    def _ask(self, queries: Iterable[_Query], *sides: str) -> dict[_Query, float | None]:
        """Call the function once, on the distinct queries. A failed one gives None."""
        if not (distinct := list(dict.fromkeys(queries))):
            return {}
        rows = [
            {
                **prompt_row.guidance,
                **prompt_row.columns,
                "prompts": prompt_row.prompt,
                **{s: as_reply(t, prompt_row.prompt) for s, t in zip(sides, texts, strict=True)},
            }
            for prompt_row, texts in distinct
        ]
        answers = self.function(**self._arguments(rows))
        try:
            # One copy from an accelerator, rather than one for each element.
            listed = answers.tolist() if hasattr(answers, "tolist") else answers
            numbers = [math.nan if answer is None else float(answer) for answer in listed]
            found = {
                query: None if math.isnan(number) else number
                for query, number in zip(distinct, numbers, strict=True)
            }
        except (TypeError, ValueError):
            raise InputError(
                f"the judge {quote(self.name)} must return {len(rows)} numbers in a flat list or "
                f"array, one for each of its `prompts`, and returned {quote(answers)}"
            ) from None
        if failed := list(found.values()).count(None):
            _log.warning("the judge %s failed on %d of %d", quote(self.name), failed, len(found))
        return found

    def _arguments(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
        """The columns of `rows` that the function takes."""
        names = known = [name for name in rows[0] if all(name in row for row in rows)]
        signature = inspect.signature(self.function)
        if not any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
            names = [name for name in names if name in signature.parameters]
        arguments = {name: [row[name] for row in rows] for name in names}
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise InputError(
                f"the judge {quote(self.name)} cannot be called ({error}); its arguments are "
                f"passed by name, and can be {', '.join(known)}"
            ) from None
        return arguments

    def _check_range(
        self, answers: Iterable[float | None], low: float, high: float, rule: str
    ) -> None:
        for answer in answers:
            if answer is not None and not (math.isfinite(answer) and low <= answer <= high):
                raise InputError(f"the judge {quote(self.name)} returned {answer}, not {rule}")


@dataclass
class Scorer(_LocalJudge):
    """A callable that scores each response by itself, such as a reward model.

    Args:
        function: Takes the lists `prompts` and `completions`, as a reward function of TRL does,
            and any of `rubric`, `reference_answer` and the data set's columns that it names. It
            returns a score for each, or None where it failed. It is called once a batch, on each
            prompt's distinct texts.
        name: For the log; by default the function's.
        weight: Its share of a panel.
        votes: How scores become preferences: the higher one wins (`order`), or they are logits
            (`margin`). By default `margin` for a lone judge and `order` in a panel, whose
            scales differ.
    """

    _: KW_ONLY
    votes: Literal["order", "margin"] | None = None

    def scores(self, sets: Sequence[ResponseSet]) -> list[list[float | None]]:
        """For each set, a score for each of its texts."""
        queries = [[(x.prompt_row, (text,)) for text in x.texts] for x in sets]
        found = self._ask((query for own in queries for query in own), "completions")
        self._check_range(found.values(), -math.inf, math.inf, "a finite score")
        return [[found[query] for query in own] for own in queries]


@dataclass
class PairwiseJudge(_LocalJudge):
    """A callable that compares two responses, such as PairRM or a call to a chat model.

    Args:
        function: Takes the lists `prompts`, `a` and `b`, and columns as a `Scorer` does. For each
            pair it returns the chance that `a` is better: 1, 0 or 0.5 for a plain verdict, and
            None where it failed. It need not swap the sides, since its position bias is removed.
        name: For the log; by default the function's.
        weight: Its share of a panel.
    """

    def verdicts(
        self, sets: Sequence[ResponseSet], calls_per_response: float | None
    ) -> list[list[tuple[int, int, float]]]:
        """For each set, the places of two of its texts and the chance that the first wins."""
        queries = [_pairs(responses, calls_per_response) for responses in sets]
        found = self._ask((query for own in queries for query in own.values()), "a", "b")
        self._check_range(found.values(), 0, 1, "a probability from 0 to 1")
        return [
            [(*places, p) for places, query in own.items() if (p := found[query]) is not None]
            for own in queries
        ]


def _pairs(
    responses: ResponseSet, calls_per_response: float | None
) -> dict[tuple[int, int], _Query]:
    """The queries within the budget, by the places of their texts' first copies."""
    members, opponents = (list(dict.fromkeys(x)) for x in (responses.members, responses.opponents))
    distinct, texts = members + opponents, responses.texts
    places = [texts.index(text) for text in distinct]
    return {
        (places[a], places[b]): (responses.prompt_row, (distinct[a], distinct[b]))
        for a, b in ordered_pairs(len(members), len(opponents), calls_per_response)
        if places[a] != places[b]  # an opponent can be a copy of a member
    }


Judge = Scorer | PairwiseJudge | Callable[..., Any]


@dataclass(eq=False)
class BaseReward:
    """What every reward has: the options that say who judges, and the request that they make."""

    client: Client = field(default_factory=Client)
    _: KW_ONLY
    judges: Judge | Sequence[Judge] = ()
    with_service_judge: bool = False

    def __post_init__(self) -> None:
        given: Any = self.judges if isinstance(self.judges, list | tuple) else [self.judges]
        self._local = [j if isinstance(j, Scorer | PairwiseJudge) else Scorer(j) for j in given]
        names = [judge.name for judge in self._local]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(
                f"two judges are named {quote(repeated[0])}; write Scorer(function, name=...)"
            )

    def _request(
        self, sets: Sequence[ResponseSet], calls_per_response: float | None = None
    ) -> tuple[list[Prompt], dict[str, Any]]:
        """A prompt for each set, and the options to send with them. It calls the callables."""
        prompts = [self._prompt(responses) for responses in sets]
        panel: list[dict[str, Any]] = []
        for index, judge in enumerate(self._local):
            panel.append({"name": judge.name, "weight": float(judge.weight)})
            if isinstance(judge, Scorer):
                panel[-1] |= {"votes": judge.votes} if judge.votes else {}
                for prompt, scores in zip(prompts, judge.scores(sets), strict=True):
                    prompt.setdefault("judge_scores", []).append(scores)
            else:
                panel[-1]["gives"] = "verdicts"
                verdicts = judge.verdicts(sets, calls_per_response)
                for prompt, own in zip(prompts, verdicts, strict=True):
                    prompt.setdefault("verdicts", []).extend([index, *row] for row in own)
        options: dict[str, Any] = {"on_error": "report"}
        if panel:
            options["panel"] = panel
        if calls_per_response is not None:
            options["calls_per_response"] = calls_per_response
        return cast(list[Prompt], prompts), options

    def _prompt(self, responses: ResponseSet) -> dict[str, Any]:
        prompt_row, texts = responses.prompt_row, responses.texts
        prompt: dict[str, Any] = {}
        if self._local:
            # A repeated name marks a copy.
            prompt["responses"] = [str(texts.index(text)) for text in texts]
        if self.with_service_judge or not self._local:
            prompt |= {"prompt": as_text(prompt_row.prompt, "user"), "texts": texts}
            prompt |= {name: text for name, text in prompt_row.guidance.items() if text}
        if responses.opponents:
            prompt["opponents"] = [0] * len(responses.members) + [1] * len(responses.opponents)
        return prompt


def win_rates(result: PreferenceResult, members: int) -> list[float | None]:
    """Each member's mean chance against the opponents that it has a verdict on.

    A refused member gets 0, and any other without a verdict None.
    """
    rates: list[float | None] = []
    for name, row in zip(result["responses"][:members], result["probabilities"], strict=False):
        verdicts = [p for p in row[members:] if p is not None]
        rates.append(0.0 if name in result["refused"] else fmean(verdicts) if verdicts else None)
    return rates
