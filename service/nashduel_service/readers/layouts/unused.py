"""Refuses a column that plays no role and could change the answer, until it is used or ignored.

1. `suspect` picks columns by their headers, so that the readers keep them.
2. `check_cells` refuses what a single cell shows, such as an `n` that is not 1, and replaces the
   other suspect columns with hashes, each named for the test that it still needs.
3. `check_prompts` runs those tests once rows are grouped: `differs` fails on any difference within
   a prompt, `groups` on a split into groups of comparisons, and a role's name on a difference
   within one response. `round` is `differs`, unless the same texts come with several values.

An export is stricter: context that is `needed` is refused if it has any value.
"""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.ragged import Ints
from nashduel_service.readers.layouts import identity
from nashduel_service.readers.layouts.roles import (
    ID_WORDS,
    ROLES,
    TEXT_WORDS,
    Purpose,
    plain,
    words,
)
from nashduel_service.readers.table import RoleTable

UNUSED = "unused "
"""Starts the role of a suspect column, which goes on with its kind and its header."""
CHECKPOINT = f"{UNUSED}checkpoint "
"""Starts the role of a column beside samples that may say which checkpoint drew them."""

# A header is known by its last word, once those that any column may end with are gone.
_SUFFIXES = {
    *ID_WORDS,
    *("text", "name", "url", "path", "description", "statement", "body", "content", "title"),
}
_LANGUAGE = re.compile("(?!ms|ts|at|by)[a-z]{2}")
_CONTEXT = {
    *("turn", "input", "context", "history", "messages", "conversations", "tools", "persona"),
    *("passage", "document", "article", "image", "images", "systemprompt", "systemmessage"),
}
_MEDIA = {"image", "images", "video", "videos", "audio", "audios"}
_ASKS = {"prompt", "prompts", "question", "questions", "query", "instruction", "instructions"}
_PROMPT = {
    *_ASKS,
    *("queries", "inputs", "task", "problem", "topic", "scenario", "conversation", "dialog"),
    *("dialogue", "post", "doc", "segment", "sentence", "src", "q", "qid", "pid", "sourcetext"),
    *("text", "usermessage", "request", "utterance", "item", "example", "premise", "claim"),
}
_CRITERIA = {"criterion", "criteria", "aspect", "dimension"}
_CHECKPOINTS = {
    *("model", "checkpoint", "ckpt", "step", "epoch", "iteration", "run", "revision", "version"),
    *("generator", "policy", "adapter", "experiment", "variant", "temperature", "temp"),
}
_VERDICTS = {
    *("winner", "won", "wins", "vote", "votes", "result", "outcome", "decision", "better", "best"),
    *("pick", "selected", "preference", "judgement", "judgment", "rank", "rating", "score"),
}
_ARENA = {"anony", "tstamp"}
_SYSTEM = {"system", "sys", "developer", "systemmsg", "developermessage"}
_SIDES = {"a": "a", "1": "a", "left": "a", "b": "b", "2": "b", "right": "b"}
_REMARKS = "note|comment|remark|reason|rationale|expla|justif|feedback|critique|review|why|judg"
_NOTES = re.compile(
    f"{_REMARKS}|descri|agent|annot|label|worker|rater|voter|time|date|model|chosen|rejected"
    "|response|answer|output"
)
_SENTENCE = (
    r'\p{L}+,? +\p{L}+,? +\p{L}|\p{L} +\S+ +\S.*[.!]\s*$|[?？。！]\s*$|"(role|from)"\s*:'
    r"|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{8}"
)
_CELLS_SAMPLED = 256
_WORDS_OF_A_NAME = 6
_MANY_ROWS = 2**14
# Such as `n`, `total_votes` or `rater_count`, but neither `num_tokens` nor `rater_number`.
_COUNTED = (
    "(vote|voter|comparison|judge?ment|judge|rater|rating|annotator|annotation|label+er|worker)"
)
_HOW_MANY = "(n|nb|num|no|number|count|total)(of)?"
_COUNT = re.compile(
    f"{_HOW_MANY}{_COUNTED}s?|{_COUNTED}s|({_COUNTED}s?|total|row|pair)?(counts?|cnt|total|freq)"
    "|n|frequency|times|multiplicity|occurrences|.*weights?"
)
_PROBABILITY = {*map(plain, ROLES["probability"]), "softlabel", "pchosen", "probchosen"} - {"p"}
# For each kind that one cell can give away: what it may be, and the cells that change nothing.
_CELLS = {
    "weight": ("the number of votes that a row stands for", ("", "1")),
    "probability": ("the probability of a row's verdict", ("",)),
    "label": ("a verdict that overrules chosen and rejected", ("", "1", "true", "chosen")),
    "verdict": ("votes that a plan should start from; name their roles", ("",)),
    "tie": ("a mark of ties", ("", "0", "false", "no")),
}


