"""The diversity of each prompt's samples: their classes, Vendi score, distinct-n and self-BLEU."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

import nashduel as nd
from nashduel_service.data.batch import Batch
from nashduel_service.data.tally import Grid
from nashduel_service.data.vectors import cosine_factors
from nashduel_service.engine.compute import Chunk
from nashduel_service.engine.engine import Engine
from nashduel_service.operations.diversity.classifier import Classifier
from nashduel_service.operations.diversity.equivalence import CERTAIN
from nashduel_service.operations.diversity.mentions import ShortResponses
from nashduel_service.operations.diversity.ngrams import ORDERS, Shared
from nashduel_service.operations.diversity.sets import TextSets
from nashduel_service.ragged import Flags, Floats, Ints, Segments, Texts

VOCABULARY = 30_522
"""That of Liu et al. (arXiv 2202.13587). There are this many to the power of n possible n-grams."""
# BLEU takes this in place of no matches at all: method 1 of Chen and Cherry, as Texygen uses.
_SMOOTHING = 0.1
_CELLS_AT_ONCE = 2**18


class Measured(NamedTuple):
    values: Mapping[str, NDArray[Any]]
    """Each field of the schema `Measures`, with a value for each set."""
    representative: Ints
    """For each text, the place in its set of the one that stands for its class."""
    unjudged: Ints
    """As in `Compared`."""


def measure(engine: Engine, sets: TextSets, classifier: Classifier) -> Measured:
    parts = [_measure(engine, part, classifier) for part in sets.split(_CELLS_AT_ONCE)]
    joined: Measured = jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
    return joined


def _measure(engine: Engine, sets: TextSets, classifier: Classifier) -> Measured:
    groups = sets.texts.segments
    shared, log_odds, cosines, unjudged = classifier.compare(engine, sets)

    def solve(chunk: Chunk) -> tuple[Any, ...]:
        vendi = [
            engine.call_batched(nd.diversity.similarity_vendi, matrices, None, chunk.mask)
            for matrices in chunk.vectors.values()
        ]
        # `chunk.wins` holds the log-odds.
        return *engine.call_batched(_classes, chunk.wins, chunk.mask), *vendi

    similarities = {"words": shared.similarity} | ({} if cosines is None else {"encoder": cosines})
    representative, spread, vendi, *by_encoder = engine.map_prompts(
        solve, groups, log_odds, {}, similarities
    )
    values = {
        "distinct": groups.count(sets.is_first),
        "classes": spread.support_size,
        "effective_classes": _rounded(spread.effective_responses),
        "top_share": spread.top_mass,
        "vendi": _rounded(vendi),
        "embedding_vendi": _rounded(by_encoder[0]) if by_encoder else np.full(len(groups), np.nan),
        "distinct_ngrams": _distinct_ngrams(shared, groups),
        "self_bleu": _self_bleu(shared, groups),
        "words": _mean(shared.lengths, groups),
    }
    return Measured(values, representative, unjudged)


def vendi_of_embeddings(engine: Engine, batch: Batch) -> Floats:
    """For prompts that bring an embedding for each of their samples."""

    def solve(chunk: Chunk) -> Any:
        return engine.call_batched(nd.diversity.vendi, chunk.wins, None, chunk.mask)

    return _rounded(engine.map_prompts(solve, batch.responses.segments, cosine_factors(batch), {}))


def _classes(log_odds: Array, mask: Array) -> tuple[Array, nd.diversity.Spread]:
    representative = nd.diversity.classes(log_odds, mask)
    sizes = jax.nn.one_hot(representative, mask.shape[-1], dtype=log_odds.dtype).sum(axis=-2)
    return representative, nd.diversity.spread(sizes)


def _rounded(effective_numbers: Floats) -> Floats:
    """So that eight copies give 1 and eight unlike texts 8, in any shape of batch."""
    return effective_numbers.round(9)


def _distinct_ngrams(shared: Shared, groups: Segments) -> Floats:
    """The mean over the orders that a prompt's texts are long enough to have."""
    totals = np.zeros(shared.distinct.shape)
    np.add.at(totals, groups.owner, shared.ngrams)
    possible = float(VOCABULARY) ** np.arange(1, ORDERS + 1)
    expected = -possible * np.expm1(totals * np.log1p(-1 / possible))
    ratios = shared.distinct / np.where(totals > 0, expected, 1)
    return np.asarray(ratios.sum(axis=1) / np.count_nonzero(totals, axis=1))


