"""A reward for trainers that score one response at a time, such as OpenRLHF.

It is the win rate against fixed responses, which is IPO's objective: the best reply to those
responses. It is neither the Nash policy nor the matching target, which need the whole group.
"""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple
from unicodedata import normalize

from nashduel_service.client import ServiceError
from nashduel_service.client.schema import Failure, PreferenceResult
from nashduel_service.errors import NO_VERDICT, Fault, InputError, quote
from nashduel_service.integrations.chats import TextOrChat, as_text, as_texts
from nashduel_service.integrations.judging import BaseReward, PromptRow, ResponseSet, win_rates

# A shorter overlap with the prompt's end could be chance.
_SHORTEST_OVERLAP = 16


class Sample(NamedTuple):
    prompt: TextOrChat
    response: TextOrChat
    references: Iterable[TextOrChat] | str
    """Responses to the same prompt that stay fixed in training. One text will do."""
    rubric: str | None = None
    reference_answer: str | None = None


@dataclass(eq=False)
class FixedReferenceReward(BaseReward):
    """A response's mean chance of beating its prompt's references.

    A response that the judge refuses, as when it is too long or filtered, gets 0.

    Args:
        client: For the service.
        judges: Callables that judge in place of the service's judge, as for `GroupReward`.
        with_service_judge: Whether the service's judge joins them as a panel.
        unjudged: The reward of a response that got no verdict. By default that raises
            `ServiceError`.
    """

    _: KW_ONLY
    unjudged: float | None = None

    def __call__(
        self,
        prompt: TextOrChat,
        response: TextOrChat,
        references: Iterable[TextOrChat] | str,
        rubric: str | None = None,
        reference_answer: str | None = None,
    ) -> float:
        """The reward of one response.

        Args:
            prompt: A text, or a list of chat messages.
            response: Likewise.
            references: Responses to the same prompt that stay fixed in training, or one text.
            rubric: What the judge should look for.
            reference_answer: A right answer, which only the judge sees.

        Returns:
            A number from 0 to 1.
        """
        return self.many([Sample(prompt, response, references, rubric, reference_answer)])[0]

    def many(self, samples: Iterable[Sample]) -> list[float]:
        """The rewards of many responses, from one job.

        Args:
            samples: Each a `Sample`, or a tuple of prompt, response and references.

        Returns:
            A number from 0 to 1 for each, in order.
        """
        prompts, options = self._request([_response_set(Sample(*sample)) for sample in samples])
        if not prompts:
            return []
        results = self.client.preferences(prompts, **options)["results"]
        return [self._reward(place, result) for place, result in enumerate(results)]

    def _reward(self, place: int, result: PreferenceResult | Failure) -> float:
        cause = f"{NO_VERDICT} on a response"
        if "error" in result:
            cause = result["error"]["message"]
            if not cause.startswith(NO_VERDICT):
                raise InputError(Fault(cause, result["error"]["field"], place))
        elif (rate := win_rates(result, 1)[0]) is not None:
            return rate
        if self.unjudged is None:
            raise ServiceError(f"{cause}; set `unjudged` to reward a response that has none")
        return self.unjudged


def response_in(query: str, prompt: str, special_tokens: Iterable[str] = ()) -> str:
    """What follows the prompt in a decoded sequence, as OpenRLHF hands it over.

    The trainer may have cut the start of a long prompt, and it leaves the special tokens in. A
    tokenizer may also have normalised the prompt's Unicode, as Qwen's does.

    Args:
        query: The decoded prompt and response.
        prompt: The prompt as the data set has it.
        special_tokens: Texts to remove, such as the end-of-sequence token.

    Returns:
        The response alone.
    """
    ends = (
        form[start:]
        for form in dict.fromkeys((prompt, normalize("NFC", prompt), normalize("NFKC", prompt)))
        for start in range(max(len(form) - _SHORTEST_OVERLAP, 0) + 1)
    )
    kept = next(filter(query.startswith, ends), None)
    if kept is None:
        raise InputError(f"the query {quote(query)} does not start with its prompt {quote(prompt)}")
    response = query.removeprefix(kept)
    for token in special_tokens:
        response = response.replace(token, "")
    return response.strip()


def _response_set(sample: Sample) -> ResponseSet:
    references = sample.references
    if not (rivals := [references] if isinstance(references, str) else as_texts(references)):
        raise InputError("a response needs at least one reference to be compared with")
    prompt_row = PromptRow(sample.prompt, sample.rubric, sample.reference_answer)
    return ResponseSet(prompt_row, [as_text(sample.response, "assistant")], rivals)