def suspect(
    header: str, roles: Collection[str], has_prompt: bool, purpose: Purpose, headers: Sequence[str]
) -> str | None:
    """The role under which an unused column is carried along to be checked, if it needs to be."""
    name, stem = plain(header), _stem(header)
    like_prompt = not (_PROMPT | _CONTEXT - {"turn"}).isdisjoint([name, stem])
    kind = None
    if purpose == "plan" and _is_unread_verdict(header, roles):
        kind = "verdict"
    elif purpose == "export" and _is_context(header):
        kind = "needed"
    elif name in _SYSTEM:
        kind = "system"
    elif name in _CONTEXT or (stem in _CONTEXT and len(words(header)) == 2):
        counted = words(header)[0] in ("n", "num", "has", "is", "max", "total")
        # In Arena's battles, which have no prompt, `turn` is the length of a conversation.
        pooled = purpose == "leaderboard" or not _ARENA.isdisjoint(map(plain, headers))
        kind = None if counted or (stem == "turn" and not has_prompt and pooled) else "context"
    elif purpose not in ("leaderboard", "judge") and (split := _kind_of_split(header, has_prompt)):
        kind = split
    elif like_prompt and not has_prompt:
        kind = "prompt"
    elif purpose != "judge":
        kind = _kind_of_verdict(name, roles)
    if not kind and name and purpose != "leaderboard" and not re.search(_REMARKS, name):
        # A long header is a form's question, which may mention a model or an answer in passing.
        is_note = _NOTES.search(name) and len(words(header)) <= _WORDS_OF_A_NAME
        if like_prompt:
            kind = "prompt"
        elif _side(header, roles):
            kind = "response"
        elif not is_note and not (has_prompt and words(header)[-1] in ID_WORDS):
            kind = "sentences"
    return kind and f"{UNUSED}{kind} {header}"


def suspect_beside_samples(header: str, has_prompt: bool) -> str | None:
    """The role of a column that may name a checkpoint, or a prompt that would go unnoticed."""
    if _stem(header) in _CHECKPOINTS or plain(header) == "modelnameorpath":
        return f"{CHECKPOINT}{header}"
    return f"{UNUSED}prompt {header}" if plain(header) == "id" and not has_prompt else None


def _is_unread_verdict(header: str, roles: Collection[str]) -> bool:
    """Whether a column of a table that was read as unlabelled may hold its labels."""
    labelled = {"winner", "chosen", "probability", "wins_a", "rank_a", "score_a", "rank", "score"}
    return labelled.isdisjoint(roles) and not _VERDICTS.isdisjoint(words(header))


def _is_context(header: str) -> bool:
    """Whether a header says that a column holds a part of what the responses answer."""
    said, known = words(header), (_CONTEXT | _MEDIA | _SYSTEM) - {"turn"}
    about_it = {*ID_WORDS, "n", "num", "has", "is", "max", "total", "chosen", "rejected"}
    is_named = plain(header) in known or (_stem(header) in known and len(said) == 2)
    return is_named and about_it.isdisjoint(said)


def _kind_of_split(header: str, has_prompt: bool) -> str | None:
    """The kind of a column whose short labels may stand for different questions."""
    name = "".join(word for word in words(header) if word not in _SUFFIXES)
    if name in _CRITERIA or (name in ("testcase", "case") and not has_prompt):
        return "context"
    if has_prompt:
        return "round" if name == "round" else None
    return "sample" if name == "sample" else None


def _stem(header: str) -> str:
    """The word that says what a column holds: `question` in `question_text_en`."""
    found = [word for word in words(header) if word not in _SUFFIXES]
    while len(found) > 1 and _LANGUAGE.fullmatch(found[-1]):
        found.pop()
    return found[-1] if found else ""