def _self_bleu(shared: Shared, groups: Segments) -> Floats:
    """A sample is scored on the orders that it has, so that copies of one word also give 1."""
    has_order, lengths = shared.ngrams > 0, shared.ngrams[:, 0]
    precisions = np.maximum(shared.matches, _SMOOTHING) / np.maximum(shared.ngrams, 1)
    log_precision = (np.log(precisions) * has_order).sum(axis=1) / has_order.sum(axis=1)
    log_brevity = np.minimum(1 - _closest_lengths(lengths, groups) / lengths, 0)
    scores = np.exp(log_precision + log_brevity) * (shared.matches[:, 0] > 0)
    return np.where(groups.lengths > 1, _mean(scores, groups), np.nan)


def _closest_lengths(lengths: Ints, groups: Segments) -> Floats:
    """For each text, the closest length of another in its set. Of two, it is the shorter."""
    order = np.lexsort((lengths, groups.owner))
    ranked = lengths[order].astype(float)
    below = np.where(groups.place > 0, np.roll(ranked, 1), -np.inf)
    above = np.where(np.roll(groups.place, -1) > 0, np.roll(ranked, -1), np.inf)
    closest = np.empty(len(lengths))
    closest[order] = np.where(ranked - below <= above - ranked, below, above)
    return closest


def _mean(values: NDArray[Any], groups: Segments) -> Floats:
    return np.asarray(np.bincount(groups.owner, values, len(groups)) / groups.lengths)


def match(engine: Engine, sets: TextSets, responses: Ints, classifier: Classifier) -> Ints:
    """The response that each sample gives, or −1 if it gives none or two equally well.

    Args:
        engine: Runs the kernels.
        sets: Each prompt's responses and samples together.
        responses: For each prompt of the batch, its number of responses.
        classifier: Compares the texts.

    Returns:
        An index into the prompt's responses for every sample, in the order given.
    """
    found = []
    for part in sets.split(_CELLS_AT_ONCE):
        groups, sizes = part.texts.segments, responses[part.rows]
        grid, is_response = Grid.of(groups), part.given_at < sizes[groups.owner]
        odds = classifier.compare(engine, part, sizes).log_odds[grid.mirror]
        odds = np.where(is_response[grid.column] & (odds > 0), odds, 0)
        is_best = (odds > 0) & (odds == grid.rows.maximum(odds)[grid.rows.owner])
        best = grid.rows.maximum(np.where(is_best, part.given_at[grid.column], -1))
        best[grid.rows.count(is_best) > 1] = -1
        order = np.lexsort((part.given_at, groups.owner))
        best, is_exact = best[order], grid.rows.maximum(odds)[order] >= CERTAIN
        if not classifier.verdicts:
            for own, size in zip(groups.slices(), sizes.tolist(), strict=True):
                _read_mentions(part.texts.values[order[own]], size, best[own], is_exact[own])
        found.append(best[~is_response[order]])
    return np.concatenate(found)


def _read_mentions(texts: Texts, responses: int, best: Ints, is_exact: Flags) -> None:
    """Correct `best` where a sample mentions short responses. The responses come first."""
    short = ShortResponses(texts[:responses].tolist())
    for index in range(responses, len(texts)) if short.phrases else ():
        is_open = not is_exact[index] and (best[index] < 0 or best[index] in short.phrases)
        if is_open and (named := short.named_by(texts[index])) is not None:
            best[index] = named
