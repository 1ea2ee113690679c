"""The functions of `nashduel_service`, which run an operation on a file or a frame.

Each spells out its own keywords, and takes those that many share as `**shared`, which is typed.
What `help()` says of options and results is taken from `schemas/`. A test holds the keywords to the
same classes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce, wraps
from inspect import cleandoc, signature
from operator import add
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, TypeVar, Unpack, cast

from nashduel_service.installation import require_full_package
from nashduel_service.schemas import catalogue
from nashduel_service.schemas.alignment import Objective
from nashduel_service.schemas.analysis import MirrorMethod
from nashduel_service.schemas.docstrings import (
    describe_options,
    describe_result,
    own_options_first,
    section,
)
from nashduel_service.schemas.export import ExportOptions, ExportSummary, Format
from nashduel_service.schemas.input import Inspection
from nashduel_service.schemas.labellers import Labeller, Labellers, LabellersOptions
from nashduel_service.schemas.leaderboard import Item, Leaderboard, LeaderboardOptions
from nashduel_service.schemas.options import Parameters, Unranked
from nashduel_service.schemas.payoffs import PayoffChecks, PayoffChecksRequest
from nashduel_service.schemas.plans import Goal, PlanOptions, PlanSummary
from nashduel_service.schemas.settings import EncoderSettings, JudgeSettings
from nashduel_service.schemas.simulations import Measure, Simulation, SimulationRequest, Simulations
from nashduel_service.schemas.training import Kind, TrainOptions

if TYPE_CHECKING:
    from nashduel_service.engine.engine import Engine
    from nashduel_service.exporting import Export
    from nashduel_service.judges.scheduler import JudgeScheduler
    from nashduel_service.library import Input
    from nashduel_service.operations.common.answer import Answer
    from nashduel_service.operations.labellers.results import LabellersAnswer
    from nashduel_service.operations.leaderboard.results import LeaderboardAnswer
    from nashduel_service.planning import PlanAnswer
    from nashduel_service.training import Training

StrPath: TypeAlias = str | PathLike[str]
Columns: TypeAlias = Mapping[str, str | Sequence[str]]
Outcomes: TypeAlias = Mapping[Any, str]
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


class Keywords(TypedDict, total=False):
    """What every operation on prompts takes."""

    unranked: Unranked | None
    missing: Literal["fit", "tie"] | None
    max_pairs: int | None
    calls_per_response: float | None
    panel: list[dict[str, Any]] | None
    on_error: Literal["fail", "report"] | None
    drop_flagged: bool | None
    columns: Columns | None
    outcomes: Outcomes | None
    encoding: str
    responses: object
    responses_columns: Columns | None
    model: StrPath | None
    encoder_dir: StrPath | None
    encoder_url: str | None
    encoder_model: str | None


class EstimateKeywords(Keywords, total=False):
    """Also how preferences are estimated from votes."""

    estimate: Literal["posterior", "observed"] | None
    spread: float | None
    means: dict[str, float] | None
    learn_prior: bool | None


class FitKeywords(EstimateKeywords, total=False):
    """Also how rewards are fitted."""

    prior: float | None


_ARGUMENTS = {
    "data": "A path, a list of paths or a folder, a Polars or pandas frame, or an Arrow table. "
    "Its layout, such as votes on pairs, rankings or ratings, is recognised from its columns.",
    "columns": 'The column that plays a role, as in {"prompt": "question"}, where it is not '
    "recognised. `prompt`, `winner` and `ignore` also take a list. "
    "A nested field is `column.field`.",
    "outcomes": 'What values in the column of winners mean, as in {1: "a", 2: "b", 0: "tie"}. '
    '"skip" leaves a row out.',
    "encoding": "The text encoding of the files.",
    "responses": "A second table with one row a response, and its reward, policy_logprob or "
    "reference_logprob.",
    "responses_columns": "Like `columns`, for that table.",
    "baseline": "Another checkpoint's samples, to compare with: a path or a frame.",
    "samples": "Samples to audit, where `data` has the votes: a path or a frame.",
    "samples_columns": "Like `columns`, for those two. A baseline beside samples in `data` is "
    "read with `columns` by default.",
    "model": "A folder from `train`, which judges the data's texts in place of its votes.",
    "encoder_dir": "A folder with tokenizer.json and model.onnx, in place of the hub's encoder.",
    "encoder_url": "An embeddings server, as http://host/v1, in place of the hub's encoder.",
    "encoder_model": "That server's name for the encoder.",
}
_HOW_READ = {"input": "How the data were read: the layout, the columns and any warnings."}


def _documents(
    options: type[Parameters], returns: str, **arguments: str
) -> Callable[[FunctionT], FunctionT]:
    """Complete a function's docstring. `arguments` describes those that are particular to it."""

    def document(function: FunctionT) -> FunctionT:
        names = list(signature(function).parameters)
        if "shared" in names:
            shared = dict.fromkeys([*own_options_first(options), *Keywords.__annotations__])
            function = _checked(function, [name for name in shared if name not in names])
            names = [*names[:-1], *shared]
        known = _ARGUMENTS | describe_options(options) | arguments
        described = {name: known[name] for name in names}
        function.__doc__ = (
            cleandoc(function.__doc__ or "")
            + "\n\nAn option left at None takes its default, unless a saved request gives it."
            + section("Args", described)
            + returns
            + section(
                "Raises", {"InputError": "For bad data or options, with the place and cause."}
            )
        )
        return function

    return document


