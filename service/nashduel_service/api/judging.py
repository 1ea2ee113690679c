"""A request's wait for the judge, which takes no thread from the lanes that compute."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus

from starlette.exceptions import HTTPException

from nashduel_service.api.problems import RETRY_AFTER, BusyError
from nashduel_service.api.tasks import Task, Wait
from nashduel_service.errors import JudgeDownError
from nashduel_service.judges.cases import Answers
from nashduel_service.judges.docket import Docket, DocketFullError
from nashduel_service.judges.hearing import Hearing
from nashduel_service.judges.judge import Question


@dataclass
class Judging(Wait):
    """Questions for the judge, and the task that goes on with its answers."""

    docket: Docket
    questions: Sequence[Question]
    then: Callable[[Answers], Task]
    size: int
    hearing: Hearing | None = None

    def time_out(self) -> None:
        """If a server answered not one call, a smaller request would not help."""
        if self.docket.judge.kind == "chat" and self.hearing and not self.hearing.heard:
            raise _unavailable(JudgeDownError("it answered no call in time"))

    async def wait(self) -> Task:
        try:
            self.hearing = self.docket.open(self.questions)
            # Cancelling this cancels the hearing, and so the calls that nobody else waits for.
            await asyncio.wrap_future(self.hearing.done)
        except DocketFullError:
            raise BusyError("the judge has as many calls in flight as it may") from None
        except JudgeDownError as error:
            raise _unavailable(error) from None
        return self.then(self.hearing.answers)


def _unavailable(error: JudgeDownError) -> HTTPException:
    return HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, str(error), RETRY_AFTER)
