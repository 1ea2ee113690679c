"""Reads prompts from JSON.

`split_request` cuts a body into undecoded prompts and options, within the limits on its size.
`read_prompts` decodes prompts with msgspec, flattens them into columns and validates them.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, reduce
from itertools import chain
from operator import attrgetter, or_
from types import GenericAlias, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
from msgspec import NODEFAULT
from pydantic import BaseModel

from nashduel_service.data.batch import NumberLists, RankingRows, RawBatch, Votes
from nashduel_service.data.budget import check_limit
from nashduel_service.data.validate import Faults, Validated, by_prompt, validate
from nashduel_service.errors import Fault, InputError, shorten
from nashduel_service.ragged import Ints, Ragged, Segments, Texts, lengths_of
from nashduel_service.schemas.prompts import (
    FIELD_TYPES,
    FLAT,
    NUMBERS,
    SINGLE_TEXTS,
    TEXT_LISTS,
    Comparison,
    Name,
    Prompt,
)

SHARES = {"a": 1.0, "b": 0.0, "tie": 0.5}
"""The part of a comparison's weight that each `winner` gives to side a."""
WINNERS_ONLY = 'must be "a", "b" or "tie"'
FINITE_ONLY = "a number must be finite; write null for a missing value"
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
_UNKNOWN = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)
_OFFSET = re.compile(r"\(byte (\d+)\)")
_NOT_FINITE = re.compile(rb"-?(NaN|Infinity)")
_SHAPE = 'a request is a JSON object such as {"prompts": [{"rankings": [["a", "b"]]}]}'
HARMLESS_BYTES = 2**20
"""Splitting a shorter body cannot take much time or memory, whatever it holds."""
_OPTION_VALUES = 10_000


def _struct(name: str, model: type[BaseModel], types: Mapping[str, Any]) -> Any:
    """The msgspec equivalent of a published model, with its fields in the order of `types`."""
    members = [
        (key, _decoded_type(kind), NODEFAULT if field.is_required() else field.default)
        for key, kind in types.items()
        for field in [model.model_fields[key]]
    ]
    return msgspec.defstruct(name, members, forbid_unknown_fields=True, gc=False)


def _decoded_type(kind: Any) -> Any:
    """A published type without its bounds. The validator checks those, for every format."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _decoded_type(arguments[0])
    if origin in (Union, UnionType):
        return reduce(or_, map(_decoded_type, arguments))
    if origin is list:
        item = _decoded_type(arguments[0])
        return GenericAlias(list, item | None if item is float else item)
    return _Comparison if kind is Comparison else kind


_Comparison = _struct("Comparison", Comparison, get_type_hints(Comparison))
_Prompt = _struct("Prompt", Prompt, FIELD_TYPES)


class _IdOnly(msgspec.Struct):
    id: Name | None = None


class _Request(msgspec.Struct):
    prompts: msgspec.Raw = msgspec.Raw(b"[]")


_PROMPT = msgspec.json.Decoder(_Prompt)
# Most votes name no labeller, and are read a tenth faster without a place for one.
_AnonymousVote = _struct(
    "Comparison",
    Comparison,
    {name: kind for name, kind in get_type_hints(Comparison).items() if name != "labeller"},
)
_ANONYMOUS_PROMPT: msgspec.json.Decoder[Any] = msgspec.json.Decoder(
    msgspec.defstruct(
        "Prompt",
        [("comparisons", GenericAlias(list, _AnonymousVote) | None, None)],
        bases=(_Prompt,),
    )
)


_REQUEST = msgspec.json.Decoder(_Request)


class _Names(dict[Name, int]):
    """Gives each name a number on first sight. The number 7 and the text "7" are one name."""

    def __init__(self) -> None:
        self.texts: list[str] = []

    def __missing__(self, name: Name) -> int:
        if isinstance(name, str):
            self[name] = len(self.texts)
            self.texts.append(name)
        else:
            self[name] = self[str(name)]
        return self[name]

    def encode(self, names: Iterable[Name]) -> Ints:
        return np.fromiter(map(self.__getitem__, names), np.int64)


def split_request(
    body: bytes, max_prompts: int | None = None
) -> tuple[list[msgspec.Raw], dict[str, Any]]:
    """A request's prompts, not yet decoded, and its options."""
    members = _members(body, max_prompts)
    if "prompts" not in members:
        raise InputError(Fault(f"is missing; {_SHAPE}", "prompts"))
    with well_formed("prompts"):
        prompts = _ARRAY.decode(members.pop("prompts"))
    if max_prompts is not None:
        check_limit(len(prompts), max_prompts, "prompts")
    return prompts, _options(members)


def decode_options(body: bytes) -> dict[str, Any]:
    """A request that has no prompts."""
    return _options(_members(body, max_prompts=0))


