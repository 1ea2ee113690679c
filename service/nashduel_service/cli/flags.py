"""The flags that several commands take. One left at None is not passed to the operation."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer


def flag(description: str, **details: Any) -> Any:
    return typer.Option(help=description, **details)


File = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="Preferences in CSV, JSON, Parquet, Arrow, xlsx, .npy or PrefLib. Several files or a "
        "folder are one data set, and - is standard input.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the REST body and nothing else.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Write results to .jsonl, .parquet or .csv.")
]
Report = Annotated[Path | None, flag("Write a report that works offline.", metavar="OUT.html")]
Columns = Annotated[list[str] | None, flag("The column that plays a role.", metavar="ROLE=NAME")]
Responses = Annotated[
    Path | None,
    flag("A table with each prompt and response's reward, policy_logprob or reference_logprob."),
]
ResponsesColumns = Annotated[
    list[str] | None, flag("The column of --responses that plays a role.", metavar="ROLE=NAME")
]
Encoding = Annotated[str, flag("The text encoding of the files.")]

Prior = Annotated[float | None, flag("Votes added to each compared pair in the fit; 0 by default.")]
Unranked = Annotated[
    Literal["skip", "last"] | None,
    flag("Skip the responses that a ranking leaves out (the default), or tie them last."),
]
Missing = Annotated[
    Literal["fit", "tie"] | None,
    flag("Fill uncompared pairs from the fit (the default), or as ties."),
]
OnError = Annotated[
    Literal["fail", "report"] | None,
    flag("Fail at a bad prompt (the default), or report it and go on."),
]

MaxPairs = Annotated[
    int | None, flag("The most pairs of a prompt that the judge compares; by default all.")
]

Objective = Annotated[
    str | None,
    flag("preference_matching (the default), conditional, pmo, rlhf, psi_po or nash."),
]
Alpha = Annotated[
    float | None,
    flag("For conditional, a threshold on the reference. For pmo, the weight of entropy (1)."),
]
LogAlpha = Annotated[float | None, flag("For conditional, that threshold's logarithm.")]
Beta = Annotated[float | None, flag("For rlhf and pmo, the weight of the KL penalty (1).")]
Tau = Annotated[
    float | None, flag("The game's KL penalty: 0 by default, 1 for psi_po and 0.1 for nash_rs.")
]
Psi = Annotated[
    str | None,
    flag("The game's payoff: identity (the default), logit, sign, or a table in JSON."),
]
