"""Reward models behind vLLM, SGLang, TEI or a rerank endpoint. A call scores one text."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from http import HTTPStatus
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from nashduel_service.engine.interruption import stop_if_abandoned
from nashduel_service.errors import FormatError, UpstreamError
from nashduel_service.judges.judge import Context, Judge, JudgeInput, Query, UnjudgedError, digest
from nashduel_service.judges.probe import PROBE, Probe, as_outage, first_accepted
from nashduel_service.judges.template import RewardTemplate, escape_control_tokens
from nashduel_service.ragged import Floats
from nashduel_service.schemas.settings import JudgeSettings
from nashduel_service.upstream import Upstream

T = TypeVar("T")

# The file readers and the trainers' adapters write a chat as `role: content`, with empty lines.
_TURN = re.compile(r"(?:^|\n\n)(system|user|assistant): ")
_CHAT_ROLES = re.compile(r"(system )?(user assistant )*user")


class _Text(NamedTuple):
    """A response to score."""

    context: Context
    response: str

    @property
    def pair(self) -> list[str]:
        return [escape_control_tokens(self.context.prompt), escape_control_tokens(self.response)]

    def messages(self, takes_system: bool = True) -> list[dict[str, str]]:
        """The whole chat. The response is always one message, so it cannot forge a turn."""
        prompt, response = self.pair
        turns = [*_turns(prompt, takes_system), ("assistant", response)]
        return [{"role": role, "content": content} for role, content in turns]


def _turns(prompt: str, takes_system: bool) -> list[tuple[str, str]]:
    """The messages of a chat's transcript. Any other prompt is one message from the user.

    So is a chat whose roles do not alternate, since many chat templates refuse that.
    """
    before, *parts = _TURN.split(prompt)
    roles, contents = parts[::2], parts[1::2]
    if before or len(roles) < 2 or not _CHAT_ROLES.fullmatch(" ".join(roles)):
        return [("user", prompt)]
    if roles[0] == "system" and not takes_system:
        roles, contents = roles[1:], ["\n\n".join(contents[:2]), *contents[2:]]
    return list(zip(roles, contents, strict=True))


_PROBE_TEXTS = [_Text(Context(PROBE[0]), text) for text in PROBE[1:]]
_SYSTEM_PROBE = _Text(Context(f"system: Be brief.\n\nuser: {PROBE[0]}"), PROBE[1])


class RewardJudge(Judge):
    """What the protocols share. Each subclass sends a batch of texts in its server's format."""

    kind = "reward"
    # TEI takes 32 inputs in a request, and 512 in all its requests at once.
    batch = 16
    _sends_messages = False
    """Whether the server applies the model's chat template, unless the operator gave one."""

    def __init__(
        self,
        server: Upstream,
        settings: JudgeSettings,
        template: RewardTemplate | None,
        extra_body: Mapping[str, Any],
    ) -> None:
        self.name, self.concurrency = settings.name or settings.api, settings.concurrency
        self._server, self._template = server, template
        self._fields = {**({"model": settings.name} if settings.name else {}), **extra_body}
        fields = msgspec.json.encode(self._fields, order="sorted")
        self._identity = digest(server.url, settings.api, fields, template.text if template else "")
        self._probe = Probe(self._check)
        self._takes_system = True

    def probe(self) -> None:
        self._probe()

    def queries(self, item: JudgeInput) -> Iterator[Query]:
        asked = digest(self._identity, *item.context)
        for index, text in enumerate(item.texts if len(item.pairs) else ()):
            yield Query(digest(asked, text), _Text(item.context, text), index)

    def answer(self, queries: Sequence[Query]) -> list[Floats]:
        self.probe()
        texts: list[_Text] = [query.content for query in queries]
        try:
            return [np.array([score]) for score in self._scores(texts)]
        except UpstreamError as error:
            # After a batch is refused, the scheduler sends its texts one by one.
            if error.refused_input and len(texts) == 1:
                # No text is to blame if the server has begun to refuse them all.
                with as_outage():
                    self._scores(_PROBE_TEXTS[:1])
                raise UnjudgedError(error, {texts[0].response: False}) from None
            raise

    @abstractmethod
    def _outputs(self, texts: Sequence[_Text]) -> list[list[float]]:
        """The model's raw outputs for each text, in order."""

    def _negotiate(self, texts: Sequence[_Text]) -> list[float]:
        """The probe's scores. A protocol with variants finds the server's own here."""
        return self._scores(texts)

    def _check(self) -> bool:
        good, bad = self._negotiate(_PROBE_TEXTS)
        if good == bad:
            raise UpstreamError(
                f"two different texts both scored {good:g}, as after a softmax over one output; "
                "serve the model so that it gives raw logits"
            )
        if self._sends_messages and not self._template:
            try:
                self._scores([_SYSTEM_PROBE])
            except UpstreamError as error:
                if not (error.refused_input or error.status == HTTPStatus.INTERNAL_SERVER_ERROR):
                    raise
                # Some chat templates, such as Gemma 2's, have no role for a system message.
                self._takes_system = False
        return True

    def _scores(self, texts: Sequence[_Text]) -> list[float]:
        outputs = self._outputs(texts)
        if len(outputs) != len(texts):
            raise FormatError(f"{len(outputs)} scores for {len(texts)} texts")
        for output in outputs:
            if len(output) != 1:
                raise FormatError(f"{len(output)} outputs for a text, where a reward model has one")
        return [score for (score,) in outputs]

    def _post(self, path: str, body: Mapping[str, Any], answer: type[T]) -> T:
        return self._server.post(path, {**body, **self._fields}, answer, stop_if_abandoned)


