"""Counts the n-grams that each prompt's texts share, a block of prompts at a time.

Every n-gram becomes one integer, of its prompt, its hash and its text, and one sort brings equal
n-grams together. Their counts are then laid out in dense tiles, each of one prompt's texts by some
of its n-grams. The kernels take a fixed number of tiles, so any lengths of text need one shape.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

import nashduel as nd
from nashduel_service.data.hashing import Hashes
from nashduel_service.engine.buckets import width_for, widths_for
from nashduel_service.engine.engine import Engine
from nashduel_service.engine.threads import map_in_order
from nashduel_service.operations.diversity.common_words import COMMON_WORDS, NEGATIONS
from nashduel_service.operations.diversity.words import Words, split_words
from nashduel_service.ragged import (
    Flags,
    Floats,
    Ints,
    Ragged,
    Segments,
    Texts,
    changes,
    equal_segments,
    lengths_of,
)

ORDERS = 4
"""N-grams have from one word to this many."""
WEIGHTINGS = ("words", "tokens", "capitalised", "uncommon", "novel", "negations")
"""How `Shared.covered` counts a text's words: once each; as often as they occur; as often as they
are capitalised; once if they are not common words; once if they are not in the prompt either; and
once if they are negations.
"""
_UNCOMMON, _NOVEL, _NEGATION = np.array([1, 2, 4], np.uint8)

# A key's bits, from the highest: 12 of the prompt, 40 of the hash, 11 of the text, and a flag.
_PROMPT_SHIFT, _HASH_SHIFT = 52, 12
_HASH_BITS = np.uint64(2**_PROMPT_SHIFT - 2**_HASH_SHIFT)
_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
# A block's arrays fit the processor's cache. Its cells also keep its prompts within 12 bits.
_BLOCK_CHARACTERS, _BLOCK_CELLS = 2**19, 2**15
_TILE_COLUMNS, _CELLS_A_CALL = 128, 2**17
_PARALLEL_TEXTS = 256


class Shared(NamedTuple):
    """What the texts of some prompts have in common. Matrices lie end to end, row after row."""

    lengths: Ints
    """The words of each text."""
    has_case: Flags
    ngrams: Ints
    """Shape (texts, ORDERS). The n-grams of each text, with their repeats."""
    matches: Floats
    """Shape (texts, ORDERS). Those that BLEU finds in the prompt's other texts."""
    distinct: Ints
    """Shape (prompts, ORDERS). The different n-grams among all of a prompt's texts."""
    similarity: Floats
    """For each pair, the cosine of their counts, summed over the orders."""
    covered: NDArray[np.float32]
    """Shape (pairs, WEIGHTINGS). The weight of the row's words that the column has."""


def count_shared(engine: Engine, prompts: Texts, texts: Ragged) -> Shared:
    """Compare each prompt's `texts`, of which it has at least one. `prompts` has their own text."""
    # These kernels compile in a moment, and their quick programs would take a call for each tile.
    engine = engine.expecting(np.inf)
    groups = texts.segments
    pairs = Segments(groups.lengths**2)
    found = Shared(
        np.empty(len(texts.values), np.int64),
        np.empty(len(texts.values), bool),
        np.empty((len(texts.values), ORDERS), np.int64),
        np.empty((len(texts.values), ORDERS)),
        np.empty((len(groups), ORDERS), np.int64),
        np.empty(pairs.lengths.sum()),
        np.empty((pairs.lengths.sum(), len(WEIGHTINGS)), np.float32),
    )
    sizes = characters(texts) + lengths_of(prompts)
    blocks = list(_blocks(sizes, groups.lengths))
    # Prompts that overfill a block would take too much memory side by side.
    parallel = sizes.max() <= 2 * _BLOCK_CHARACTERS and groups.lengths.max() <= _PARALLEL_TEXTS

    def count(block: Ints) -> Shared:
        return _count_block(engine, prompts[block], texts.select(block))

    for block, counted in zip(blocks, map_in_order(count, blocks, parallel), strict=True):
        own, cells = groups.elements(block), pairs.elements(block)
        # The fields of `Shared` have a row for each text, for each prompt, or for each pair.
        rows = own, own, own, own, block, cells, cells
        columns: zip[Any] = zip(found, rows, counted, strict=True)
        for whole, places, part in columns:
            whole[places] = part
    return found


def characters(texts: Ragged) -> Ints:
    """The characters of each prompt's texts."""
    groups = texts.segments
    return np.bincount(groups.owner, lengths_of(texts.values), len(groups)).astype(np.int64)


