"""`/v1/labellers`: who is careless, who is a minority, and whether a model could replace them.

1. `table` gathers every prompt's votes, with who gave them.
2. `study`, below, calls the kernels of `nashduel.labellers`.
3. `results` and `judges` build the answer and its notes.
"""

from typing import Any

from nashduel import labellers as kernels
from nashduel_service.activity import doing
from nashduel_service.data.batch import Batch
from nashduel_service.data.budget import Cost, Held
from nashduel_service.data.labellers import number_labellers
from nashduel_service.data.needs import PREFERENCES, Need, distinct_names, require
from nashduel_service.data.validate import Validated
from nashduel_service.engine.engine import Engine
from nashduel_service.engine.tiers import compiling_ahead
from nashduel_service.errors import InputError
from nashduel_service.operations.common.operation import WholeOperation
from nashduel_service.operations.labellers.judges import score_judges
from nashduel_service.operations.labellers.results import LabellersAnswer, Study, describe
from nashduel_service.operations.labellers.table import CrowdTable, crowd_table
from nashduel_service.schemas.labellers import Labellers, LabellersOptions
from nashduel_service.schemas.options import Unranked, refuse
from nashduel_service.schemas.settings import Limits

_SECONDS_A_VOTE, _MANY_VOTES = 2e-5, 2**16
# In matrix cells of `analyze`.
_VOTE_COST, _LABELLER_COST = 24, 100


def study(engine: Engine, options: LabellersOptions, table: CrowdTable) -> LabellersAnswer:
    """Everything that the votes in `table` say of their labellers."""
    fitted, assessed = _fit_and_assess(engine, options, table)
    opinions, _ = table.opinions(by_task=True)
    people, flagged = table.counted, assessed.flags.any(axis=0)
    # Each of these kernels makes one pass, where the fit makes dozens.
    engine = engine.expecting(len(table.rows.a) * _SECONDS_A_VOTE / 20)
    everyone = unflagged = kernels.agreement(opinions, people, engine.call)
    if (people & flagged).any():
        unflagged = kernels.agreement(opinions, people & ~flagged, engine.call)
    found = Study(table, fitted, assessed, everyone, unflagged)
    return describe(found, score_judges(engine, found) if table.is_judge.any() else [], options)


def find_flagged(engine: Engine, prompts: Validated, unranked: Unranked) -> list[str]:
    """The names that `labellers` flags with its default options, for the option `drop_flagged`."""
    options = LabellersOptions.parse({"unranked": unranked})
    try:
        table = crowd_table(prompts.batch, unranked)
    except InputError as error:
        refuse("drop_flagged", error.fault.message)
    with doing("Studying the labellers"):
        _, assessed = _fit_and_assess(engine, options, table)
    return [table.labellers[k] for k in assessed.flags.any(axis=0).nonzero()[0]]


def pool_crowd(
    options: LabellersOptions, prompts: Validated, verdicts: Validated | None = None
) -> CrowdTable:
    """The table of the people's prompts, and of a judge's `verdicts` on them."""
    needs: list[Need] = [PREFERENCES, distinct_names]
    people = require(prompts, needs, report=False).batch
    model = require(verdicts, needs, report=False).batch if verdicts else None
    return crowd_table(people, options.unranked, options.judge_labellers, model)


def _fit_and_assess(
    engine: Engine, options: LabellersOptions, table: CrowdTable
) -> tuple[kernels.Fit, kernels.Assessment]:
    count, people = len(table.rows.a), table.counted
    # Few votes are fitted once for each part that is held out.
    call = engine.expecting(count * _SECONDS_A_VOTE * kernels.PARTS).call
    votes, responses = table.votes(options.seed), table.padded_responses

    def solve() -> tuple[kernels.Fit, kernels.Assessment]:
        fitted = kernels.fit(votes, responses, people, options.max_groups, options.seed, call)
        return fitted, kernels.assess(votes, fitted, call)

    # Compiling side by side may repeat the fit, which only a small one repays.
    return compiling_ahead(solve) if count < _MANY_VOTES else solve()


def cost_of_study(options: Any, batch: Batch, limits: Limits) -> Cost:
    """Of `labellers` or `drop_flagged`, known before any ranking is taken apart into pairs."""
    votes = Held.of(batch, options.unranked).pairs + (len(batch.votes.a) if batch.votes else 0)
    per_vote = _VOTE_COST + len(getattr(options, "judge_labellers", ()))
    cost = votes * per_vote + len(number_labellers(batch)[0]) * _LABELLER_COST
    if cost > (limit := limits.matrix_cells):
        excess = f"{votes:,} votes on pairs are the work of {cost:,} matrix cells"
        field = "prompts" if isinstance(options, LabellersOptions) else "drop_flagged"
        refuse(field, f"{excess} and the limit is {limit:,}; give fewer, or use the command")
    return Cost(cells=cost)


LABELLERS = WholeOperation(
    "Who voted: agreement, skill and biases, flags for the careless, and groups of taste.",
    LabellersOptions,
    Labellers,
    study,
    lambda *_: Cost(),
    examples={
        "rankings": {
            "prompts": [
                {
                    "rankings": [list("xyz"), list("xyz"), list("zyx"), list("zyx")],
                    "labellers": ["ann", "bo", "cy", "di"],
                }
            ]
        },
    },
    combine=pool_crowd,
    studies_labellers=True,
)
