"""A reward for trainers that score one response at a time, such as verl and OpenRLHF.

It is the win rate against fixed responses, which is IPO's objective: the best reply to those
responses. It is neither the Nash policy nor the matching target, which need the whole group.
"""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from nashduel_service.client import Client, Prompt, ServiceError
from nashduel_service.errors import InputError, quote
from nashduel_service.integrations.chats import Said, as_text

# A shorter overlap with the prompt's end could be chance.
_SHORTEST_OVERLAP = 16


class Sample(NamedTuple):
    prompt: Said
    response: Said
    references: Iterable[Said] | str
    """Responses to the same prompt that stay fixed in training. One text will do."""


@dataclass(eq=False)
class FixedReferenceReward:
    """A response's mean chance of beating its prompt's references, by the service's judge."""

    client: Client = field(default_factory=Client)
    _: KW_ONLY
    unjudged: float | None = None
    """The reward of a response that got no verdict. By default that raises `ServiceError`."""

    def __call__(self, prompt: Said, response: Said, references: Iterable[Said] | str) -> float:
        return self.many([Sample(prompt, response, references)])[0]

    def many(self, samples: Iterable[Sample]) -> list[float]:
        """One reward a sample, from one job."""
        prompts = [_prompt(*sample) for sample in samples]
        if not prompts:
            return []
        # Without `on_error`, no result is a failure.
        results: list[Any] = self.client.preferences(prompts)["results"]
        return [self._mean(result["probabilities"][0][1:]) for result in results]

    def _mean(self, chances: list[float | None]) -> float:
        if verdicts := [chance for chance in chances if chance is not None]:
            return fmean(verdicts)
        if self.unjudged is None:
            raise ServiceError(
                "the judge gave no verdict on a response; set `unjudged` to reward such a one"
            )
        return self.unjudged


def response_in(query: str, prompt: str, special_tokens: Iterable[str] = ()) -> str:
    """What follows the prompt in a decoded sequence, as OpenRLHF hands it over.

    The trainer may have cut the start of a long prompt, and it leaves the special tokens in.
    """
    starts = range(max(len(prompt) - _SHORTEST_OVERLAP, 0) + 1)
    kept = next((prompt[start:] for start in starts if query.startswith(prompt[start:])), None)
    if kept is None:
        raise InputError(f"the query {quote(query)} does not start with its prompt {quote(prompt)}")
    response = query.removeprefix(kept)
    for token in special_tokens:
        response = response.replace(token, "")
    return response.strip()


def _prompt(prompt: Said, response: Said, references: Iterable[Said] | str) -> Prompt:
    rivals = [references] if isinstance(references, str) else list(references)
    if not rivals:
        raise InputError("a response needs at least one reference to be compared with")
    return {
        "prompt": as_text(prompt, "user"),
        "texts": [as_text(text, "assistant") for text in (response, *rivals)],
        # The references are then not compared with each other.
        "opponents": [0] + [1] * len(rivals),
    }
