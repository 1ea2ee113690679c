"""Which texts of a batch are measured together: its samples, and those that are compared."""

from collections.abc import Iterator
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.data.hashing import checksums, mix
from nashduel_service.judges.files import NAMES_AS_TEXTS
from nashduel_service.ragged import (
    Flags,
    Ints,
    Ragged,
    Segments,
    Texts,
    changes,
    coalesce,
    equal_segments,
)


class TextSets(NamedTuple):
    """A set of texts for each of some prompts, sorted so that no result depends on their order."""

    rows: Ints
    """The prompts' indices in the batch."""
    prompts: Texts
    """Their own texts, or empty ones."""
    texts: Ragged
    given_at: Ints
    """Each text's place in its prompt's list."""

    @classmethod
    def of(cls, batch: Batch, rows: Ints, texts: Ragged) -> "TextSets":
        """`texts` has a list for each of `rows`."""
        composed, groups = _composed(texts.values), texts.segments
        order = composed.argsort(kind="stable")
        order = order[groups.owner[order].argsort(kind="stable")]
        prompts = _composed(coalesce(batch.prompt_texts[rows], ""))
        return cls(rows, prompts, Ragged(composed[order], groups), groups.place[order])

    @property
    def counts(self) -> Ints:
        return self.texts.segments.lengths

    @property
    def is_first(self) -> Flags:
        """Which texts are the first of their copies."""
        return changes(self.texts.values) | changes(self.texts.segments.owner)

    def select(self, sets: Ints) -> "TextSets":
        given_at = self.given_at[self.texts.segments.elements(sets)]
        return TextSets(self.rows[sets], self.prompts[sets], self.texts.select(sets), given_at)

    def split(self, cells: int) -> Iterator["TextSets"]:
        """Consecutive parts with about so many pairs of texts."""
        for part in equal_segments(Segments(self.counts**2).starts // cells).slices():
            yield self.select(np.arange(part.start, part.stop))

    def thinned(self, counts: Ints) -> "TextSets":
        """A random subset of each set, of these sizes, which depends only on the set's texts."""
        groups = self.texts.segments
        if (counts == groups.lengths).all():
            return self
        hashes = np.zeros(len(groups), np.uint64)
        np.add.at(hashes, groups.owner, mix(checksums(self.texts.values).astype(np.uint64)))
        random = mix(mix(hashes)[groups.owner] + groups.place.astype(np.uint64))
        kept = np.sort(np.lexsort((random, groups.owner))[groups.place < counts[groups.owner]])
        texts = Ragged(self.texts.values[kept], Segments(counts))
        return self._replace(texts=texts, given_at=self.given_at[kept])


class SetsToMeasure(NamedTuple):
    drawn: TextSets
    """The samples of every prompt that has some."""
    baseline: TextSets
    """Those of the baseline, where both have two or more, and no more than `drawn` has."""
    thinned: TextSets
    """Likewise `drawn`, for the prompts where it has more than the baseline."""
    with_responses: TextSets
    """For each prompt with the field `samples`: its responses' texts, followed by those samples."""

    @classmethod
    def of(cls, batch: Batch, audit: bool) -> "SetsToMeasure":
        samples, baseline = samples_of(batch), field_of(batch, "baseline_texts")
        rows = np.flatnonzero(samples.segments.lengths)
        drawn = TextSets.of(batch, rows, samples.select(rows))

        equal = np.minimum(samples.segments.lengths, baseline.segments.lengths)
        rows = np.flatnonzero(equal > 1)
        compared = TextSets.of(batch, rows, baseline.select(rows)).thinned(equal[rows])
        rows = rows[samples.segments.lengths[rows] > equal[rows]]
        thinned = drawn.select(drawn.rows.searchsorted(rows)).thinned(equal[rows])

        rows = np.flatnonzero(batch.has_text("samples") & audit)
        return cls(drawn, compared, thinned, TextSets.of(batch, rows, _with_responses(batch, rows)))


def texts_are_samples(batch: Batch) -> Flags:
    """Beside `counts` or a `policy`, and from a table of votes, `texts` are not samples."""
    return (
        batch.has_texts
        & ~batch.has("counts", "policy", NAMES_AS_TEXTS)
        & ~batch.has_text("samples")
    )


def has_samples(batch: Batch) -> Flags:
    return texts_are_samples(batch) | batch.has_text("samples")


def samples_of(batch: Batch) -> Ragged:
    """Each prompt's samples, from whichever field has them."""
    texts, own = field_of(batch, "texts"), texts_are_samples(batch)
    lengths = texts.segments.lengths * own
    return _joined(
        Ragged(texts.values[own[texts.segments.owner]], Segments(lengths)),
        field_of(batch, "samples"),
    )


def field_of(batch: Batch, name: str) -> Ragged:
    return batch.texts.get(name) or Ragged(np.zeros(0, object), Segments(np.zeros(len(batch), int)))


def _with_responses(batch: Batch, rows: Ints) -> Ragged:
    """A response with no text stands for its name."""
    chosen = batch.select(rows)
    texts = coalesce(chosen.response_texts, chosen.responses.values)
    return _joined(Ragged(texts, chosen.responses.segments), field_of(chosen, "samples"))


def _joined(first: Ragged, second: Ragged) -> Ragged:
    """Each prompt's list in `first`, followed by its list in `second`."""
    order = np.append(first.segments.owner, second.segments.owner).argsort(kind="stable")
    lengths = first.segments.lengths + second.segments.lengths
    return Ragged(np.append(first.values, second.values)[order], Segments(lengths))


def _composed(texts: Texts) -> Texts:
    """Unicode's composed form. Files are read in it, so requests must be too."""
    return np.array([normalize("NFC", text) for text in texts], np.object_)
