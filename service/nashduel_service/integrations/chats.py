"""A trainer's prompts and completions, as the plain texts that a judge reads."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nashduel_service.errors import InputError, quote

Message = Mapping[str, Any]
TextOrChat = str | Sequence[Message]


def as_text(value: TextOrChat, speaker: str) -> str:
    """A transcript, in which one message from the usual `speaker` is its content alone.

    Chats in files are read the same way, so a trained model is served what it was trained on.
    """
    if isinstance(value, str):
        return str(value)  # NumPy's strings are a subclass, which the JSON encoder refuses
    try:
        turns = [(message["role"], _words(message)) for message in value]
    except (KeyError, TypeError):
        raise InputError(
            f"{quote(value)} is neither a text nor a list of messages with a role and content"
        ) from None
    if len(turns) == 1 and turns[0][0] == speaker:
        return turns[0][1]
    return "\n\n".join(f"{role}: {words}" for role, words in turns)


def as_reply(text: str, prompt: TextOrChat) -> TextOrChat:
    """A response in its prompt's form, so that `prompt + response` is the whole exchange."""
    return text if isinstance(prompt, str) else [{"role": "assistant", "content": text}]


def is_missing(cell: object) -> bool:
    """pandas writes an empty cell as NaN."""
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def as_texts(responses: Iterable[TextOrChat] | str | None) -> list[str]:
    """A cell of a data set that holds several responses, one, or none."""
    if is_missing(responses) or isinstance(responses, str):
        return [str(responses)] if isinstance(responses, str) and responses else []
    if not isinstance(responses, Iterable):
        raise InputError(f"{quote(responses)} is neither a text nor a list of responses")
    listed: list[Any] = list(responses)
    if listed and all(isinstance(item, Mapping) for item in listed):  # one response, as a chat
        listed = [listed]
    return [as_text(response, "assistant") for response in listed]


def has_hidden_thinking(value: TextOrChat) -> bool:
    """Whether a response template has moved some of a completion out of `content`."""
    messages = () if isinstance(value, str) else value
    return any(message.get("reasoning_content") or message.get("thinking") for message in messages)


def _words(message: Message) -> str:
    content, calls = message.get("content") or "", message.get("tool_calls")
    if not isinstance(content, str):
        if others := [part["type"] for part in content if part["type"] != "text"]:
            raise InputError(f"a message holds {quote(others[0])}, and a judge reads only text")
        content = "".join(part["text"] for part in content)
    return content + (json.dumps(calls, ensure_ascii=False, separators=(",", ":")) if calls else "")
