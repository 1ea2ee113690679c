"""`nashduel analyze`."""

from typing import Annotated, Literal

import typer

from nashduel_service.cli import shared


def analyze(
    file: shared.File,
    as_json: shared.AsJson = False,
    output: shared.Output = None,
    column: shared.Columns = None,
    tau: Annotated[
        float | None, typer.Option(help="The weight of the Nash game's KL penalty; 0 by default.")
    ] = None,
    prior: Annotated[
        float | None,
        typer.Option(help="Votes added to each compared pair in the fit; 0 by default."),
    ] = None,
    unranked: Annotated[
        Literal["skip", "last"] | None,
        typer.Option(
            help="Skip the responses that a ranking leaves out (the default), or tie them last."
        ),
    ] = None,
    missing: Annotated[
        Literal["fit", "tie"] | None,
        typer.Option(help="Fill uncompared pairs from the fit (the default), or as ties."),
    ] = None,
    on_error: Annotated[
        Literal["fail", "report"] | None,
        typer.Option(help="Fail at a bad prompt (the default), or report it and go on."),
    ] = None,
    encoding: shared.Encoding = "utf-8",
    cache_dir: shared.CacheDir = None,
) -> None:
    """Find each prompt's winner or cycle, Nash policy, Bradley–Terry fit and matching target."""
    from nashduel_service.cli.summary import show_analysis
    from nashduel_service.operations.analyze import ANALYZE

    shared.run_on_file(
        ANALYZE,
        show_analysis,
        file=file,
        as_json=as_json,
        output=output,
        column=column,
        encoding=encoding,
        cache_dir=cache_dir,
        tau=tau,
        prior=prior,
        unranked=unranked,
        missing=missing,
        on_error=on_error,
    )
