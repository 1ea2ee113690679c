"""The judges that the operator chose. One judge is a panel of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nashduel_service.errors import JudgeDownError, quote
from nashduel_service.judges.judge import Judge
from nashduel_service.schemas.options import Voting
from nashduel_service.schemas.service import JudgeKind


class Member(NamedTuple):
    judge: Judge
    name: str
    weight: float = 1.0
    votes: Voting | None = None


@dataclass(frozen=True)
class Panel:
    members: Sequence[Member]
    listed: bool = False
    """Whether it was given as a panel, so that results and errors name each judge."""

    @property
    def kind(self) -> Literal[JudgeKind, "panel"]:
        return "panel" if self.listed else self.members[0].judge.kind

    @property
    def name(self) -> str:
        return ", ".join(member.name for member in self.members)

    @property
    def has_chat(self) -> bool:
        return any(member.judge.kind == "chat" for member in self.members)

    @property
    def reads_texts(self) -> bool:
        return all(member.judge.reads_texts for member in self.members)

    @property
    def dimensions(self) -> int | None:
        """The length of the embeddings that it takes. Only a lone trained model takes any."""
        return None if self.listed else self.members[0].judge.dimensions

    @property
    def prompt_dimensions(self) -> int:
        return 0 if self.listed else self.members[0].judge.prompt_dimensions

    def about(self, member: Member, cause: str) -> str:
        """A message about one judge, with its name if there could be others."""
        return f"{quote(member.name)} of the panel: {cause}" if self.listed else cause

    def warm_up(self, responses: int) -> None:
        for member in self.members:
            member.judge.warm_up(responses)

    def probe(self) -> None:
        """Prove that every judge can give a verdict, or raise `JudgeDownError`."""
        causes = []
        for member in self.members:
            try:
                member.judge.probe()
            except JudgeDownError as error:
                causes.append(self.about(member, *error.args))
        if causes:
            raise JudgeDownError("; ".join(causes))