def _checked(function: FunctionT, shared: Sequence[str]) -> FunctionT:
    """Fill in the defaults of `**shared`, and refuse any keyword that it does not take."""
    defaults = dict.fromkeys(shared) | {"encoding": "utf-8"}
    known = {*signature(function).parameters, *shared} - {"shared"}

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for name in sorted(keywords.keys() - known):
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument {name!r}")
        return function(*arguments, **defaults | keywords)

    return cast(FunctionT, checked)


def _documents_operation(
    schema: catalogue.OperationSchema[Any],
) -> Callable[[FunctionT], FunctionT]:
    answer = {
        "results": "A Polars frame with one row a prompt. For a prompt with n responses, a policy "
        "or a vector of scores is a list of n numbers, in the order of `responses`.",
        "summary": "Totals over prompts.",
        "to_json()": "Both, as the REST body.",
    }
    return _documents(
        schema.options,
        section("Returns an Answer", answer)
        + section("The columns of `results`", describe_result(schema.result))
        + section("The attributes of `summary`", describe_result(schema.summary) | _HOW_READ),
    )


@_documents_operation(catalogue.ANALYZE)
def analyze(
    data: object,
    *,
    tau: float | None = None,
    method: Literal["exact", MirrorMethod] | None = None,
    max_steps: int | None = None,
    psi: str | Mapping[str, Any] | None = None,
    misfit: bool | None = None,
    seed: int | None = None,
    false_discovery_rate: float | None = None,
    uncertainty: bool | None = None,
    **shared: Unpack[FitKeywords],
) -> Answer:
    """Each prompt's tournament, Nash policy, Bradley–Terry fit, matching target and diversity."""
    return _run(catalogue.ANALYZE, locals() | shared)


@_documents_operation(catalogue.TOURNAMENTS)
def tournaments(data: object, **shared: Unpack[Keywords]) -> Answer:
    """Each prompt's Condorcet winner, tiers, shortest cycle, and Copeland and Borda scores."""
    return _run(catalogue.TOURNAMENTS, locals() | shared)


@_documents_operation(catalogue.NASH)
def nash(
    data: object,
    *,
    tau: float | None = None,
    method: Literal["exact", MirrorMethod] | None = None,
    max_steps: int | None = None,
    psi: str | Mapping[str, Any] | None = None,
    **shared: Unpack[EstimateKeywords],
) -> Answer:
    """Each prompt's Nash policy and its exploitability, by any `method` and payoff `psi`."""
    return _run(catalogue.NASH, locals() | shared)


@_documents_operation(catalogue.BRADLEY_TERRY)
def bradley_terry(data: object, **shared: Unpack[FitKeywords]) -> Answer:
    """Each prompt's Bradley–Terry rewards, their misspecification, and the matching target."""
    return _run(catalogue.BRADLEY_TERRY, locals() | shared)


@_documents_operation(catalogue.TARGETS)
def targets(
    data: object,
    *,
    objective: Objective | None = None,
    alpha: float | None = None,
    log_alpha: float | None = None,
    beta: float | None = None,
    tau: float | None = None,
    psi: str | Mapping[str, Any] | None = None,
    **shared: Unpack[FitKeywords],
) -> Answer:
    """The policy at which an `objective` ends. `.table` has one row a response."""
    return _run(catalogue.TARGETS, locals() | shared)


