"""Opens the judges that the settings choose. Only those judges' libraries are imported."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from nashduel_service.errors import InputError, quote
from nashduel_service.schemas.settings import (
    JUDGE_CACHE_BYTES,
    JUDGE_KEY_VARIABLE,
    JudgeSettings,
)

if TYPE_CHECKING:
    from nashduel_service.engine.engine import Engine
    from nashduel_service.judges.judge import Judge
    from nashduel_service.judges.panel import Panel
    from nashduel_service.judges.scheduler import JudgeScheduler

_ANSWER_BYTES = 2**20
_TIMEOUT_SECONDS = 15.0
# An extra body may not replace the texts, or the form of the answer.
_OWN_FIELDS = {"messages", "input", "inputs", "input_ids", "text", "texts", "query", "documents"}
_OWN_FIELDS |= {"stream"}


def open_judge(settings: JudgeSettings, engine: Engine | None = None) -> Panel | None:
    """The chosen judges, or None if `settings` choose none."""
    if not (settings.panel or settings.folder or settings.url):
        return None
    from nashduel_service.judges.panel import Member, Panel

    if settings.panel:
        from nashduel_service.judges.panel_file import open_members

        members = open_members(_read(settings.panel), settings, partial(_open_one, engine=engine))
        return Panel(members, listed=True)
    judge = _open_one(settings, os.environ.get(JUDGE_KEY_VARIABLE), engine)
    return Panel([Member(judge, judge.name)])


def open_scheduler(settings: JudgeSettings, engine: Engine | None = None) -> JudgeScheduler | None:
    """For one run over a file, with its verdicts in memory."""
    if not (judge := open_judge(settings, engine)):
        return None
    from nashduel_service.judges.scheduler import JudgeScheduler
    from nashduel_service.judges.stores import Cache

    return JudgeScheduler(judge, Cache(JUDGE_CACHE_BYTES))


def _open_one(settings: JudgeSettings, key: str | None, engine: Engine | None) -> Judge:
    if settings.folder:
        from nashduel_service.judges.trained import ModelJudge
        from nashduel_service.models.saved import load

        return ModelJudge(
            load(settings.folder, settings.encoder, engine), settings.folder.resolve().name
        )
    from nashduel_service.judges.chat import ChatJudge
    from nashduel_service.judges.reward_models import PROTOCOLS
    from nashduel_service.judges.template import RewardTemplate, Template
    from nashduel_service.upstream import Upstream

    is_chat = settings.api == "chat"
    server = Upstream(
        settings.url or "",
        _read(settings.key_file) if settings.key_file else key,
        timeout=settings.timeout or _TIMEOUT_SECONDS,
        retries=settings.retries,
        concurrency=settings.concurrency,
        max_answer_bytes=_ANSWER_BYTES if is_chat else 16 * _ANSWER_BYTES,
        protocol="OpenAI's format" if is_chat else f"the format of --judge-api {settings.api}",
    )
    extra_body = _extra_body(settings.extra_body or "{}")
    text = _read(settings.template) if settings.template else None
    if is_chat:
        template = Template.question() if text is None else Template(text.rstrip())
        return ChatJudge(server, settings, template, extra_body)
    # An editor adds a last line break, and a reward model reads its score off the last token.
    formatting = None if text is None else RewardTemplate(text.removesuffix("\n"))
    return PROTOCOLS[settings.api](server, settings, formatting, extra_body)


def _extra_body(text: str) -> dict[str, Any]:
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise InputError(f"--judge-extra-body must be a JSON object: {error}") from None
    if clashes := _OWN_FIELDS & fields.keys():
        raise InputError(f"--judge-extra-body cannot set {quote(min(clashes))}; remove it")
    return fields


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", str(file)) from None
    except UnicodeError:
        raise InputError("must be text in UTF-8", str(file)) from None