def _side(header: str, roles: Collection[str]) -> str | None:
    """The role whose texts a column may hold, as `summary_a` or `output` may."""
    said = words(header)
    if "response" in roles:
        gold = not {"reference", "gold", "expected", "correct"}.isdisjoint(said)
        return "response" if said[-1] in (*TEXT_WORDS, "reply") and not gold else None
    return next((_SIDES[word] for word in said if _SIDES.get(word) in roles), None)


def _kind_of_verdict(name: str, roles: Collection[str]) -> str | None:
    if "response" in roles and {"labeller", "ranking"}.isdisjoint(roles):
        return None
    is_sum = "wins_a" in roles or (name == "total" and not {"winner", "chosen"} & {*roles})
    if _COUNT.fullmatch(name) and ("weight" in name or not is_sum):
        return "weight"
    if name in _PROBABILITY and ("winner" in roles or "chosen" in roles):
        return None if "probability" in roles else "probability"
    if "chosen" in roles and name in ("label", "preference"):
        return "label"
    return "tie" if name in ("tie", "istie") and ("winner" in roles or "chosen" in roles) else None


def check_cells(table: RoleTable, optional: Collection[str], has_prompt: bool) -> RoleTable:
    """Refuse what one cell gives away, and keep a hash of the columns for `check_prompts`.

    Args:
        table: A block of rows, with its suspect columns.
        optional: The layout's optional roles, which an error may offer.
        has_prompt: Whether the rows have a prompt, which their responses may have implied.
    """
    suspects = [role for role in table.headers if role.startswith(UNUSED)]
    sides = {_side(table.headers[role], table.headers) for role in suspects}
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
        if kind in _CELLS:
            if column.dtype == pl.String:
                _check_neutral(table, kind, header, column, optional)
            continue
        may_be_author = "response" in table.headers or plain(header) != "system"
        if plain(header) in _SYSTEM and column.dtype == pl.String and may_be_author:
            # It is as often the name of a response's author. A message has words.
            message = column.str.contains(r"\S\s+\S+\s+\S|\s\S+[.!]$")
            column = column.zip_with(message, pl.Series([""]))
        if kind == "needed":
            _check_empty(table, header, column)
        hashed, test = column.hash(), "differs"
        if kind == "response":
            test = _side(header, table.headers) or ""
            if test in table.texts:
                continue
        elif kind == "round":
            test = kind
        elif kind == "sample":
            # It may only number the rows, unless each sample has texts of its own.
            test = "round" if table.texts and not has_prompt else "groups"
        elif has_prompt and kind in ("prompt", "sentences"):
            test = "differs" if kind == "prompt" and _is_a_prompt(header, column) else "groups"
        if test == "groups" and len(hashed) > _MANY_ROWS and hashed.n_unique() == len(hashed):
            continue  # Each row's own id, which need not be carried any further.
        if kind == "response" or (has_prompt and kind in ("prompt", "sentences")):
            filled = column != "" if column.dtype == pl.String else column.is_not_null()
            hashed = hashed.set(~filled, None)
        hashes.append(hashed.alias(f"{UNUSED}{test} {header}"))
    headers = {role: name for role, name in table.headers.items() if role not in suspects}
    return replace(table, cells=table.cells.drop(suspects).with_columns(hashes), headers=headers)


def is_harmless(role: str, column: pl.Series) -> bool:
    """Whether a column is suspected only of holding sentences, and does not."""
    return role.startswith(f"{UNUSED}sentences ") and not _holds_sentences(column)


def _check_neutral(
    table: RoleTable, kind: str, header: str, column: pl.Series, optional: Collection[str]
) -> None:
    meaning, neutral = _CELLS[kind]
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
    if _stem(header) in _MEDIA:
        raise _refusal(header, "an export holds no images, video or audio", None, row)
    use = flags("prompt", [*identity.prompt_headers(table.headers), header])
    raise _refusal(header, "may be a part of the prompt that the export would lack", use, row)


def _is_a_prompt(header: str, column: pl.Series) -> bool:
    """Whether a column beside the prompt's own is plainly more of it, as `user_message` is.

    A longer header, such as `game1_user_prompt`, a bare `text` and a list of messages often hold a
    row's responses as well, and so differ in every row.
    """
    said = [word for word in words(header) if word not in _SUFFIXES]
    if column.dtype != pl.String or not 0 < len(said) <= 2:
        return False
    worded = _stem(header) in _ASKS or plain(header) == "usermessage"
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
    for header, row in differing.items():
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
        if plain(header) in (_CONTEXT | {"system"}) - {"turn"}:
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