def _blocks(sizes: Ints, counts: Ints) -> Iterator[Ints]:
    """Prompts of `sizes` characters and `counts` texts, in blocks that are padded to one width."""
    widths = widths_for(counts)
    for width in np.unique(widths).tolist():
        prompts = np.flatnonzero(widths == width)
        load = np.maximum(sizes[prompts] / _BLOCK_CHARACTERS, width**2 / _BLOCK_CELLS)
        for block in equal_segments((load.cumsum() - load).astype(int)).slices():
            yield prompts[block]


def _count_block(engine: Engine, prompts: Texts, texts: Ragged) -> Shared:
    groups, words = texts.segments, split_words(texts.values.tolist())
    width = width_for(groups.lengths.max())
    mask = np.arange(width) < groups.lengths[:, None]
    ngrams = np.maximum(words.texts.lengths[:, None] - np.arange(ORDERS), 0)
    matches, distinct = np.empty(ngrams.shape), np.empty((len(groups), ORDERS), np.int64)
    similarity = np.zeros((len(groups), width, width))

    for order, keys in enumerate(_sorted_keys(words, groups)):
        is_first = changes(keys >> _HASH_SHIFT)
        if order == 0:
            vocabulary = keys.compress(is_first) & ~np.uint64(2**_HASH_SHIFT - 1)
            tiles = _Tiles(keys, is_first, len(groups), width)
            shared, covered = tiles.total(engine, _of_words, _word_kinds(vocabulary, prompts))
        else:
            # Most longer n-grams occur once, and only add 1 to their own text's squared length.
            repeated = np.flatnonzero(~(is_first & np.append(is_first[1:], True)))
            tiles = _Tiles(keys.take(repeated), is_first.take(repeated), len(groups), width)
            shared, in_tiles = tiles.total(engine, _of_ngrams)
            np.einsum("bii->bi", shared.products)[mask] += ngrams[:, order] - in_tiles[mask]
        repeats = _by_prompt(tiles.keys, len(groups)).lengths - tiles.ngrams.lengths
        distinct[:, order] = np.add.reduceat(ngrams[:, order], groups.starts) - repeats
        norms = np.sqrt(np.maximum(np.einsum("bii->bi", shared.products), 1))
        similarity += shared.products / (norms[:, :, None] * norms[:, None])
        matches[:, order] = shared.matches[mask]

    pairs = mask[:, :, None] & mask[:, None]
    covered = np.moveaxis(covered, 1, -1)[pairs]
    return Shared(
        words.lengths, words.has_case, ngrams, matches, distinct, similarity[pairs], covered
    )


def _sorted_keys(words: Words, groups: Segments) -> Iterator[Hashes]:
    """The keys of the n-grams of each order."""
    texts = words.texts
    labels = groups.owner.astype(np.uint64) << _PROMPT_SHIFT | groups.place.astype(np.uint64) << 1
    labels = labels.repeat(texts.lengths)
    hashes, crossing = words.hashes.copy(), np.zeros(0, np.int64)
    for order in range(ORDERS):
        if order:
            hashes *= _MULTIPLIER
            hashes[:-order] += words.hashes[order:]
            crossing = np.append(crossing, (texts.ends - order)[texts.lengths >= order])
        keys = hashes & _HASH_BITS
        keys |= labels if order else labels | words.capitalised
        # N-grams that would run into the next text sort last, and are cut off.
        keys[crossing] = np.iinfo(np.uint64).max
        keys.sort()
        yield keys[: len(keys) - len(crossing)]


def _by_prompt(keys: Hashes, prompts: int) -> Segments:
    bounds = np.arange(prompts + 1, dtype=np.uint64) << _PROMPT_SHIFT
    return Segments(np.diff(keys.searchsorted(bounds)))


def _word_kinds(vocabulary: Hashes, prompts: Texts) -> NDArray[np.uint8]:
    """The flags `_UNCOMMON`, `_NOVEL` and `_NEGATION` of each prompt's words."""
    listed, kinds_of_listed, may_be_listed = _listed_words()
    kinds = np.full(len(vocabulary), _UNCOMMON | _NOVEL)
    likely = np.flatnonzero(may_be_listed.take(_slots(vocabulary)))
    places, found = _find(vocabulary[likely] & _HASH_BITS, listed)
    kinds[likely[found]] = kinds_of_listed[places[found]]

    asked = split_words(prompts.tolist())
    own = asked.hashes & _HASH_BITS
    own |= asked.texts.owner.astype(np.uint64) << _PROMPT_SHIFT
    places, found = _find(own, vocabulary)
    kinds[places[found]] &= ~_NOVEL
    return kinds


