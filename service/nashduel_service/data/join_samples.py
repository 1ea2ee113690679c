"""Joins a file of samples, such as a baseline's, to the prompts of an input."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from hashlib import blake2b
from itertools import chain
from tempfile import TemporaryFile, gettempdir
from unicodedata import normalize

import msgspec
import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.data.validate import Validated
from nashduel_service.errors import InputError, quote, shorten
from nashduel_service.ragged import Ragged, Segments, lengths_of

_TEXTS = msgspec.msgpack.Decoder(list[str])
_NAMES = {"baseline_texts": "the baseline", "samples": "the file of samples"}
_SEVERAL = -1
"""In the index, a key that several prompts have."""
_Key = tuple[str, bytes | None, bytes | None]
"""What is matched on, and the hashes of a prompt's id and of its text."""


class SampleTable:
    """Each prompt's samples, which wait in a temporary file until their prompt comes.

    Where both sides have a prompt's text it must agree, and ids only tell equal texts apart.
    Otherwise an id matches an id.
    """

    def __init__(self, field: str, batches: Iterable[Batch], warnings: Sequence[str] = ()) -> None:
        """Read all of the samples.

        Args:
            field: The field of a prompt that they become: `baseline_texts` or `samples`.
            batches: Prompts with `texts`.
            warnings: Those from reading them.
        """
        self._field, self._name, self.warnings = field, _NAMES[field], warnings
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ends, self._ids = [0], list[str]()
        self._index: dict[_Key, int] = {}
        for batch in batches:
            self._add(batch)
        self._used = np.zeros(len(self._ids), bool)
        self._prompts = Counter[bool]()
        """How many of the input's prompts had a match, and how many had none."""

    def _add(self, batch: Batch) -> None:
        if not batch.has_texts.all():
            raise InputError("must hold samples: rows of prompt and response, or lists of texts")
        texts = batch.texts["texts"] if len(batch) else Ragged(batch.ids, batch.responses.segments)
        for own, (name, text) in zip(texts.segments.slices(), _digests(batch), strict=True):
            keys: list[_Key] = [("both", name, text), ("id", name, None)]
            keys += [("text", None, text)] * (text is not None)
            keys += [("id alone", name, None)] * (text in (None, name))
            for key in keys:
                self._index[key] = _SEVERAL if key in self._index else len(self._ends) - 1
            try:
                written = self._file.write(msgspec.msgpack.encode(texts.values[own].tolist()))
            except OSError as error:
                message = f"cannot be kept in {gettempdir()}: {error.strerror}; set TMPDIR"
                raise InputError(message) from None
            self._ends.append(self._ends[-1] + written)
        self._ids += (shorten(name or "") for name in batch.ids)

    def join(self, prompts: Validated, report: bool) -> Validated:
        """Give each prompt its samples. A prompt that the file lacks keeps any that it has."""
        batch = prompts.batch
        given = batch.texts.get(self._field)
        lists: list[list[str]] = [[]] * len(batch)
        if given:
            lists = [given.values[own].tolist() for own in given.segments.slices()]
        for prompt, (name, text) in enumerate(_digests(batch)):
            found = self._find(name, text)
            if found == _SEVERAL:
                raise InputError(
                    f"{self._name} has several prompts that match {quote(batch.ids[prompt])}; "
                    "give each prompt one id, the same in both files"
                )
            self._prompts[found is not None] += 1
            if found is not None:
                self._used[found] = True
                self._file.seek(self._ends[found])
                size = self._ends[found + 1] - self._ends[found]
                lists[prompt] = _TEXTS.decode(self._file.read(size))
        segments = Segments(lengths_of(lists))
        joined = Ragged(np.fromiter(chain.from_iterable(lists), object), segments)
        return prompts._replace(batch=replace(batch, texts={**batch.texts, self._field: joined}))

    def _find(self, name: bytes | None, text: bytes | None) -> int | None:
        keys: list[_Key] = [("both", name, text), ("text", None, text or name)]
        # A table with one column for its prompts does not say whether that holds ids or texts.
        if name is not None:
            keys.append(("id" if text in (None, name) else "id alone", name, None))
        return next((self._index[key] for key in keys if key in self._index), None)

    @property
    def unused_baseline_prompts(self) -> int:
        return int((~self._used).sum()) if self._field == "baseline_texts" else 0

    def warn_of_unused(self, warn: Callable[[str], None]) -> None:
        """Call this once every chunk is joined. It raises if no prompt had a match."""
        if self._prompts[False] and not self._prompts[True]:
            raise InputError(
                f"has none of the prompts of {self._name}; they are matched by their texts, or "
                "else by their ids"
            )
        if missing := self._prompts[False]:
            warn(f"Prompts that {self._name} lacks: {missing:,} of {self._prompts.total():,}")
        if unused := int((~self._used).sum()):
            first = quote(self._ids[self._used.argmin()])
            warn(f"Prompts of {self._name} left unused: {unused:,}, such as {first}")


def _digests(batch: Batch) -> Iterator[tuple[bytes | None, bytes | None]]:
    """Of each prompt's id and text, which may be too long to keep."""
    return zip(map(_digest, batch.ids), map(_digest, batch.prompt_texts), strict=True)


def _digest(text: str | None) -> bytes | None:
    if text is None:
        return None
    return blake2b(normalize("NFC", text).strip().encode(), digest_size=16).digest()
