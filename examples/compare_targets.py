"""Compare where RLHF, preference matching and Nash would take a policy, on a file of votes.

python examples/compare_targets.py examples/votes.csv
"""

import sys
from typing import Any

from nashduel_service import InputError, diversity, targets

OBJECTIVES: dict[str, dict[str, Any]] = {
    "RLHF, β = 0": {"objective": "rlhf", "beta": 0},
    "RLHF, β = 0.1": {"objective": "rlhf", "beta": 0.1},
    "Matching": {"objective": "preference_matching"},
    "Nash, τ = 0": {"objective": "nash"},
    "Nash, τ = 0.1": {"objective": "nash", "tau": 0.1},
}


def audit(file: str, options: dict[str, Any]) -> dict[str, str]:
    """Take the objective's target as a policy, and measure it against the matching target."""
    weights = targets(file, **options).table
    if weights["prompt"].has_nulls():
        weights = weights.drop("prompt")
    answer = diversity(file, responses=weights, responses_columns={"policy": "weight"})
    summary = answer.summary.model_dump()
    return {
        "Collapse rate": shown(summary["collapse_rate"], ".1%"),
        "Minority retention": shown(summary["minority_retention"]["mean"], ".1%"),
        "Exploitability": shown(summary["exploitability"]["mean"], ".4f"),
        # A pair with no mass on either side cannot count as collapsed, so this stands beside it.
        "Effective responses": shown(summary["effective_responses"]["mean"], ".2f"),
    }


def shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def main(file: str) -> None:
    columns = {name: audit(file, options) for name, options in OBJECTIVES.items()}
    print(" " * 19, *(f"{name:>14}" for name in columns))
    for measure in columns["Matching"]:
        print(f"{measure:19}", *(f"{column[measure]:>14}" for column in columns.values()))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python examples/compare_targets.py FILE")
    try:
        main(sys.argv[1])
    except InputError as error:
        sys.exit(str(error))
