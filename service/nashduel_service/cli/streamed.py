"""Keeps what a command prints at its end, while its answer passes by in chunks."""

import shutil
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir

from nashduel_service.cli.output import write_results
from nashduel_service.errors import InputError
from nashduel_service.operations.common.answer import BODY_START, Answer, body_end, with_commas

_ENOUGH_TO_SHOW = 10
_BYTES_IN_MEMORY = 2**24


class StreamedAnswer:
    answer: Answer
    """The summary of all chunks so far, with only their first results and faults."""

    def __init__(self, as_json: bool) -> None:
        # Bad input may come last, and standard output must not have half a body by then.
        self._results = SpooledTemporaryFile(_BYTES_IN_MEMORY) if as_json else None  # noqa: SIM115

    def watch(self, answers: Iterable[Answer]) -> Iterator[Answer]:
        for number, answer in enumerate(answers):
            self.answer = self._add(answer) if number else answer
            self._keep_results(answer)
            yield answer

    def consume(self, answers: Iterable[Answer], output: Path | None) -> Answer:
        """Compute all the chunks, write them to `output` if there is one, and return `answer`."""
        if output:
            write_results(self.watch(answers), output)
        else:
            deque(self.watch(answers), maxlen=0)
        return self.answer

    def print_body(self) -> None:
        assert self._results is not None
        with self._results as results:
            results.seek(0)
            sys.stdout.buffer.write(BODY_START)
            shutil.copyfileobj(results, sys.stdout.buffer)
            sys.stdout.buffer.write(body_end(self.answer.summary) + b"\n")

    def _add(self, answer: Answer) -> Answer:
        parts = answer.parts if self.answer.summary.prompts < _ENOUGH_TO_SHOW else []
        faults = answer.faults if len(self.answer.faults) < _ENOUGH_TO_SHOW else []
        return self.answer + replace(answer, parts=parts, faults=faults)

    def _keep_results(self, answer: Answer) -> None:
        if self._results is None or not (lines := answer.to_json_lines()):
            return
        try:
            self._results.write(b"," * bool(self._results.tell()))
            self._results.write(with_commas(lines))
        except OSError as error:
            message = f"the results cannot be kept in {gettempdir()}: {error.strerror}; set TMPDIR"
            raise InputError(message) from None
