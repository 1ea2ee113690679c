"""Refuses a column that plays no role and could change the answer, until it is used or ignored.

`suspects` has picked such columns by their headers. They are checked in two steps:

1. `check_cells` refuses what a single cell shows, such as an `n` that is not 1. It replaces each
   other suspect column with its hashes, named for the test that it still needs.
2. `check_prompts` runs those tests once the rows are grouped into prompts.

| Test | Refuses a column that |
| --- | --- |
| `differs` | has two values within a prompt |
| `round` | likewise, unless the same texts come with several of its values |
| `groups` | splits a prompt into groups of comparisons |
| a role, such as `a` | has two values for one response in that role |
"""

import re
import shlex
from collections.abc import Collection, Sequence

import polars as pl

from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.ragged import Ints
from nashduel_service.readers.layouts import identity
from nashduel_service.readers.layouts.roles import ID_WORDS, ROLES, plain, words
from nashduel_service.readers.layouts.suspects import (
    CONTEXT_WORDS,
    MEDIA_WORDS,
    QUESTION_WORDS,
    SYSTEM_WORDS,
    UNUSED,
    main_words,
    side_of,
    stem_of,
)
from nashduel_service.readers.table import RoleTable

_SENTENCE = (
    r'\p{L}+,? +\p{L}+,? +\p{L}|\p{L} +\S+ +\S.*[.!]\s*$|[?？。！]\s*$|"(role|from)"\s*:'
    r"|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{8}"
)
_CELLS_SAMPLED = 256
_MANY_ROWS = 2**14
# For each kind that one cell can give away: what it may be, and the cells that change nothing.
_NEUTRAL_CELLS = {
    "weight": ("the number of votes that a row stands for", ("", "1")),
    "probability": ("the probability of a row's verdict", ("",)),
    "label": ("a verdict that overrules chosen and rejected", ("", "1", "true", "chosen")),
    "verdict": ("votes that a plan should start from; name their roles", ("",)),
    "tie": ("a mark of ties", ("", "0", "false", "no")),
}


def check_cells(table: RoleTable, optional: Collection[str], has_prompt: bool) -> RoleTable:
    """Refuse what one cell gives away, and keep a hash of the columns for `check_prompts`.

    Args:
        table: A block of rows, with its suspect columns.
        optional: The layout's optional roles, which an error may offer.
        has_prompt: Whether the rows have a prompt, which their responses may have implied.
    """
    suspects = [role for role in table.headers if role.startswith(UNUSED)]
    sides = {side_of(table.headers[role], table.headers) for role in suspects}
    hashes = []
    for role in suspects:
        kind, header, column = role.split()[1], table.headers[role], table.cells[role]
        if column.dtype == pl.Object:
            continue
        if kind == "response" and "response" not in sides and not sides >= {"a", "b"}:
            kind = "sentences"  # The texts of a pair come in two columns.
        # Under a header such as `output`, even a number is a text.
        by_cells = kind == "sentences" or (kind == "response" and "response" not in table.headers)
        if by_cells and not _holds_sentences(column):
            continue
        if not (column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration)):
            column = table.text(role)
        if kind in _NEUTRAL_CELLS:
            if column.dtype == pl.String:
                _check_neutral(table, kind, header, column, optional)
            continue
        may_be_author = "response" in table.headers or plain(header) != "system"
        if plain(header) in SYSTEM_WORDS and column.dtype == pl.String and may_be_author:
            # It is as often the name of a response's author. A message has words.
            message = column.str.contains(r"\S\s+\S+\s+\S|\s\S+[.!]$")
            column = column.zip_with(message, pl.Series([""]))
        if kind == "needed":
            _check_empty(table, header, column)
        hashed, test = column.hash(), _test_for(table, kind, header, column, has_prompt)
        if test in table.texts:
            continue  # That side's own texts already tell its responses apart.
        if test == "groups" and len(hashed) > _MANY_ROWS and hashed.n_unique() == len(hashed):
            continue  # Each row's own id, which need not be carried any further.
        if kind == "response" or (has_prompt and kind in ("prompt", "sentences")):
            filled = column != "" if column.dtype == pl.String else column.is_not_null()
            hashed = hashed.set(~filled, None)
        hashes.append(hashed.alias(f"{UNUSED}{test} {header}"))
    return table.without(*suspects).with_columns(*hashes)


