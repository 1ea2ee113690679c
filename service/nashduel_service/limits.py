"""How much work one input may ask for, and how much a service holds at once."""

from dataclasses import dataclass

MAX_RESPONSES = 2_000
# Whole numbers are exact up to here, and no sum of such weights can overflow.
MAX_WEIGHT = 1e15


@dataclass(frozen=True)
class Limits:
    """The limits on requests. Files have none but `MAX_RESPONSES`."""

    body_bytes: int = 64 * 2**20
    """Of a request. Arrow must also fit once it is decompressed."""
    prompts: int = 100_000
    """In a request."""
    prompt_values: int = 5_000_000
    """The names, numbers and lists of one prompt."""
    matrix_cells: int = 32_000_000
    """The square of each prompt's responses, summed over a request. Steps and draws multiply it."""
    ranked_pairs: int = 500_000_000
    """The pairs within each ranking or list of scores, summed over a request."""
    drawn_bytes: int = 128 * 2**20
    """The draws of a request, each at the length of its prompt's longest name and 26 more."""
    judge_calls: int = 4096
    """Of a request: two for each pair with a chat judge, or one for each text with a model."""
    text_length: int = 100_000
    """The characters of a prompt's text, or of a response's."""
    request_timeout: float = 60.0
    """The seconds from a request's headers to its answer."""
    bytes_in_flight: int = 512 * 2**20
    """The bodies and answers held at once. More get status 429."""
    judge_calls_in_flight: int = 16_384
    """The judge's calls that are waiting or running. More get status 429."""
    queued_requests: int = 1024
    """The requests waiting in each lane but the large one. More get status 429."""
    queued_large_requests: int = 32
    large_requests: int = 2
    """The large requests computed at once."""
