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
from nashduel_service.engine import disk
from nashduel_service.engine.buckets import WIDTHS, width_for
from nashduel_service.engine.engine import Engine
from nashduel_service.engine.process import start_engine
from nashduel_service.engine.settings import EngineSettings, JobHints
from nashduel_service.engine.threads import map_in_order
from nashduel_service.operations.catalogue import OPERATIONS, WHOLE_OPERATIONS
from nashduel_service.operations.common.answer import Answer
from nashduel_service.operations.common.operation import Operation, WholeOperation
from nashduel_service.operations.diversity import DIVERSITY
from nashduel_service.readers.json_prompts import read_prompts
from nashduel_service.schemas.settings import ServiceSettings

Step = Callable[[], None]

# Options that cost more than this, such as another payoff, also take long to compile, and are rare.
_MAX_WORK = 2


def operation_steps(engine: Engine, names: Iterable[str], responses: int) -> list[Step]:
    """Steps that compile the named operations for prompts of up to `responses`."""
    widths = WIDTHS[width_for(responses) >= WIDTHS].tolist() if responses else []
    engine = engine.for_job(JobHints(warm_up=True))
    steps: list[Step] = []
    for name in names:
        steps += (partial(_run_operation, engine, OPERATIONS[name], n) for n in widths)
        steps += (partial(_run_panel, engine, n) for n in widths if name == "rewards")
    return steps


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
    examples = list(map(_options_of, operation.examples.values())) or [{}]
    for prompts in _batches(responses, operation is DIVERSITY):
        batch = read_prompts(list(map(msgspec.json.encode, prompts)), report=False)
        for given in [*examples, *operation.warm_options]:
            options = operation.schema.options.parse(given)
            if operation.work(options) <= _MAX_WORK:
                job = pipeline.Job(engine, operation, options, encode=Answer.to_json)
                list(pipeline.run_admitted(job, [batch]))


def _run_panel(engine: Engine, responses: int) -> None:
    """The kernels that complete a budget's verdicts, and look for a panel's cycles."""
    operation, panel = OPERATIONS["rewards"], [{"name": "any", "gives": "verdicts"}]
    options = operation.schema.options.parse({"objective": "win_rate", "panel": panel})
    job = pipeline.Job(engine, operation, options)
    prompt = msgspec.json.encode({"responses": list(range(responses)), "verdicts": []})
    list(pipeline.run_admitted(job, [pipeline.admit(job, read_prompts([prompt], report=False))]))


def _batches(n: int, samples: bool) -> Iterator[list[dict[str, Any]]]:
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
    if samples:
        yield [{"texts": [f"sample {number}" for number in range(n)]}]


def _run_examples(engine: Engine, operation: WholeOperation[Any]) -> None:
    for example in operation.examples.values():
        options = operation.options.parse(_options_of(example))
        prompts = list(map(msgspec.json.encode, example.get("prompts", [])))
        read = partial(read_prompts, prompts, report=False) if operation.pool else lambda: None
        list(pipeline.run_whole(engine, operation, options, read, None))


def _options_of(body: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in body.items() if name != "prompts"}


if __name__ == "__main__":
    settings = EngineSettings(disk.PREBUILT, serving=True)
    warm_everything(start_engine(settings), ServiceSettings.idle_warm_responses)
    # The service runs as another user, who may read them.
    disk.PREBUILT.chmod(0o755)
    for program in disk.PREBUILT.iterdir():
        program.chmod(0o644)