def _test_for(table: RoleTable, kind: str, header: str, column: pl.Series, has_prompt: bool) -> str:
    if kind == "response":
        return side_of(header, table.headers) or ""
    if kind == "round":
        return "round"
    if kind == "sample":
        # It may only number the rows, unless each sample has texts of its own.
        return "round" if table.texts and not has_prompt else "groups"
    if has_prompt and kind in ("prompt", "sentences"):
        return "differs" if kind == "prompt" and _is_a_prompt(header, column) else "groups"
    return "differs"


def is_harmless(role: str, column: pl.Series) -> bool:
    """Whether a column is suspected only of holding sentences, and does not."""
    return role.startswith(f"{UNUSED}sentences ") and not _holds_sentences(column)


def _check_neutral(
    table: RoleTable, kind: str, header: str, column: pl.Series, optional: Collection[str]
) -> None:
    meaning, neutral = _NEUTRAL_CELLS[kind]
    matters = ~column.str.to_lowercase().str.strip_suffix(".0").is_in(neutral)
    if kind == "weight":
        matters &= column.str.contains(r"^[-+]?[\d.,]*\d([eE][-+]?\d+)?$")
    if not matters.any():
        return
    usable = kind in optional and kind not in table.headers
    if kind == "probability" and "winner" in table.headers:
        # The role is the chance that `a` wins. A confidence in the winner would reverse b's wins.
        winner = table.text("winner")
        for_a = [x for x in winner.unique() if plain(x) in map(plain, ROLES["a"])]
        a_won = winner.is_in(for_a) | (winner == table.text("a"))
        likely = column.str.replace(",", ".").cast(pl.Float64, strict=False) > 0.5
        usable = not (likely & ~a_won).any()
        meaning = "the probability that a wins" if usable else "a confidence in the winner"
    use = flags(kind, [header]) if usable else None
    raise _refusal(header, f"may be {meaning}", use, table.rows[matters.to_numpy().argmax()])


def _check_empty(table: RoleTable, header: str, column: pl.Series) -> None:
    """A trainer needs all of a prompt, even a part that tells no two rows apart."""
    filled = column.is_not_null()
    if isinstance(column.dtype, pl.List):
        filled &= column.list.len() > 0
    elif column.dtype in (pl.String, pl.Binary):
        filled &= ~column.cast(pl.Binary).is_in([b"", b"[]", b"{}", b'""'])
    if not filled.any():
        return
    row = table.rows[filled.to_numpy().argmax()]
    if stem_of(header) in MEDIA_WORDS:
        raise _refusal(header, "an export holds no images, video or audio", None, row)
    use = flags("prompt", [*identity.prompt_headers(table.headers), header])
    raise _refusal(header, "may be a part of the prompt that the export would lack", use, row)


def _is_a_prompt(header: str, column: pl.Series) -> bool:
    """Whether a column beside the prompt's own is plainly more of it, as `user_message` is.

    A longer header, such as `game1_user_prompt`, a bare `text` and a list of messages often hold a
    row's responses as well, and so differ in every row.
    """
    said = main_words(header)
    if column.dtype != pl.String or not 0 < len(said) <= 2:
        return False
    worded = stem_of(header) in QUESTION_WORDS or plain(header) == "usermessage"
    if worded and ID_WORDS.isdisjoint(words(header)):
        return bool(column.head(_CELLS_SAMPLED).str.contains(r"\p{L}").any())
    return _holds_sentences(column)


def _holds_sentences(column: pl.Series) -> bool:
    """Whether most cells read as a prompt would, under a header that says nothing."""
    if column.dtype.is_nested():
        return re.search(r"'(role|from)'", str(column.dtype)) is not None
    if column.dtype not in (pl.String, pl.Binary):
        return False
    sample = column.head(_CELLS_SAMPLED).cast(pl.Binary).to_list()
    found = pl.Series([x.decode(errors="replace") for x in sample if x], dtype=pl.String)
    return 2 * found.str.contains(_SENTENCE).sum() > len(sample)