class _Classified(msgspec.Struct):
    probs: list[float]


class _Classification(msgspec.Struct):
    data: list[_Classified]


class Vllm(RewardJudge):
    # A request holds one conversation.
    batch = 1
    _sends_messages = True

    def _outputs(self, texts: Sequence[_Text]) -> list[list[float]]:
        return [found.probs for text in texts for found in self._classify(text).data]

    def _classify(self, text: _Text) -> _Classification:
        # A template has its own BOS token, which `input` would otherwise get a second time.
        given = (
            {"input": self._template.fill(*text), "add_special_tokens": False}
            if self._template
            else {"messages": text.messages(self._takes_system)}
        )
        return self._post("classify", {**given, "use_activation": False}, _Classification)


class _Embedded(msgspec.Struct):
    embedding: list[float]


class _Tokenized(msgspec.Struct):
    tokens: list[int]


class Sglang(RewardJudge):
    """Its `/classify` applies no chat template, and its `/v1/classify` a softmax."""

    _sends_messages = True

    def _outputs(self, texts: Sequence[_Text]) -> list[list[float]]:
        body: dict[str, Any] = (
            {"text": [self._template.fill(*text) for text in texts]}
            if self._template
            else {"input_ids": list(map(self._tokens, texts))}
        )
        return [found.embedding for found in self._post("classify", body, list[_Embedded])]

    def _tokens(self, text: _Text, opens_reply: bool = False) -> list[int]:
        """The conversation in the model's own chat template."""
        body = {"messages": text.messages(self._takes_system), "add_generation_prompt": opens_reply}
        return self._post("tokenize", body, _Tokenized).tokens

    def _negotiate(self, texts: Sequence[_Text]) -> list[float]:
        if not (self._template or self._applies_chat_template(texts[0])):
            raise UpstreamError(
                "this SGLang server cannot apply the model's chat template; write that template, "
                "with {prompt} and {response}, in a file for --judge-template"
            )
        return self._scores(texts)

    def _applies_chat_template(self, text: _Text) -> bool:
        """Older versions refuse messages, or always end them with the start of another reply."""
        try:
            return self._tokens(text) != self._tokens(text, opens_reply=True)
        except UpstreamError as error:
            if error.refused_input or error.status == HTTPStatus.NOT_FOUND:
                return False
            raise


class _Prediction(msgspec.Struct):
    score: float


class Tei(RewardJudge):
    def _outputs(self, texts: Sequence[_Text]) -> list[list[float]]:
        # Each input is a list, since two bare strings would be read as one pair.
        inputs = [[self._template.fill(*text)] if self._template else text.pair for text in texts]
        # By default a long text is cut in silence, and scored on its beginning.
        body = {"inputs": inputs, "raw_scores": True, "truncate": False}
        found = self._post("predict", body, list[list[_Prediction]])
        return [[label.score for label in labels] for labels in found]


class _Ranked(msgspec.Struct):
    index: int
    score: float | None = None
    relevance_score: float | None = None


class _Ranking(msgspec.Struct):
    results: list[_Ranked]


class Rerank(RewardJudge):
    """The prompt is the query, and its responses are the documents."""

    # The field that holds the texts, and what asks for raw logits: in vLLM, SGLang and llama.cpp;
    # in TEI; and for a server that refuses fields it does not know.
    _DIALECTS: Sequence[tuple[str, Mapping[str, Any]]] = (
        ("documents", {"use_activation": False}),
        ("texts", {"raw_scores": True, "truncate": False}),
        ("documents", {}),
    )
    _dialect = _DIALECTS[0]

    def _negotiate(self, texts: Sequence[_Text]) -> list[float]:
        def scores_in(dialect: tuple[str, Mapping[str, Any]]) -> list[float]:
            self._dialect = dialect
            return self._scores(texts)

        return first_accepted(scores_in, self._DIALECTS)

    def _outputs(self, texts: Sequence[_Text]) -> list[list[float]]:
        prompts = groupby(texts, attrgetter("context.prompt"))
        return [output for _, own in prompts for output in self._rank([x.pair for x in own])]

    def _rank(self, pairs: Sequence[list[str]]) -> list[list[float]]:
        field, options = self._dialect
        body = {"query": pairs[0][0], field: [response for _, response in pairs], **options}
        answer: Any = _Ranking | list[_Ranked]
        found = self._post("rerank", body, answer)
        # They come sorted by score.
        ranked = sorted(
            found if isinstance(found, list) else found.results, key=attrgetter("index")
        )
        if [x.index for x in ranked] != list(range(len(pairs))):
            raise FormatError("a ranking that does not list each text once")
        return [[s for s in (x.relevance_score, x.score) if s is not None][:1] for x in ranked]


PROTOCOLS: Mapping[str, Callable[..., Judge]] = {
    "vllm": Vllm,
    "sglang": Sglang,
    "tei": Tei,
    "rerank": Rerank,
}
