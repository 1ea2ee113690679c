"""`nashduel simulate`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from nashduel_service.cli import flags
from nashduel_service.cli.commands import computing
from nashduel_service.cli.progress import show_progress
from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.schemas.simulations import SimulationRequest

# A longer range is refused before it is written out.
_LONGEST_RANGE = 1_000
_SEVERAL = "a number, a list such as 3,5,10, or a range such as 3-8"
# The options that are lists have a shorter form than JSON here, so they have flags of their own.
_LISTS = "responses", "labellers", "measures", "rewards", "groups"


@flags.with_flags(options=flags.option_flags(SimulationRequest, skip=_LISTS))
def simulate(
    *,
    responses: Annotated[list[str], typer.Option(metavar="N", help=f"Responses: {_SEVERAL}.")],
    labellers: Annotated[list[str], typer.Option(metavar="M", help="Labellers, in the same way.")],
    options: dict[str, Any],
    measures: Annotated[
        list[str] | None,
        typer.Option(
            help="Only these, such as winner,cycle. The winner alone is much the fastest."
        ),
    ] = None,
    rewards: Annotated[
        list[str] | None,
        typer.Option(help="Fixed Plackett–Luce rewards, such as 1,0,0. Repeat it for each group."),
    ] = None,
    groups: Annotated[
        list[str] | None, typer.Option(help="The sizes of groups of labellers, such as 0.6,0.4.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the curves: .svg, .png or .pdf.")] = None,
    as_json: flags.AsJson = False,
    cache_dir: flags.CacheDir = None,
) -> None:
    """Estimate how often random labellers give a winner or a cycle, beside the theory's values."""
    lists = {
        "responses": [n for part in _split("responses", responses, _range) for n in part],
        "labellers": [m for part in _split("labellers", labellers, _range) for m in part],
        "measures": measures and _split("measures", measures, str.strip),
        "rewards": [_split("rewards", [line], float) for line in rewards] if rewards else None,
        "groups": groups and _split("groups", groups, float),
    }
    request = SimulationRequest.parse(lists | options)
    with computing(cache_dir) as (engine, progress):
        from nashduel_service.cli.render.plot import check_plot, write_plot
        from nashduel_service.cli.render.simulation import show_simulations
        from nashduel_service.operations import simulations

        if plot:
            check_plot(plot)
        advance = progress.counter("Simulating", simulations.cost(request))
        answer = simulations.simulate(engine, request, advance)
    if as_json:
        typer.echo(answer.model_dump_json())
    else:
        show_simulations(request, answer)
    if plot:
        with show_progress() as progress:
            progress("Drawing the plot")
            write_plot(answer, plot)


def _split(field: str, values: list[str], read: Callable[[str], Any]) -> list[Any]:
    try:
        return [read(item) for value in values for item in value.split(",")]
    except ValueError:
        form = _SEVERAL if read is _range else "numbers with commas between them"
        raise InputError(Fault(f"{quote(','.join(values))} is not {form}", field)) from None


def _range(text: str) -> range:
    first, dash, last = text.partition("-")
    start, end = int(first), int(last if dash else first)
    if not 0 <= end - start < _LONGEST_RANGE:
        raise ValueError
    return range(start, end + 1)
