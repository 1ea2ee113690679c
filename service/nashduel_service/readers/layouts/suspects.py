"""Picks, by their headers alone, the unused columns that could change the answer.

The readers keep such a column, and `unused` checks its cells. Its kind says what it may hold:

- `context`, `system`: a part of the prompt;
- `needed`: a part of the prompt that an export must not lose;
- `prompt`, `sentences`: the prompt or more of it, by its header or only if its cells read like one;
- `round`, `sample`: a label that may stand for another question;
- `response`: the text of a response that is known only by its name;
- `weight`, `probability`, `label`, `tie`, `verdict`: a vote, or a change to one.
"""

import re
from collections.abc import Collection, Sequence

from nashduel_service.readers.layouts.roles import (
    ID_WORDS,
    ROLES,
    TEXT_WORDS,
    Purpose,
    plain,
    words,
)

UNUSED = "unused "
"""Starts the role of a suspect column, which goes on with its kind and its header."""
CHECKPOINT = f"{UNUSED}checkpoint "
"""Starts the role of a column beside samples that may say which checkpoint drew them."""

_SUFFIXES = {
    *ID_WORDS,
    *("text", "name", "url", "path", "description", "statement", "body", "content", "title"),
}
# A code such as `en`, but not the end of `time_ms` or `created_at`.
_LANGUAGE = re.compile("(?!ms|ts|at|by)[a-z]{2}")
CONTEXT_WORDS = {
    *("turn", "input", "context", "history", "messages", "conversations", "tools", "persona"),
    *("passage", "document", "article", "image", "images", "systemprompt", "systemmessage"),
}
MEDIA_WORDS = {"image", "images", "video", "videos", "audio", "audios"}
QUESTION_WORDS = {
    "prompt",
    "prompts",
    "question",
    "questions",
    "query",
    "instruction",
    "instructions",
}
_PROMPT = {
    *QUESTION_WORDS,
    *("queries", "inputs", "task", "problem", "topic", "scenario", "conversation", "dialog"),
    *("dialogue", "post", "doc", "segment", "sentence", "src", "q", "qid", "pid", "sourcetext"),
    *("text", "usermessage", "request", "utterance", "item", "example", "premise", "claim"),
}
_CRITERIA = {"criterion", "criteria", "aspect", "dimension"}
_CHECKPOINTS = {
    *("model", "checkpoint", "ckpt", "step", "epoch", "iteration", "run", "revision", "version"),
    *("generator", "policy", "adapter", "experiment", "variant", "temperature", "temp"),
}
_VERDICTS = {
    *("winner", "won", "wins", "vote", "votes", "result", "outcome", "decision", "better", "best"),
    *("pick", "selected", "preference", "judgement", "judgment", "rank", "rating", "score"),
}
# As in `num_turns` or `has_image`, which describe a context and do not hold one.
_DERIVED = {"n", "num", "has", "is", "max", "total"}
_ARENA = {"anony", "tstamp"}
SYSTEM_WORDS = {"system", "sys", "developer", "systemmsg", "developermessage"}
_SIDES = {"a": "a", "1": "a", "left": "a", "b": "b", "2": "b", "right": "b"}
_REMARKS = "note|comment|remark|reason|rationale|expla|justif|feedback|critique|review|why|judg"
_NOTES = re.compile(
    f"{_REMARKS}|descri|agent|annot|label|worker|rater|voter|time|date|model|chosen|rejected"
    "|response|answer|output"
)
_WORDS_OF_A_NAME = 6
# Such as `n`, `total_votes` or `rater_count`, but neither `num_tokens` nor `rater_number`.
_COUNTED = (
    "(vote|voter|comparison|judge?ment|judge|rater|rating|annotator|annotation|label+er|worker)"
)
_HOW_MANY = "(n|nb|num|no|number|count|total)(of)?"
_COUNT = re.compile(
    f"{_HOW_MANY}{_COUNTED}s?|{_COUNTED}s|({_COUNTED}s?|total|row|pair)?(counts?|cnt|total|freq)"
    "|n|frequency|times|multiplicity|occurrences|.*weights?"
)
_PROBABILITY = {*map(plain, ROLES["probability"]), "softlabel", "pchosen", "probchosen"} - {"p"}