def _members(body: bytes, max_prompts: int | None) -> dict[str, msgspec.Raw]:
    with well_formed():
        try:
            if max_prompts is not None:
                check_member_counts(body, max_prompts)
            return _OBJECT.decode(body)
        except msgspec.ValidationError:
            raise InputError(_SHAPE) from None
        except msgspec.DecodeError as error:
            _locate_non_finite(body, error, max_prompts)
            raise


def _options(members: dict[str, msgspec.Raw]) -> dict[str, Any]:
    check_options(members.values())
    options = {}
    for name, text in members.items():
        with well_formed(shorten(name)):
            options[name] = msgspec.json.decode(text)
    return options


def read_prompts(
    texts: Sequence[msgspec.Raw | bytes], report: bool, rows: Sequence[int] | None = None
) -> Validated:
    """Decode and validate prompts.

    Args:
        texts: One JSON object for each prompt.
        report: Whether a bad prompt becomes a fault. Otherwise it raises `InputError`.
        rows: Each prompt's line in its file, for messages.
    """
    prompts, faults = decode_prompts(texts, report, rows)
    given, values = {}, {}
    columns = zip(*map(msgspec.structs.astuple, prompts), strict=True)
    for name, column in zip(FIELD_TYPES, columns, strict=False):
        if name != "id" and column.count(None) < len(column):
            given[name] = np.array([i for i, value in enumerate(column) if value is not None])
            values[name] = [value for value in column if value is not None]

    names = _Names()
    declared = votes = ranked = None
    if "responses" in given:
        sizes = np.zeros(len(prompts), np.int64)
        sizes[given["responses"]] = _segments(values["responses"]).lengths
        declared = Ragged(names.encode(chain.from_iterable(values["responses"])), Segments(sizes))
    if "comparisons" in given:
        votes = _votes(given["comparisons"], values["comparisons"], names)
    if "rankings" in given:
        ranked = _rankings(given["rankings"], values["rankings"], names)
    lines = {
        name: _lines(given[name], values[name], name in FLAT) for name in NUMBERS if name in given
    }
    words = {}
    for name in SINGLE_TEXTS:
        if name in given:
            words[name] = by_prompt(np.array(values[name], object), given[name], 1, len(prompts))

    def listed(name: str) -> Ragged:
        items, lengths = np.fromiter(chain(*values[name]), object), _segments(values[name]).lengths
        return by_prompt(items, given[name], lengths, len(prompts))

    words |= {name: listed(name) for name in TEXT_LISTS if name in given}
    known = np.array(names.texts, object)
    raw = RawBatch(faults.ids, known, given, declared, votes, ranked, lines, words)
    if "labellers" in given:
        who, rankings = listed("labellers"), np.array([len(x.rankings or ()) for x in prompts])
        who = replace(who, values=_labellers(who.values.tolist()))
        raw = replace(raw, labellers=who, rankings=rankings)
    return validate(raw, faults)


def decode_prompts(
    texts: Sequence[msgspec.Raw | bytes], report: bool, rows: Sequence[int] | None = None
) -> tuple[list[Any], Faults]:
    """Decode each prompt. One that cannot be decoded is a fault, and is left empty."""
    faults = Faults(np.empty(len(texts), object), report, rows=rows)
    prompts, decoder = [], _ANONYMOUS_PROMPT
    for index, text in enumerate(texts):
        try:
            try:
                prompt = decoder.decode(text)
            except msgspec.ValidationError:
                prompt = (decoder := _PROMPT).decode(text)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            prompt = _Prompt()
            faults.ids[index] = _id_of(text)
            faults.add(index, *_explain(error))
        else:
            faults.ids[index] = None if prompt.id is None else str(prompt.id)
        prompts.append(prompt)
    return prompts, faults


def _segments(lists: Sequence[Sequence[Any]]) -> Segments:
    return Segments(lengths_of(lists))


def _votes(prompts: Ints, lists: list[list[Any]], names: _Names) -> Votes:
    segments = _segments(lists)
    votes = list(chain.from_iterable(lists))
    who = []
    if any(isinstance(own[0], _Comparison) for own in lists if own):
        who = [getattr(vote, "labeller", None) for vote in votes]
    return Votes(
        prompts[segments.owner],
        segments.place,
        a=names.encode(map(attrgetter("a"), votes)),
        b=names.encode(map(attrgetter("b"), votes)),
        share=np.fromiter(map(SHARES.__getitem__, map(attrgetter("winner"), votes)), float),
        weight=np.fromiter(map(attrgetter("weight"), votes), float),
        labeller=_labellers(who) if who.count(None) < len(who) else None,
    )


def _labellers(names: list[Name | None]) -> Texts:
    """Each name as a text that its rows share. An empty one is anonymous."""
    texts = {name: None if name in (None, "") else str(name) for name in set(names)}
    return np.fromiter(map(texts.__getitem__, names), object, len(names))


