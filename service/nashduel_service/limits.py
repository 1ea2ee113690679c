"""How much work one input may ask for."""

from dataclasses import dataclass

MAX_RESPONSES = 2_000
# Whole numbers are exact up to here, and no sum of such weights can overflow.
MAX_WEIGHT = 1e15


@dataclass(frozen=True)
class Limits:
    """The limits on requests. Files have none but `MAX_RESPONSES`."""

    body_bytes: int = 64 * 2**20
    prompts: int = 100_000
    matrix_cells: int = 32_000_000
    ranked_pairs: int = 500_000_000
    concurrent_requests: int = 4