def suspect(
    header: str, roles: Collection[str], has_prompt: bool, purpose: Purpose, headers: Sequence[str]
) -> str | None:
    """The role under which an unused column is carried along to be checked, if it needs to be."""
    name, stem = plain(header), stem_of(header)
    like_prompt = not (_PROMPT | CONTEXT_WORDS - {"turn"}).isdisjoint([name, stem])
    kind = None
    if purpose == "plan" and _is_unread_verdict(header, roles):
        kind = "verdict"
    elif purpose == "export" and _is_context(header):
        kind = "needed"
    elif name in SYSTEM_WORDS:
        kind = "system"
    elif name in CONTEXT_WORDS or (stem in CONTEXT_WORDS and len(words(header)) == 2):
        counted = words(header)[0] in _DERIVED
        # In Arena's battles, which have no prompt, `turn` is the length of a conversation.
        pooled = purpose == "leaderboard" or not _ARENA.isdisjoint(map(plain, headers))
        kind = None if counted or (stem == "turn" and not has_prompt and pooled) else "context"
    elif purpose not in ("leaderboard", "judge") and (split := _kind_of_split(header, has_prompt)):
        kind = split
    elif like_prompt and not has_prompt:
        kind = "prompt"
    elif purpose != "judge":
        kind = _kind_of_verdict(name, roles)
    if not kind and name and purpose != "leaderboard" and not re.search(_REMARKS, name):
        # A long header is a form's question, which may mention a model or an answer in passing.
        is_note = _NOTES.search(name) and len(words(header)) <= _WORDS_OF_A_NAME
        if like_prompt:
            kind = "prompt"
        elif side_of(header, roles):
            kind = "response"
        elif not is_note and not (has_prompt and words(header)[-1] in ID_WORDS):
            kind = "sentences"
    return kind and f"{UNUSED}{kind} {header}"


def suspect_beside_samples(header: str, has_prompt: bool) -> str | None:
    """The role of a column that may name a checkpoint, or a prompt that would go unnoticed."""
    if stem_of(header) in _CHECKPOINTS or plain(header) == "modelnameorpath":
        return f"{CHECKPOINT}{header}"
    return f"{UNUSED}prompt {header}" if plain(header) == "id" and not has_prompt else None


def _is_unread_verdict(header: str, roles: Collection[str]) -> bool:
    """Whether a column of a table that was read as unlabelled may hold its labels."""
    labelled = {"winner", "chosen", "probability", "wins_a", "rank_a", "score_a", "rank", "score"}
    return labelled.isdisjoint(roles) and not _VERDICTS.isdisjoint(words(header))


def _is_context(header: str) -> bool:
    """Whether a header says that a column holds a part of what the responses answer."""
    said, known = words(header), (CONTEXT_WORDS | MEDIA_WORDS | SYSTEM_WORDS) - {"turn"}
    about_it = {*ID_WORDS, *_DERIVED, "chosen", "rejected"}
    is_named = plain(header) in known or (stem_of(header) in known and len(said) == 2)
    return is_named and about_it.isdisjoint(said)


def _kind_of_split(header: str, has_prompt: bool) -> str | None:
    """The kind of a column whose short labels may stand for different questions."""
    name = "".join(main_words(header))
    if name in _CRITERIA or (name in ("testcase", "case") and not has_prompt):
        return "context"
    if has_prompt:
        return "round" if name == "round" else None
    return "sample" if name == "sample" else None


def main_words(header: str) -> list[str]:
    """A header's words, without those that any column may end with, such as `id` and `text`."""
    return [word for word in words(header) if word not in _SUFFIXES]


def stem_of(header: str) -> str:
    """The word that says what a column holds: `question` in `question_text_en`."""
    found = main_words(header)
    while len(found) > 1 and _LANGUAGE.fullmatch(found[-1]):
        found.pop()
    return found[-1] if found else ""


def side_of(header: str, roles: Collection[str]) -> str | None:
    """The role whose texts a column may hold, as `summary_a` or `output` may."""
    said = words(header)
    if "response" in roles:
        gold = not {"reference", "gold", "expected", "correct"}.isdisjoint(said)
        return "response" if said[-1] in (*TEXT_WORDS, "reply") and not gold else None
    return next((_SIDES[word] for word in said if _SIDES.get(word) in roles), None)


def _kind_of_verdict(name: str, roles: Collection[str]) -> str | None:
    if "response" in roles and {"labeller", "ranking"}.isdisjoint(roles):
        return None
    has_winner = "winner" in roles or "chosen" in roles
    is_sum = "wins_a" in roles or (name == "total" and not has_winner)
    if _COUNT.fullmatch(name) and ("weight" in name or not is_sum):
        return "weight"
    if name in _PROBABILITY and has_winner:
        return None if "probability" in roles else "probability"
    if "chosen" in roles and name in ("label", "preference"):
        return "label"
    return "tie" if name in ("tie", "istie") and has_winner else None
