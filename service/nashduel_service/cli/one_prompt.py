"""The analysis of a file that is one prompt, where names say more than counts of prompts."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from nashduel_service.cli.alignment_summary import largest
from nashduel_service.cli.terminal import printable
from nashduel_service.errors import shorten

_NAMES_SHOWN = 8


def one_prompt_rows(result: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    tournament, names = result["tournament"], result["responses"]
    if result["id"] is not None:
        yield "Prompt", printable(shorten(result["id"]))
    yield "Responses", f"{len(names):,}, with {result['coverage']:.0%} of their pairs compared"
    if (winner := tournament["condorcet_winner"]) is not None:
        yield "Winner", printable(shorten(winner))
    if cycle := tournament["cycle"]:
        ring = [printable(shorten(name)) for name in [*cycle, cycle[0]][:_NAMES_SHOWN]]
        yield "A cycle", " beats ".join(ring + ["…"] * (len(cycle) >= _NAMES_SHOWN))
    policies = {"Nash policy": result["nash"]["policy"], "Matching target": result["target"]}
    for label, policy in policies.items():
        shares = Counter({name: p for name, p in zip(names, policy, strict=True) if p and p > 5e-4})
        yield label, largest(shares, "{:.1%}")