@cache
def _listed_words() -> tuple[Hashes, NDArray[np.uint8], Flags]:
    """Their sorted hashes, their flags, and a filter that spares most words the search."""
    words = split_words([COMMON_WORDS, NEGATIONS])
    hashes, firsts = np.unique(words.hashes & _HASH_BITS, return_index=True)
    may_be_listed = np.zeros(2**16, bool)
    may_be_listed[_slots(hashes)] = True
    is_negation = words.texts.owner[firsts] == 1
    return hashes, is_negation * (_UNCOMMON | _NOVEL | _NEGATION), may_be_listed


def _slots(keys: Hashes) -> NDArray[np.uint16]:
    return (keys >> _HASH_SHIFT).astype(np.uint16)


def _find(keys: Hashes, in_order: Hashes) -> tuple[Ints, Flags]:
    places = in_order.searchsorted(keys)
    return places, in_order.take(places, mode="clip") == keys


class _Tiles:
    """The place of each key in tiles of shape (width, columns). A prompt has one tile at least."""

    def __init__(self, keys: Hashes, is_first: Flags, prompts: int, width: int) -> None:
        # Wide tiles repay their large results, up to where one call would take a second.
        columns = min(max(_TILE_COLUMNS, 1 << (width - 1).bit_length()), 8 * _TILE_COLUMNS)
        self._shape = max(1, _CELLS_A_CALL // (width * columns)), width, columns
        self.keys, self._firsts = keys, np.flatnonzero(is_first)
        self.ngrams = ngrams = _by_prompt(keys.take(self._firsts), prompts)
        tiles = Segments(np.maximum(-(-ngrams.lengths // columns), 1))
        self._owner = tiles.owner
        shifts = (tiles.starts * columns - ngrams.starts).repeat(ngrams.lengths)
        self._column = shifts + np.arange(len(shifts))
        """Each n-gram's column, counted over all tiles."""

    def total(self, engine: Engine, kernel: Callable[..., Any], kinds: Any = None) -> Any:
        """The sum of `kernel`'s results over each prompt's tiles."""
        totals = None
        for first in range(0, len(self._owner), self._shape[0]):
            found = engine.call_batched(kernel, *self._arrays(first, kinds))
            totals = totals or jax.tree.map(
                lambda x: np.zeros((self._owner[-1] + 1, *x.shape[1:])), found
            )
            owner = self._owner[first : first + self._shape[0]]
            starts = np.flatnonzero(changes(owner))
            for total, part in zip(jax.tree.leaves(totals), jax.tree.leaves(found), strict=True):
                sums = np.add.reduceat(part[: len(owner)], starts) if len(part) > 1 else part
                total[owner[0] : owner[-1] + 1] += sums
        return totals

    def _arrays(self, first: int, kinds: Any) -> list[NDArray[Any]]:
        """The counts in one call's tiles. With `kinds`, also the capitalised counts and those."""
        tiles, width, columns = self._shape
        low, high = self._column.searchsorted([first * columns, (first + tiles) * columns])
        column = self._column[low:high] - first * columns
        bounds = np.append(self._firsts[low : high + 1], len(self.keys))[: high - low + 1]
        keys = self.keys[bounds[0] : bounds[-1]].view(np.int64)
        cells = (column + (column & -columns) * (width - 1)).repeat(np.diff(bounds))
        cells += (keys & 2**_HASH_SHIFT - 2) * (columns // 2)

        def count(cells: Ints) -> NDArray[np.float32]:
            counts = np.zeros(tiles * width * columns, np.float32)
            np.add.at(counts, cells, np.float32(1))
            return counts.reshape(self._shape)

        if kinds is None:
            return [count(cells)]
        laid_out = np.zeros(tiles * columns, np.uint8)
        laid_out[column] = kinds[low:high]
        return [
            count(cells),
            count(cells.compress(keys & 1 == 1)),
            laid_out.reshape(tiles, 1, columns),
        ]


def _of_ngrams(counts: Array) -> tuple[nd.diversity.Overlap, Array]:
    return nd.diversity.overlap(counts), counts.sum(axis=-1)


def _of_words(counts: Array, capitalised: Array, kinds: Array) -> tuple[Any, Array]:
    has = jnp.minimum(counts, 1)
    by_kind = (has * (kinds & flag > 0) for flag in (_UNCOMMON, _NOVEL, _NEGATION))
    weights = jnp.stack([has, counts, capitalised, *by_kind], axis=1)
    return nd.diversity.overlap(counts), nd.diversity.coverage(weights, counts)
