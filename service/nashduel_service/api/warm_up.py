"""Made-up requests that compile the kernels before a real request needs them.

`python -m nashduel_service.api.warm_up` runs them all into the installation's own cache, which is
how the container image comes to hold compiled programs.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import msgspec
import numpy as np

from nashduel_service import pipeline
from nashduel_service.data.validate import Validated
from nashduel_service.engine import disk
from nashduel_service.engine.buckets import WIDTHS, width_for
from nashduel_service.engine.engine import Engine
from nashduel_service.engine.process import start_engine
from nashduel_service.engine.settings import EngineSettings, JobHints
from nashduel_service.engine.threads import map_in_order
from nashduel_service.operations.catalogue import OPERATIONS, WHOLE_OPERATIONS
from nashduel_service.operations.common.answer import Answer
from nashduel_service.operations.common.operation import Operation, WholeOperation
from nashduel_service.pipeline.checks import check
from nashduel_service.pipeline.job import Job
from nashduel_service.readers.json_prompts import read_prompts
from nashduel_service.schemas.settings import ServiceSettings

Step = Callable[[], None]

# Options that cost more than this, such as another payoff, also take long to compile, and are rare.
_MAX_WORK = 2


def operation_steps(engine: Engine, names: Iterable[str], responses: int) -> list[Step]:
    """Steps that compile the named operations for prompts of up to `responses`."""
    widths = WIDTHS[width_for(responses) >= WIDTHS].tolist() if responses else []
    engine = engine.for_job(JobHints(warm_up=True))
    return [partial(_run_operation, engine, OPERATIONS[name], n) for name in names for n in widths]


def warm_everything(engine: Engine, responses: int, pause: Step = lambda: None) -> None:
    """Compile every operation for prompts of up to `responses`. `pause` runs before each step."""
    # A training step must not wait, so its operation comes first.
    names = dict.fromkeys(["rewards", *OPERATIONS])
    engine = engine.for_job(JobHints(warm_up=True))
    whole = [partial(_run_examples, engine, operation) for operation in WHOLE_OPERATIONS.values()]
    run_steps([*operation_steps(engine, names, responses), *whole], pause)


def run_steps(steps: list[Step], pause: Step = lambda: None) -> None:
    def run(step: Step) -> None:
        pause()
        step()

    list(map_in_order(run, steps))


def _run_operation(engine: Engine, operation: Operation[Any], responses: int) -> None:
    choices = [*(operation.examples.values() or [{}]), *operation.warm_options]
    bodies = [{**x, "prompts": prompts} for prompts in _batches(responses) for x in choices]
    if operation.warm_request:
        bodies.append({**operation.warm_request(responses)})
    for body in bodies:
        options = operation.schema.options.parse(_options_of(body))
        if operation.work(options) <= _MAX_WORK:
            job = Job(engine, operation, options, encode=Answer.to_json)
            prompts = _read(body)
            # Only a panel's verdicts need checking, and made-up prompts may lack other fields.
            prompts = check(job, prompts) if options.panel else prompts
            list(pipeline.run_checked(job, [prompts]))


def _batches(n: int) -> Iterator[list[dict[str, Any]]]:
    """Batches that between them take each path through the operations."""
    policy = {"policy": [1 / n] * n}
    rewards = policy | {"rewards": [0.0] * n}
    # Nash has a stage for a few tied winners, and another for many.
    levels = [np.arange(n) < 2, np.zeros(n)]
    games = [0.5 + np.subtract.outer(level, level, dtype=float) / 4 for level in levels]
    votes = {"scores": [[0.0] * (n - 1) + [None]]}
    yield [votes | policy, votes | rewards]
    yield [
        {"probabilities": games[0].tolist(), **policy},
        {"probabilities": games[1].tolist(), **rewards},
    ]


def _run_examples(engine: Engine, operation: WholeOperation[Any]) -> None:
    for example in operation.examples.values():
        options = operation.options.parse(_options_of(example))
        read = partial(_read, example) if operation.combine else lambda: None
        list(pipeline.run_whole(engine, operation, options, read, None))


def _read(body: Mapping[str, Any]) -> Validated:
    return read_prompts(list(map(msgspec.json.encode, body["prompts"])), report=False)


def _options_of(body: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in body.items() if name != "prompts"}


if __name__ == "__main__":
    settings = EngineSettings(disk.PREBUILT, serving=True)
    warm_everything(start_engine(settings), ServiceSettings.idle_warm_responses)
    # The service runs as another user, who may read them.
    disk.PREBUILT.chmod(0o755)
    for program in disk.PREBUILT.iterdir():
        program.chmod(0o644)
