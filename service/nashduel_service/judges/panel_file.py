"""The TOML file of `--judges`, which lists a panel."""

import os
import re
import tomllib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from pydantic import Field

from nashduel_service.errors import InputError, quote
from nashduel_service.judges.judge import Judge
from nashduel_service.judges.panel import Member
from nashduel_service.schemas.options import MAX_JUDGES, PanelMember
from nashduel_service.schemas.settings import (
    MAX_JUDGE_CONCURRENCY,
    MAX_JUDGE_TIMEOUT,
    JudgeApi,
    JudgeMode,
    JudgeSettings,
)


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


def open_members(
    text: str, shared: JudgeSettings, open_one: Callable[[JudgeSettings, str | None], Judge]
) -> list[Member]:
    """The judges that a file lists.

    Args:
        text: The content of the file, which is `shared.panel`.
        shared: The flags.
        open_one: Opens a judge, from its settings and its key.
    """
    file = shared.panel or Path()
    members: list[Member] = []
    for number, given in enumerate(_tables(text, file), 1):
        try:
            table = _Table.parse({key.replace("-", "_"): value for key, value in given.items()})
            if any(table.name == member.name for member in members):
                raise InputError(f"the name {quote(table.name)} is taken; names must differ")
            # NASHDUEL_JUDGE_API_KEY is no default, or one vendor's key would go to all the others.
            key = os.environ.get(table.api_key_env) if table.api_key_env else None
            if table.api_key_env and not key:
                raise InputError("api_key_env must name a variable that is set, and holds the key")
            judge = open_one(table.settings(shared, file.parent), key)
            if not judge.reads_texts:
                raise InputError("a judge in a panel must read texts, and this model reads none")
        except InputError as error:
            raise InputError(f"judge {number}: {_as_keys(str(error))}", str(file)) from None
        members.append(Member(judge, table.name, table.weight, table.votes))
    return members


def _tables(text: str, file: Path) -> list[dict[str, Any]]:
    try:
        document = tomllib.loads(text)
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