@_documents(
    ExportOptions,
    section(
        "Returns an Export",
        {
            "summary": "Counts of the rows, and of the prompts left out for each reason.",
            "settings": "Keywords for the trainer's config, as in `DPOConfig(**export.settings)`.",
            "faults": 'The prompts that failed under `on_error="report"`.',
        },
    )
    + section("The attributes of `summary`", describe_result(ExportSummary) | _HOW_READ),
    output="The file to write, ending in .jsonl or .parquet.",
)
def export(
    data: object,
    output: StrPath,
    *,
    format: Format,
    rows_per_prompt: int | None = None,
    min_confidence: float | None = None,
    seed: int | None = None,
    chat: bool | None = None,
    objective: Objective | None = None,
    alpha: float | None = None,
    log_alpha: float | None = None,
    beta: float | None = None,
    tau: float | None = None,
    psi: str | Mapping[str, Any] | None = None,
    **shared: Unpack[FitKeywords],
) -> Export:
    """Write an `objective`'s target as a file for TRL's DPO, reward, SFT or KTO trainer."""
    arguments = locals() | shared
    require_full_package("export()")
    from nashduel_service.destination import check_destination
    from nashduel_service.exporting import SUFFIXES, export_on

    inputs = data, shared.get("responses")
    given = [x for y in inputs for x in (y if isinstance(y, list | tuple) else [y])]
    sources = (Path(x) for x in given if isinstance(x, str | PathLike))
    check_destination(Path(output), *sources, suffixes=SUFFIXES)
    engine, read, table, judge = _open(arguments)
    return export_on(engine, read, Path(output), _given(ExportOptions, arguments), table, judge)[0]


@_documents_operation(catalogue.SAMPLES)
def sample(
    data: object,
    *,
    objective: Literal[Objective, "nash_rs"] | None = None,
    alpha: float | None = None,
    log_alpha: float | None = None,
    beta: float | None = None,
    tau: float | None = None,
    psi: str | Mapping[str, Any] | None = None,
    count: int | None = None,
    seed: int | None = None,
    **shared: Unpack[FitKeywords],
) -> Answer:
    """`count` seeded draws from each prompt's target. `.table` has one row a draw."""
    return _run(catalogue.SAMPLES, locals() | shared)


@_documents_operation(catalogue.REWARDS)
def rewards(
    data: object,
    *,
    objective: Literal["preference_matching", "nash_rs", "win_rate"] | None = None,
    alpha: float | None = None,
    log_alpha: float | None = None,
    tau: float | None = None,
    estimator: Literal["group", "exact"] | None = None,
    length_penalty: float | None = None,
    min_verdicts: int | None = None,
    **shared: Unpack[FitKeywords],
) -> Answer:
    """Rewards for training on each prompt's group of responses, by a required `objective`."""
    return _run(catalogue.REWARDS, locals() | shared)


@_documents_operation(catalogue.DIVERSITY)
def diversity(
    data: object,
    *,
    baseline: object = None,
    samples: object = None,
    samples_columns: Columns | None = None,
    same_answer: Literal["auto", "words", "encoder", "judge"] | None = None,
    audit: bool | None = None,
    tolerance: float | None = None,
    objective: Objective | None = None,
    alpha: float | None = None,
    log_alpha: float | None = None,
    beta: float | None = None,
    tau: float | None = None,
    psi: str | Mapping[str, Any] | None = None,
    **shared: Unpack[FitKeywords],
) -> Answer:
    """How varied each prompt's samples or policy are, and how faithful to the preferences."""
    arguments = locals() | shared
    require_full_package("the operation diversity")
    from nashduel_service.library import diversity_on

    engine, given, table, judge = _open(arguments)
    options, joined = _given(catalogue.DIVERSITY.options, arguments), (baseline, samples)
    answers, _ = diversity_on(
        engine, given, options, table, judge, _encoder(arguments), *joined, samples_columns
    )
    return reduce(add, answers)


@_documents_operation(catalogue.PREFERENCES)
def preferences(data: object, **shared: Unpack[EstimateKeywords]) -> Answer:
    """Each prompt's n × n probabilities that the row's response beats the column's."""
    return _run(catalogue.PREFERENCES, locals() | shared)


@_documents(
    LabellersOptions,
    section(
        "Returns Labellers",
        describe_result(Labellers) | _HOW_READ | {"results": "The labellers as a Polars frame."},
    )
    + section("Each labeller has", describe_result(Labeller)),
    judge="A second table, of a model's verdicts on the same prompts, to score against the people.",
    judge_columns="Like `columns`, for that table.",
)
def labellers(
    data: object,
    *,
    judge: object = None,
    judge_columns: Columns | None = None,
    judge_labellers: list[str] | None = None,
    max_groups: int | None = None,
    seed: int | None = None,
    unranked: Unranked | None = None,
    columns: Columns | None = None,
    outcomes: Outcomes | None = None,
    encoding: str = "utf-8",
) -> LabellersAnswer:
    """Tell careless labellers from a consistent minority, and score a judge against them."""
    arguments = locals()
    options = _given(LabellersOptions, arguments)
    require_full_package("labellers()")
    from nashduel_service.engine.engine import shared_engine
    from nashduel_service.library import study_on

    people = _input(arguments)
    verdicts = _input(arguments | {"data": judge, "columns": judge_columns})
    return study_on(shared_engine(), people, options, None if judge is None else verdicts)[0]


