"""A simulation, for a person: a table for each measure."""

from rich.console import Group, JustifyMethod

from nashduel_service.cli.render.text import Paragraphs, heading, show, table
from nashduel_service.report.text import percent
from nashduel_service.schemas.simulations import (
    Estimate,
    Simulation,
    SimulationRequest,
    Simulations,
)

TITLES = {
    "winner": "Probability of a Condorcet winner",
    "cycle": "Probability of a cycle",
    "smith_set_size": "Size of the Smith set",
    "nash_support_size": "Responses that the Nash policy plays",
    "misspecification": "Misfit of the best reward model, in nats",
    "cyclic_energy": "Cyclic part of the margins, ‖C‖²",
}
_SIDES: tuple[JustifyMethod, ...] = "right", "right", "right", "right", "right", "left"
_HEADER = "Labellers", "Responses", "Estimate", "Std. error", "Theory", ""


def measured(answer: Simulations) -> dict[str, list[tuple[Simulation, Estimate]]]:
    """For each measure, the points that have it."""
    points = {
        name: [(point, found) for point in answer.results if (found := getattr(point, name))]
        for name in TITLES
    }
    return {name: found for name, found in points.items() if found}


def show_simulations(request: SimulationRequest, answer: Simulations) -> None:
    notes = [f"{request.trials:,} simulated prompts a row. {_population(request)}"]
    if any(x.basis == "many labellers" for points in measured(answer).values() for _, x in points):
        notes.append("“Many labellers” marks the value that theory gives as their number grows.")
    show(_paragraphs(answer), notes)


def _paragraphs(answer: Simulations) -> Paragraphs:
    measures, found = measured(answer), []
    for name in ("winner", "cycle"):
        if shares := sorted(x.estimate for _, x in measures.get(name, ())):
            span = " to ".join(dict.fromkeys(percent(x, 1) for x in (shares[0], shares[-1])))
            found.append(f"{span} have a {name}")
    if found:
        yield heading(f"Of the simulated prompts, {', and '.join(found)}.")
    for name, points in measures.items():
        rows = [_HEADER, *(_row(*point) for point in points)]
        yield Group(heading(TITLES[name]), table(rows, *_SIDES))


def _population(request: SimulationRequest) -> str:
    votes = "votes on each pair afresh" if request.independent else "ranks all the responses"
    how = "at random" if request.uniform else "by their group's rewards, with noise"
    return f"Each labeller {votes}, {how}."


def _row(point: Simulation, found: Estimate) -> tuple[str, ...]:
    theory = "" if found.theory is None else f"{found.theory:#.5g}"
    numbers = f"{found.estimate:#.5g}", f"{found.stderr:.2g}", theory
    return f"{point.labellers:,}", f"{point.responses:,}", *numbers, found.basis or ""