def _rankings(prompts: Ints, lists: list[list[list[Any]]], names: _Names) -> RankingRows:
    per_prompt = _segments(lists)
    rankings = list(chain.from_iterable(lists))
    places = _segments(rankings)
    entries = list(chain.from_iterable(rankings))
    ballot, rank = places.owner, places.place
    if list in set(map(type, entries)):
        tiers = [entry if isinstance(entry, list) else [entry] for entry in entries]
        tier = _segments(tiers).owner
        ballot, rank, entries = ballot[tier], rank[tier], list(chain.from_iterable(tiers))
    prompt = prompts[per_prompt.owner]
    score = -rank.astype(float)
    return RankingRows(
        prompt[ballot], per_prompt.place[ballot], ballot, names.encode(entries), score
    )


def _lines(prompts: Ints, values: list[Any], vector: bool) -> NumberLists:
    heights = Segments(np.ones(len(values), np.int64)) if vector else _segments(values)
    lines = values if vector else list(chain.from_iterable(values))
    # NumPy reads None as NaN.
    return NumberLists(
        prompts, heights, _segments(lines), np.fromiter(chain.from_iterable(lines), float)
    )


@contextmanager
def well_formed(field: str | None = None, row: int | None = None) -> Iterator[None]:
    """Report text that is not the JSON it should be as bad input."""
    try:
        yield
    except RecursionError:
        raise InputError(Fault("the JSON is nested too deeply", field, row=row)) from None
    except UnicodeError:
        raise InputError(Fault("the text must be UTF-8", field, row=row)) from None
    except msgspec.DecodeError as error:
        raise InputError(Fault(_explain(error)[0], field, row=row)) from None


def _id_of(text: msgspec.Raw | bytes) -> str | None:
    try:
        found = msgspec.json.decode(text, type=_IdOnly).id
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return None if found is None else str(found)


def _explain(error: Exception) -> tuple[str, str | None]:
    """A decoder's complaint as a message and a field."""
    cause, _, place = str(error).partition(" - at `$")
    path = place.strip(".`") or None
    if unknown := _UNKNOWN.match(cause):
        known = Comparison.model_fields if path else FIELD_TYPES
        name = shorten(unknown[1])
        return f"unknown field; use {', '.join(known)}", f"{path}.{name}" if path else name
    if cause.startswith("Number out of range"):
        return FINITE_ONLY, path
    if "invalid character" in cause:
        return f"{cause}; note that NaN, Infinity and comments are not JSON", path
    if path and path.endswith(".winner"):
        return WINNERS_ONLY, path
    return shorten(cause, 200), path


def _locate_non_finite(body: bytes, error: msgspec.DecodeError, max_prompts: int | None) -> None:
    """Python writes NaN and Infinity, which are not JSON. Name the field that holds one."""
    offset = _OFFSET.search(str(error))
    if not offset or not _NOT_FINITE.match(body, int(offset[1])):
        return
    if max_prompts is not None and len(body) > HARMLESS_BYTES:
        raise InputError(f"{FINITE_ONLY} (byte {offset[1]})")
    overflowing = body.replace(b"NaN", b"1e999").replace(b"Infinity", b"1e999")
    decode_prompts(split_request(overflowing, max_prompts)[0], report=False)
    raise InputError(FINITE_ONLY)


def count_values(text: msgspec.Raw | bytes) -> int:
    """An upper bound on the names, numbers and lists in JSON text, without parsing it."""
    characters = np.frombuffer(text, np.uint8)
    return 1 + sum(int(np.count_nonzero(characters == mark)) for mark in b",[")


def check_member_counts(body: bytes, max_prompts: int) -> None:
    """Refuse too many prompts or option values, without creating an object for each."""
    if len(body) <= HARMLESS_BYTES:
        return
    prompts = _REQUEST.decode(body).prompts
    if len(body) - len(prompts) > HARMLESS_BYTES:
        _check_option_values(count_values(body) - count_values(prompts))
    if len(prompts) > 2 * max_prompts and _is_longer(prompts, max_prompts):
        message = f"there are more than the limit of {max_prompts:,} prompts; send fewer at a time"
        raise InputError(Fault(message, "prompts"))


def check_options(texts: Collection[msgspec.Raw]) -> None:
    long = (text for text in texts if len(text) > _OPTION_VALUES)
    _check_option_values(len(texts) + sum(map(count_values, long)))


def _check_option_values(values: int) -> None:
    if values > _OPTION_VALUES:
        raise InputError(f"the options hold more than {_OPTION_VALUES:,} values; check the body")


def _is_longer(array: msgspec.Raw, length: int) -> bool:
    try:
        _failing_after(length).decode(array)
    except msgspec.ValidationError as error:
        return str(error).endswith(f"`$[{length}]`")
    return True


@cache
def _failing_after(length: int) -> msgspec.json.Decoder[Any]:
    """A decoder that fails at item `length`.

    msgspec checks a list's length only after building it, but checks a tuple item by item.
    """
    impossible = Annotated[int, msgspec.Meta(gt=0, lt=0)]
    return msgspec.json.Decoder(GenericAlias(tuple, (*[msgspec.Raw] * length, impossible)))