@_documents(
    LeaderboardOptions,
    section(
        "Returns a Leaderboard",
        describe_result(Leaderboard) | _HOW_READ | {"results": "The items as a Polars frame."},
    )
    + section("Each item has", describe_result(Item)),
    covariates="Columns to adjust for, each with side a's value less side b's. `NAME=A/B` adjusts "
    "for the log₂ of a ratio of lengths, where columns A and B hold the sides' texts or lengths.",
    cluster="The column to cluster by; by default the prompt or the ranking.",
)
def leaderboard(
    data: object,
    *,
    model: Literal["bradley-terry", "plackett-luce"] | None = None,
    ties: Literal["half", "davidson"] | None = None,
    intervals: Literal["sandwich", "model", "bootstrap"] | None = None,
    anchor: str | None = None,
    position: bool | None = None,
    resamples: int | None = None,
    seed: int | None = None,
    misfit: bool | None = None,
    unranked: Unranked | None = None,
    drop_flagged: bool | None = None,
    covariates: str | Sequence[str] = (),
    cluster: str | None = None,
    columns: Columns | None = None,
    outcomes: Outcomes | None = None,
    encoding: str = "utf-8",
) -> LeaderboardAnswer:
    """One rating for each item over all prompts, with intervals, ranks and the Nash lottery."""
    arguments = locals() | {"covariates": None}  # here they name columns, and are not the option
    require_full_package("leaderboard()")
    from nashduel_service.engine.engine import shared_engine
    from nashduel_service.library import rank_on

    names = [covariates] if isinstance(covariates, str) else covariates
    options = _given(LeaderboardOptions, arguments)
    return rank_on(shared_engine(), _input(arguments), options, names, cluster)[0]


@_documents(
    PlanOptions,
    section(
        "Returns a PlanAnswer",
        {
            "pairs": "A Polars frame with one row a vote to collect, and an empty `winner`.",
            "summary": "The counts and the forecast.",
            "write(path)": "Saves the pairs as .csv, .jsonl or .parquet.",
        },
    )
    + section("Its summary has", describe_result(PlanSummary) | _HOW_READ),
    drop_flagged="Plan without the votes of those whom `labellers` flags. Every prompt stays.",
)
def plan(
    data: object,
    *,
    budget: int | None = None,
    goal: Goal | None = None,
    labellers: list[str] | None = None,
    drop_flagged: bool | None = None,
    seed: int | None = None,
    unranked: Unranked | None = None,
    spread: float | None = None,
    means: dict[str, float] | None = None,
    columns: Columns | None = None,
    outcomes: Outcomes | None = None,
    encoding: str = "utf-8",
) -> PlanAnswer:
    """The next `budget` comparisons to collect, where they will change the answer most."""
    arguments = locals().copy()
    require_full_package("plan()")
    from nashduel_service.engine.engine import shared_engine
    from nashduel_service.planning import plan_on

    return plan_on(shared_engine(), _input(arguments), _given(PlanOptions, arguments))[0]


@_documents(
    SimulationRequest,
    section("Returns Simulations", describe_result(Simulations))
    + section("Each result has", describe_result(Simulation)),
)
def simulate(
    *,
    responses: int | list[int],
    labellers: int | list[int],
    trials: int | None = None,
    seed: int | None = None,
    measures: list[Measure] | None = None,
    rewards: list[list[float]] | None = None,
    groups: list[float] | None = None,
    independent: bool | None = None,
    spread: float | None = None,
) -> Simulations:
    """How often random labellers give a winner or a cycle, beside the theory's values."""
    request = SimulationRequest.parse(_given(SimulationRequest, locals()))
    require_full_package("simulate()")
    from nashduel_service.engine.engine import shared_engine
    from nashduel_service.operations import simulations

    return simulations.simulate(shared_engine(), request)


