"""Refuses a request whose work is out of bounds, before any of it is done."""

from nashduel_service.data.batch import Batch
from nashduel_service.errors import Fault, InputError
from nashduel_service.limits import Limits
from nashduel_service.ragged import equal_runs


def check_limit(amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        message = f"this makes {amount:,} {unit} and the limit is {limit:,}; send fewer at a time"
        raise InputError(Fault(message, "prompts"))


def check_budget(batch: Batch, limits: Limits) -> None:
    cells = int(batch.sizes @ batch.sizes)
    check_limit(cells, limits.matrix_cells, "matrix cells (responses squared, over all prompts)")
    lengths = (equal_runs(marks.ballot).lengths for marks in batch.ballots)
    pairs = sum(int(length @ (length - 1)) // 2 for length in lengths)
    check_limit(pairs, limits.ranked_pairs, "pairs within rankings and ratings")
