"""Users' text and numbers, as a page shows them. The templates do the escaping."""

import re
from math import isfinite

from nashduel_service.errors import shorten

LONGEST_TEXT = 200
LONGEST_NAME = 100

# Control characters, halves of surrogate pairs, and the marks that turn later text around.
_UNREADABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def readable(text: str, length: int = LONGEST_NAME) -> str:
    return _UNREADABLE.sub("\ufffd", shorten(" ".join(text.split()), length))


def number(value: float) -> str:
    """A count in full, and anything else to three figures.

    >>> [number(x) for x in (12345, 351.7, 12, 1.897, 0.00012345)]
    ['12,345', '352', '12', '1.90', '0.000123']
    """
    return f"{value:,.0f}" if abs(value) >= 99.95 or value % 1 == 0 else f"{value:#.3g}"


def percent(share: float) -> str:
    """Never 0% or 100% by rounding alone.

    >>> [percent(x) for x in (0, 0.0001, 0.051, 0.5, 0.999, 1)]
    ['0%', '<1%', '5%', '50%', '>99%', '100%']
    """
    if not isfinite(share):
        return "unknown"
    share = round(share, 9)
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def interval(lower: float | None, upper: float | None, style: str) -> str:
    low = "−∞" if lower is None else format(lower, style)
    return f"{low} to {'∞' if upper is None else format(upper, style)}"


def counted(count: float, noun: str) -> str:
    amount = f"{count:,.1f}".removesuffix(".0")
    return f"{amount} {noun}{'s' * (amount != '1')}"
