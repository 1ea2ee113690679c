"""Users' text and numbers, as a page shows them. The templates do the escaping."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from math import isfinite

from nashduel_service.errors import shorten

LONGEST_NAME = 100
GAP = " […] "
"""Stands for the part of a text that `abridge` leaves out."""

# Control characters, and halves of surrogate pairs.
_UNREADABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_ISOLATE, _END_OF_ISOLATE = "\u2068", "\u2069"
_ISOLATES = re.compile("[\u2066-\u2069]")
# The blocks of right-to-left scripts, and the marks that set a direction.
_HAS_DIRECTION = re.compile(
    "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefe\U00010800-\U00010fff\U0001e800-\U0001efff"
    "\u200e\u200f\u202a-\u202e\u2066-\u2069]"
)
_BEFORE_DIFFERENCE, _AFTER_DIFFERENCE = 20, 40
_MOST_DIFFERENCES = 4


def readable(text: str, length: int = LONGEST_NAME) -> str:
    """One short line, whose direction cannot affect the text around it."""
    return _isolated(_UNREADABLE.sub("\ufffd", shorten(" ".join(text.split()), length)))


def _isolated(text: str) -> str:
    """An isolate confines every direction mark, as long as the isolates within it pair up."""
    if not _HAS_DIRECTION.search(text):
        return text
    depth = 0

    def keep_if_paired(mark: re.Match[str]) -> str:
        nonlocal depth
        if mark[0] == _END_OF_ISOLATE and not depth:
            return ""
        depth += -1 if mark[0] == _END_OF_ISOLATE else 1
        return mark[0]

    inner = _ISOLATES.sub(keep_if_paired, text)
    return _ISOLATE + inner + _END_OF_ISOLATE * (depth + 1)


def abridge(texts: Sequence[str], length: int = LONGEST_NAME) -> list[str]:
    """Each text's opening and, for those that open alike, the places where they differ.

    >>> abridge(["Dear reader, " * 9 + "yes.", "Dear reader, " * 9 + "no.", "Hello there"], 5)
    ['Dear  […] eader, Dear reader, yes.', 'Dear  […] eader, Dear reader, no.', 'Hello…']
    """
    shown, ends = [text[:length] for text in texts], [length] * len(texts)
    alike: Sequence[int] = range(len(texts))
    for _ in range(_MOST_DIFFERENCES):
        groups = defaultdict(list)
        for k in alike:
            groups[shown[k]].append(k)
        alike = []
        for group in (group for group in groups.values() if len(group) > 1):
            first, last = min(texts[k] for k in group), max(texts[k] for k in group)
            if first == last:
                continue
            place = _first_difference(first, last)
            for k in group:
                start, end = max(ends[k], place - _BEFORE_DIFFERENCE), place + _AFTER_DIFFERENCE
                shown[k] += GAP * (start > ends[k]) + texts[k][start:end]
                ends[k] = end
            alike += group
    return [x + "…" * (end < len(text)) for x, end, text in zip(shown, ends, texts, strict=True)]


def _first_difference(a: str, b: str) -> int:
    return bisect_left(range(len(a) + 1), True, key=lambda k: a[: k + 1] != b[: k + 1])


def number(value: float) -> str:
    """A count in full, and anything else to three figures.

    >>> [number(x) for x in (12345, 351.7, 12, 1.897, 0.00012345)]
    ['12,345', '352', '12', '1.90', '0.000123']
    """
    return f"{value:,.0f}" if abs(value) >= 99.95 or value % 1 == 0 else f"{value:#.3g}"


def amount(count: float) -> str:
    """A count that need not be whole, such as a mean.

    >>> [amount(x) for x in (12345, 2.5, 346.96, 0.04)]
    ['12,345', '2.5', '347', '0.04']
    """
    return f"{count:.2g}" if count < 1 else f"{count:,.1f}".removesuffix(".0")


def score(votes: float) -> str:
    """Votes won, with the half that a tie leaves.

    >>> [score(x) for x in (0.5, 10.5, 3)]
    ['½', '10½', '3']
    """
    return re.sub(r"^0\.5$|\.5$", "½", amount(votes))


def nats(misfit: float) -> str:
    """Four figures, which tell a misfit from the noise beside it.

    >>> [nats(x) for x in (1.8973, 14.5663, 0.00001234, 12345.6, 1e-17)]
    ['1.897', '14.57', '0.00001234', '12,350', '0']
    """
    return f"{float(f'{misfit:.4g}'):,.9f}".rstrip("0").rstrip(".")


def percent(share: float, places: int = 0) -> str:
    """Never 0% or 100% by rounding alone.

    >>> [percent(x) for x in (0, 0.0001, 0.051, 0.5, 0.999, 1)]
    ['0%', '<1%', '5%', '50%', '>99%', '100%']
    >>> percent(0.0001, places=1)
    '<0.1%'
    """
    if not isfinite(share):
        return "unknown"
    share, least = round(share, 9), 0.01 / 10**places
    if 0 < share < least:
        return f"<{least:.{places}%}"
    return f">{1 - least:.{places}%}" if 1 - least < share < 1 else f"{share:.{places}%}"


def interval(lower: float | None, upper: float | None, style: str) -> str:
    low = "−∞" if lower is None else format(lower, style)
    return f"{low} to {'∞' if upper is None else format(upper, style)}"


def counted(count: float, noun: str) -> str:
    return f"{amount(count)} {noun}{'s' * (amount(count) != '1')}"


def some_of(names: Sequence[str], most: int) -> str:
    """The first names, and a count of the rest.

    >>> some_of(["ann", "bo", "cy"], 2)
    'ann, bo and 1 more'
    """
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)
