"""A batch's samples, measured and compared with the baseline's, as result columns and totals."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nashduel_service.data.batch import Batch
from nashduel_service.engine.engine import Engine
from nashduel_service.errors import shorten
from nashduel_service.operations.common.columns import Columns, Lists, Nullable
from nashduel_service.operations.diversity.audit import mean_of
from nashduel_service.operations.diversity.classifier import Classifier
from nashduel_service.operations.diversity.measures import (
    Measured,
    match,
    measure,
    vendi_of_embeddings,
)
from nashduel_service.operations.diversity.sets import (
    SetsToMeasure,
    TextSets,
    field_of,
    texts_are_samples,
)
from nashduel_service.ragged import Floats, Ints, Ragged, Segments, changes, coalesce
from nashduel_service.schemas.generations import (
    MOST_COLLAPSED_KEPT,
    CheckpointComparison,
    ClassedBy,
    CollapsedPrompt,
    Difference,
    Measures,
    SampleClass,
    SamplesSummary,
    ShownSamples,
)

_CLASSES_SHOWN, _CHARACTERS_SHOWN = 8, 400
# A prompt that kept more of its diversity than this has not collapsed.
_MOST_KEPT = 0.8
_COUNTED = [name for name, field in Measures.model_fields.items() if field.annotation is int]


class _MeasuredSets(NamedTuple):
    """One checkpoint's measured sets."""

    sets: TextSets
    measured: Measured

    @classmethod
    def of(cls, engine: Engine, sets: TextSets, classifier: Classifier) -> "_MeasuredSets":
        if len(sets.rows):
            return cls(sets, measure(engine, sets, classifier))
        none = np.zeros(0, np.int64)
        return cls(sets, Measured(dict.fromkeys(Measures.model_fields, none), none, none))

    def fill(self, columns: Mapping[str, Floats]) -> dict[str, Floats]:
        """A copy of `columns`, which have a value for each prompt of the batch, with its own."""
        filled = {name: column.copy() for name, column in columns.items()}
        for name, values in {**self.measured.values, "count": self.sets.counts}.items():
            filled[name][self.sets.rows] = values
        return filled

    def shown(self, row: int) -> ShownSamples:
        index, groups = self.sets.rows.searchsorted(row), self.sets.texts.segments
        own = slice(groups.starts[index], groups.ends[index])
        sizes, texts = np.bincount(self.measured.representative[own]), self.sets.texts.values[own]
        distinct = np.bincount(self.measured.representative[own][changes(texts)])
        largest = [
            SampleClass(
                count=sizes[i], distinct=distinct[i], text=shorten(texts[i], _CHARACTERS_SHOWN)
            )
            for i in (-sizes).argsort(kind="stable")[:_CLASSES_SHOWN]
            if sizes[i]
        ]
        values = {
            name: self.measured.values[name][index] for name in ("effective_classes", "vendi")
        }
        return ShownSamples(count=len(texts), largest=largest, **values)