def check_prompts(table: RoleTable, prompt: Ints, prompt_headers: Sequence[str]) -> None:
    """Refuse a suspect column that tells apart what would be read as one prompt or response."""
    differing = {}
    for name in table.cells.columns:
        if not name.startswith(UNUSED):
            continue
        _, test, header = name.split(" ", 2)
        frame = table.cells.with_columns(value=name, prompt=prompt, row=table.rows)
        within = ["prompt", test] if test in table.headers else ["prompt"]
        frame = frame.filter(pl.col("value").is_not_null())
        differs = pl.col("value") != pl.col("value").first().over(within)
        rows = frame.filter(differs)["row"]
        if not len(rows):
            continue
        if test in table.headers:
            cause = "differs between rows that would be read as one response"
            uses = [
                flags(side, [other.split(" ", 2)[2]])
                for other in table.cells.columns
                if other.startswith(UNUSED) and (side := other.split()[1]) in table.headers
            ]
            raise _refusal(header, cause, " ".join(uses), rows[0])
        split = frame.filter(differs.any().over("prompt"))
        if test == "round" and table.texts and _texts_recur(split, table.texts):
            continue
        if test != "groups" or _groups_rows(split):
            differing[header] = rows[0]
    if differing:
        header, row = next(iter(differing.items()))
        use = flags("prompt", [*prompt_headers, *differing])
        raise _refusal(header, "differs between rows that would be read as one prompt", use, row)


def _texts_recur(frame: pl.DataFrame, roles: Collection[str]) -> bool:
    """Whether most texts come in several rounds, which are then of labelling, and not of a chat."""
    texts = pl.concat(frame.select("prompt", "value", text=pl.col(role).hash()) for role in roles)
    return bool(
        texts.select((pl.col("value").n_unique().over("prompt", "text") > 1).mean() > 0.5).item()
    )


def _groups_rows(frame: pl.DataFrame) -> bool:
    """Whether most rows share their `value` with another comparison in their prompt.

    A part of the prompt does. A row's own id or note does not, nor does the id of a task that gave
    one pair to several workers, nor a text that only repeats one side.
    """

    def is_shared(unit: pl.Expr) -> pl.Expr:
        return unit.n_unique().over("prompt", "value") > 1

    sides = [pl.col(role).hash() for role in ("a", "b", "chosen", "rejected") if role in frame]
    if not sides:
        unit = next(role for role in ("ranking", "labeller", "response") if role in frame)
        shared = is_shared(pl.col(unit))
        return bool(frame.select(shared.mean() > 0.5).item())
    pair = sides[0] // 2 + sides[1] // 2
    of_neither_side = is_shared(sides[0]).any() & is_shared(sides[1]).any()
    return bool(frame.select((is_shared(pair).mean() > 0.5) & of_neither_side).item())


def check_beside_prompts(headers: Sequence[str]) -> None:
    """Where a row is a whole prompt, a model would not see the context in another column."""
    for header in headers:
        if plain(header) in (CONTEXT_WORDS | {"system"}) - {"turn"}:
            raise InputError(
                f"column {quote(header)} is not used, and may be a part of the prompt; put its "
                f"text in the prompt, or to leave it out add {flags('ignore', [header])}"
            )


def flags(role: str, headers: Sequence[str]) -> str:
    """The `--column` flags that give these columns a role, quoted for a shell."""
    # Headers match without their punctuation, so a control character can be left out.
    names = ("".join(x if x.isprintable() else " " for x in name) for name in headers)
    return " ".join(f"--column {shlex.quote(f'{role}={name}')}" for name in names)


def _refusal(header: str, cause: str, use: str | None, row: int) -> InputError:
    remedy = f"to use it add {use}, or " if use else "this layout cannot use it, so "
    message = f"column {quote(header)} is not used, and {cause}; {remedy}"
    return InputError(
        Fault(f"{message}to leave it out add {flags('ignore', [header])}", row=int(row))
    )
