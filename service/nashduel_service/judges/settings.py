"""Opens the judges that the settings choose. Only those judges' libraries are imported."""

from __future__ import annotations

import os
import re
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from pydantic import Field

from nashduel_service.errors import InputError, quote
from nashduel_service.schemas.options import MAX_JUDGES, PanelMember
from nashduel_service.schemas.settings import (
    JUDGE_CACHE_BYTES,
    JUDGE_KEY_VARIABLE,
    MAX_JUDGE_CONCURRENCY,
    MAX_JUDGE_TIMEOUT,
    JudgeApi,
    JudgeMode,
    JudgeSettings,
)

if TYPE_CHECKING:
    from nashduel_service.engine.engine import Engine
    from nashduel_service.judges.judge import Judge
    from nashduel_service.judges.panel import Member, Panel
    from nashduel_service.judges.scheduler import JudgeScheduler

_ANSWER_BYTES = 2**20
_TIMEOUT_SECONDS = 15.0
# An extra body may not replace the texts, or the form of the answer.
_OWN_FIELDS = {"messages", "input", "inputs", "input_ids", "text", "texts", "query", "documents"}
_OWN_FIELDS |= {"stream"}


class _Table(PanelMember):
    """A `[[judge]]` table. Its keys are the judge flags without their prefix."""

    url: str | None = None
    model: str | None = None
    api: JudgeApi = "chat"
    mode: JudgeMode = "auto"
    extra_body: dict[str, Any] | str | None = None
    template: str | None = None
    api_key_env: str | None = None
    api_key_file: str | None = None
    concurrency: int | None = Field(None, ge=1, le=MAX_JUDGE_CONCURRENCY)
    timeout: float | None = Field(None, gt=0, le=MAX_JUDGE_TIMEOUT)
    retries: int | None = Field(None, ge=0)
    folder: str | None = None

    def check(self) -> None:
        if bool(self.url) == bool(self.folder):
            raise InputError("give a server's url or a trained model's folder, and not both")
        if self.api_key_env and self.api_key_file:
            raise InputError("give api_key_env or api_key_file, not both")
        if self.votes and self.api == "chat":
            raise InputError("votes is only for a reward model; remove it, or set api")

    def settings(self, shared: JudgeSettings, beside: Path) -> JudgeSettings:
        """Paths are relative to `beside`. `shared` has the defaults of the limits on calls."""
        paths = {"folder": self.folder, "key_file": self.api_key_file, "template": self.template}
        chosen: dict[str, Any] = {name: beside / path for name, path in paths.items() if path}
        chosen |= self.model_dump(
            include={"url", "api", "mode", "extra_body", "concurrency", "timeout", "retries"},
            exclude_none=True,
        )
        if isinstance(self.extra_body, dict):
            chosen["extra_body"] = msgspec.json.encode(self.extra_body).decode()
        return replace(shared, panel=None, name=self.model, **chosen)


def open_judge(settings: JudgeSettings, engine: Engine | None = None) -> Panel | None:
    """The chosen judges, or None if `settings` choose none."""
    if not (settings.panel or settings.folder or settings.url):
        return None
    from nashduel_service.judges.panel import Member, Panel

    if settings.panel:
        return Panel(_open_members(settings.panel, settings, engine), listed=True)
    judge = _open_one(settings, os.environ.get(JUDGE_KEY_VARIABLE), engine)
    return Panel([Member(judge, judge.name)])


def open_scheduler(settings: JudgeSettings, engine: Engine | None = None) -> JudgeScheduler | None:
    """For one run over a file, with its verdicts in memory."""
    if not (judge := open_judge(settings, engine)):
        return None
    from nashduel_service.judges.scheduler import JudgeScheduler
    from nashduel_service.judges.stores import Cache

    return JudgeScheduler(judge, Cache(JUDGE_CACHE_BYTES))


def _open_members(file: Path, shared: JudgeSettings, engine: Engine | None) -> list[Member]:
    from nashduel_service.judges.panel import Member

    members: list[Member] = []
    for number, given in enumerate(_tables(file), 1):
        try:
            table = _Table.parse({key.replace("-", "_"): value for key, value in given.items()})
            if any(table.name == member.name for member in members):
                raise InputError(f"the name {quote(table.name)} is taken; names must differ")
            # NASHDUEL_JUDGE_API_KEY is no default, or one vendor's key would go to all the others.
            key = os.environ.get(table.api_key_env) if table.api_key_env else None
            if table.api_key_env and not key:
                raise InputError("api_key_env must name a variable that is set, and holds the key")
            judge = _open_one(table.settings(shared, file.parent), key, engine)
            if not judge.reads_texts:
                raise InputError("a judge in a panel must read texts, and this model reads none")
        except InputError as error:
            raise InputError(f"judge {number}: {_as_keys(str(error))}", str(file)) from None
        members.append(Member(judge, table.name, table.weight, table.votes))
    return members


def _tables(file: Path) -> list[dict[str, Any]]:
    try:
        document = tomllib.loads(_read(file))
        tables = msgspec.convert(document.pop("judge", []), list[dict[str, Any]])
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"is not TOML: {error}", str(file)) from None
    except msgspec.ValidationError:
        tables = []
    if document or not 1 <= len(tables) <= MAX_JUDGES:
        message = f"must hold from 1 to {MAX_JUDGES} [[judge]] tables, and nothing else"
        raise InputError(message, str(file))
    return tables


def _as_keys(message: str) -> str:
    """A message about flags, in the words of the file."""
    return re.sub(r"--judge-([a-z-]+)", lambda flag: flag[1].replace("-", "_"), message)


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
    for name in _OWN_FIELDS & fields.keys():
        raise InputError(f"--judge-extra-body cannot set {quote(name)}; remove it")
    return fields


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", str(file)) from None
    except UnicodeError:
        raise InputError("must be text in UTF-8", str(file)) from None