class Generations:
    """Everything that is measured of a batch's samples.

    Attributes:
        partition: Each prompt's samples, in the order given, as the numbers of their classes.
        matches: Each prompt's field `samples`, as the indices of the responses that they give.
    """

    def __init__(self, engine: Engine, batch: Batch, classifier: Classifier) -> None:
        self._batch, sets = batch, SetsToMeasure.of(batch, classifier.options.audit)
        sides = [
            _MeasuredSets.of(engine, x, classifier)
            for x in (sets.drawn, sets.baseline, sets.thinned)
        ]
        self._drawn, self._baseline, self._thinned = sides
        blank = dict.fromkeys(["count", *Measures.model_fields], np.full(len(batch), np.nan))
        # By measure: of all the samples, and then of each checkpoint at equal numbers of samples.
        self._own, self._before = self._drawn.fill(blank), self._baseline.fill(blank)
        self._after = self._thinned.fill(self._own)
        if len(rows := np.flatnonzero(texts_are_samples(batch) & batch.has("embeddings"))):
            self._own["embedding_vendi"][rows] = vendi_of_embeddings(engine, batch.select(rows))
        self._unjudged = np.zeros(len(batch), np.int64)
        for side in (self._drawn, self._baseline):
            self._unjudged[side.sets.rows] += side.measured.unjudged

        counts = Segments(np.nan_to_num(self._own["count"]).astype(np.int64))
        self.partition = Ragged(_partition(*self._drawn), counts)
        self.matches = Ragged(np.zeros(0, np.int64), Segments(np.zeros(len(batch), np.int64)))
        if len(sets.with_responses.rows):
            found = match(engine, sets.with_responses, batch.sizes, classifier)
            self.matches = Ragged(found, field_of(batch, "samples").segments)

    def columns(self) -> Columns:
        samples: Columns = {
            **_as_measures(self._own),
            "count": self.partition.segments.lengths,
            "partition": Lists(self.partition.values, self.partition.segments),
            "matches": Lists(self.matches.values, self.matches.segments, empty_is_null=True),
        }
        count = np.nan_to_num(self._before["count"]).astype(np.int64)
        sides = {"baseline": _as_measures(self._before), "current": _as_measures(self._after)}
        return {
            "samples": Nullable(samples, self.partition.segments.lengths > 0),
            "comparison": Nullable({"count": count, **sides}, count > 0),
        }

    def totals(self, prompts: slice, classed_by: ClassedBy, tolerance: float) -> dict[str, Any]:
        """The fields of the summary for some prompts."""
        counts = self.partition.segments.lengths[prompts]
        if not counts.any():
            return {}
        matches = self.matches.segments
        with np.errstate(invalid="ignore"):
            matched = matches.count(self.matches.values >= 0) / matches.lengths
        samples = SamplesSummary(
            classed_by=classed_by,
            prompts=int((counts > 0).sum()),
            lone=int((counts == 1).sum()),
            one_class=int(((counts > 1) & (self._own["classes"][prompts] == 1)).sum()),
            unjudged_pairs=self._unjudged[prompts].sum(),
            **{name: mean_of(x, prompts) for name, x in (self._own | {"matched": matched}).items()},
        )
        totals: dict[str, Any] = {"samples": samples}
        if has_baseline := self._batch.has_text("baseline_texts")[prompts].any():
            differences = {
                name: difference(self._before[name][prompts], self._after[name][prompts])
                for name in Measures.model_fields
            }
            totals |= {"comparison": CheckpointComparison(**differences), "tolerance": tolerance}
        return totals | {"most_collapsed": self._most_collapsed(prompts, bool(has_baseline))}

    def _most_collapsed(self, prompts: slice, has_baseline: bool) -> list[CollapsedPrompt]:
        def diversity(side: Mapping[str, Floats]) -> Floats:
            return np.sqrt(side["effective_classes"][prompts] * side["vendi"][prompts])

        if has_baseline:
            kept = diversity(self._after) / diversity(self._before)
        else:
            mostly_one = self._own["top_share"][prompts] > 0.5
            kept = np.where(mostly_one, diversity(self._own) / self._own["count"][prompts], 1)
        rows = np.flatnonzero(kept < _MOST_KEPT)
        names = coalesce(self._batch.ids, self._batch.prompt_texts, "")[prompts][rows]
        rows = rows[np.lexsort((names, kept[rows]))[:MOST_COLLAPSED_KEPT]]
        return [self._collapsed(prompts.start + row, kept[row], has_baseline) for row in rows]

    def _collapsed(self, row: int, kept: float, has_baseline: bool) -> CollapsedPrompt:
        drawn, name = self._drawn, self._batch.ids[row]
        text = drawn.sets.prompts[drawn.sets.rows.searchsorted(row)]
        # In a chat, the earlier messages are often the same for every prompt.
        text = text.rpartition("\nuser: ")[2]
        return CollapsedPrompt(
            id=name,
            prompt=shorten(text, _CHARACTERS_SHOWN),
            kept=kept,
            current=(self._thinned if row in self._thinned.sets.rows else drawn).shown(row),
            baseline=self._baseline.shown(row) if has_baseline else None,
        )


def _partition(sets: TextSets, measured: Measured) -> Ints:
    """Each sample's class, in the order given. Classes are numbered as they first appear."""
    groups = sets.texts.segments
    starts, leaders = groups.starts[groups.owner], np.empty(len(sets.given_at), np.int64)
    leaders[starts + sets.given_at] = starts + measured.representative
    _, firsts, classes = np.unique(leaders, return_index=True, return_inverse=True)
    numbers = firsts.argsort().argsort()[classes]
    return np.asarray(numbers - numbers[starts])


def _as_measures(values: Mapping[str, Floats]) -> dict[str, NDArray[Any]]:
    counted = {name: np.nan_to_num(values[name]).astype(np.int64) for name in _COUNTED}
    return {name: values[name] for name in Measures.model_fields} | counted


def difference(baseline: Floats, current: Floats) -> Difference:
    """One measure's comparison, from its value for each prompt. NaN leaves a prompt out."""
    both = ~np.isnan(baseline + current)
    baseline, current = baseline[both], current[both]
    return Difference(
        baseline=baseline.mean() if both.any() else None,
        current=current.mean() if both.any() else None,
        prompts=len(current),
        deviation=(current - baseline).std(ddof=1) if len(current) > 1 else 0,
    )