@_documents(
    PayoffChecksRequest,
    section("Returns PayoffChecks", describe_result(PayoffChecks)),
    psi='identity, logit, sign, or a table such as {"knots": [0, 1], "values": [0, 1]}.',
)
def check_payoff(psi: str | Mapping[str, Any]) -> PayoffChecks:
    """Which guarantees of the Nash policy still hold when the payoff Ψ(P) replaces P."""
    require_full_package("check_payoff()")
    from nashduel_service.engine.engine import shared_engine
    from nashduel_service.operations.payoff_checks import check

    return check(shared_engine(), PayoffChecksRequest.parse({"psi": psi}))


@_documents(
    TrainOptions,
    section(
        "Returns a Training",
        {
            "validation": "Accuracy, log loss and calibration on the pairs that chose the epoch.",
            "test": "The same on pairs that chose nothing, or None without a `test_share`.",
            "to_json()": "These, with the sizes of the data and the model.",
        },
    ),
    output="The model's folder. It may be new, empty or another model, which is replaced.",
)
def train(
    data: object,
    output: StrPath,
    *,
    kind: Kind,
    seed: int | None = None,
    test_share: float | None = None,
    max_epochs: int | None = None,
    learning_rate: float | None = None,
    hidden: int | None = None,
    rank: int | None = None,
    out_of_fold: bool | None = None,
    encoder_tokens: int | None = None,
    drop_flagged: bool | None = None,
    columns: Columns | None = None,
    outcomes: Outcomes | None = None,
    encoding: str = "utf-8",
    encoder_dir: StrPath | None = None,
    encoder_url: str | None = None,
    encoder_model: str | None = None,
) -> Training:
    """Train a reward or preference model on pairs of texts or embeddings, and save it."""
    arguments = locals()
    options, encoder = _given(TrainOptions, arguments), _encoder(arguments)
    require_full_package("train()")
    from nashduel_service.training import train_on

    return train_on(_input(arguments), Path(output), encoder, options)[0]


def inspect(
    data: object,
    *,
    whole: bool = False,
    columns: Columns | None = None,
    outcomes: Outcomes | None = None,
    encoding: str = "utf-8",
) -> Inspection:
    """How the other functions would read the data, without loading JAX.

    Args:
        data: A path, a list of paths or a folder, a Polars or pandas frame, or an Arrow table.
        whole: Read all of a large input, and not only its start.
        columns: The column that plays a role, where it is not recognised.
        outcomes: What values in the column of winners mean: a, b, tie or skip.
        encoding: The text encoding of the files.

    Returns:
        The layout and columns as `input`, with `counts` and the first `rows`. Data that would be
        refused do not raise: they give an `error`, and some `values` of each column.
    """
    require_full_package("inspect()")
    from nashduel_service.readers import inspection
    from nashduel_service.readers.blocks import ReadOptions
    from nashduel_service.readers.layouts.roles import Selection

    chosen = Selection.of(columns or {}, outcomes=outcomes)
    return inspection.inspect(data, ReadOptions(chosen, encoding), whole)


def _run(schema: catalogue.OperationSchema[Any], arguments: Mapping[str, Any]) -> Answer:
    require_full_package(f"the operation {schema.name}")
    from nashduel_service.library import stream_on
    from nashduel_service.operations.catalogue import OPERATIONS

    engine, data, table, judge = _open(arguments)
    options = _given(schema.options, arguments)
    answers, _ = stream_on(engine, OPERATIONS[schema.name], data, options, table, judge)
    return reduce(add, answers)


def _open(
    arguments: Mapping[str, Any],
) -> tuple[Engine, Input, Input | None, JudgeScheduler | None]:
    """The engine, the data, the table of responses and the judge."""
    from nashduel_service.engine.engine import shared_engine
    from nashduel_service.judges.settings import open_scheduler
    from nashduel_service.library import Input

    engine, encoding, table = shared_engine(), arguments["encoding"], None
    if arguments["responses"] is not None:
        table = Input(arguments["responses"], arguments["responses_columns"] or {}, encoding)
    judge = open_scheduler(JudgeSettings(_path(arguments["model"]), _encoder(arguments)), engine)
    return engine, _input(arguments), table, judge


def _input(arguments: Mapping[str, Any]) -> Input:
    from nashduel_service.library import Input

    columns, outcomes = arguments["columns"] or {}, arguments["outcomes"] or {}
    return Input(arguments["data"], columns, arguments["encoding"], outcomes=outcomes)


def _given(options: type[Parameters], arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: arguments[name] for name in options.model_fields if arguments[name] is not None}


def _encoder(arguments: Mapping[str, Any]) -> EncoderSettings:
    folder = _path(arguments["encoder_dir"])
    return EncoderSettings(folder, arguments["encoder_url"], arguments["encoder_model"])


def _path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)
