"""Who beats whom: the Condorcet winner, tiers, cycles and scores of the majority relation."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nashduel._core import batching, control
from nashduel._core.arguments import SPECS
from nashduel._core.arithmetic import column_sums
from nashduel._core.batching import diagonal, positions, take
from nashduel._core.game import margins
from nashduel._core.graph import count_bits, count_triangles, pack, reaches, walks
from nashduel._core.kernel import kernel
from nashduel._core.layout import lanes_for
from nashduel._core.threads import MAX_THREADED

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


class Tournament(NamedTuple):
    """Who beats whom, by majority.

    Attributes:
        condorcet_winner: Shape (...). The response that beats every other, or −1.
        smith_set: Shape (..., n). The first tier.
        tiers: Shape (..., n). From 0, and −1 on padding. Each response beats every response of each
            later tier.
        has_cycle: Shape (...). Whether the majorities run in a cycle of any length.
        cyclic_triples: Shape (...). The number of cycles of three.
        copeland: Shape (..., n). Pairs won less pairs lost.
        borda: Shape (..., n). The mean chance of beating a response that it was compared with; NaN
            if there is none.
    """

    condorcet_winner: Int[Array, "*batch"]
    smith_set: Bool[Array, "*batch n"]
    tiers: Int[Array, "*batch n"]
    has_cycle: Bool[Array, "*batch"]
    cyclic_triples: Int[Array, "*batch"]
    copeland: Int[Array, "*batch n"]
    borda: Float[Array, "*batch n"]


@kernel(threaded_up_to=MAX_THREADED)
def tournament(
    p: ArrayLike, observed: ArrayLike | None = None, mask: ArrayLike | None = None
) -> Tournament:
    """The structure of "i beats j", which holds where `p[i, j] > ½` on an observed pair.

    An entry of `p` that is not a probability counts as unobserved.

    Args:
        p: Shape (..., n, n). The probability that the row's response is preferred to the column's.
        observed: Shape (..., n, n). Which pairs were compared; all of them by default.
        mask: Shape (..., n). False on padding.

    Returns:
        A `Tournament`: the Condorcet winner, the Smith set, tiers, cycles and scores.

    >>> int(tournament(jnp.array([[0.5, 0.4], [0.6, 0.5]])).condorcet_winner)
    1
    """
    batch, arrays = _flatten(p, observed, mask)
    n = arrays[0].shape[-1]
    lanes = lanes_for(2 * n * n, fill_vectors=n <= 64)
    result = batching.map_chunks(_structure, *arrays, lanes=lanes)
    return batching.unflatten(batch, result)


@kernel()
def shortest_cycle(
    p: ArrayLike, observed: ArrayLike | None = None, mask: ArrayLike | None = None
) -> Int[Array, "*batch n"]:
    """A shortest cycle of majorities. With ties or gaps it can be longer than three.

    Args:
        p: Shape (..., n, n). The probability that the row's response is preferred to the column's.
        observed: Shape (..., n, n). Which pairs were compared; all of them by default.
        mask: Shape (..., n). False on padding.

    Returns:
        Shape (..., n). The cycle's responses, each beating the next, padded with −1.
    """
    batch, arrays = _flatten(p, observed, mask)
    lanes = lanes_for(arrays[0].shape[-1] ** 2)
    return batching.unflatten(batch, batching.map_chunks(_shortest_cycle, *arrays, lanes=lanes))


@kernel(beats=SPECS["observed"])
def reachable(beats: ArrayLike) -> Bool[Array, "*batch n n"]:
    """Whether a chain of wins leads from the row's response to the column's.

    Args:
        beats: Shape (..., n, n). Whether the row's response has a win over the column's.

    Returns:
        Shape (..., n, n). Every response reaches itself.

    >>> reachable(jnp.array([[0, 1, 0], [0, 0, 1], [0, 0, 0]]) > 0)[0].tolist()
    [True, True, True]
    """
    batch, (edges,) = batching.flatten((jnp.asarray(beats, bool), 2))
    lanes = lanes_for(edges.shape[-1] ** 2)
    return batching.unflatten(batch, batching.map_chunks(reaches, edges, lanes=lanes))


def _flatten(
    p: ArrayLike, observed: ArrayLike | None, mask: ArrayLike | None
) -> tuple[tuple[int, ...], list[Array]]:
    p = batching.as_float(p)
    n = p.shape[-1]
    if observed is not None:
        p, observed = jnp.broadcast_arrays(p, jnp.asarray(observed, bool))
        p = jnp.where(observed, p, jnp.nan)
    return batching.flatten((p, 2), (batching.per_response(mask, n, True, bool), 1))


def _structure(p: Float[Array, "n n b"], mask: Bool[Array, "n b"]) -> Tournament:
    margin = margins(p, mask)
    # Antisymmetry lets every sum run down the columns, which is the fastest way.
    losses, wins = pack(margin > 0), pack(margin < 0)
    unknown = batching.materialise(lambda: pack(jnp.isnan(margin)))
    lost, won = count_bits(losses), count_bits(wins)
    copeland, count = won - lost, mask.sum(axis=0, dtype=jnp.int32, keepdims=True)
    deficit = column_sums(jnp.where(jnp.isnan(margin), 0, margin))
    opponents = (count - 1 - count_bits(unknown)).astype(p.dtype)
    borda = 0.5 - deficit / jnp.where(mask, opponents, 0)

    tiers = _tiers(copeland, mask)
    smith_set = tiers == 0
    last_of_smith_set = jnp.where(smith_set, positions(len(p)), -1).max(axis=0)
    winner = jnp.where(smith_set.sum(axis=0, dtype=jnp.int32) == 1, last_of_smith_set, -1)

    # Where every pair has a winner, the scores alone give the number of triangles (Kendall and
    # Babington Smith, 1940), and any cycle contains one.
    complete = ((won + lost == count - 1) | ~mask).all(axis=0)
    by_scores = (won * lost - won * (won - 1) // 2).sum(axis=0, dtype=jnp.int32) // 3
    triples = control.cond(
        complete.all(),
        lambda: by_scores,
        lambda: count_triangles(margin > 0, losses, wins),
    )
    has_cycle = control.cond(
        (complete | (triples > 0)).all(),
        lambda: triples > 0,
        lambda: (walks(margin > 0) & diagonal(len(p))).any(axis=(0, 1)),
    )
    return Tournament(winner, smith_set, tiers, has_cycle, triples, copeland, borda)


def _tiers(copeland: Int[Array, "n b"], mask: Bool[Array, "n b"]) -> Int[Array, "n b"]:
    """Tiers from the Copeland scores alone.

    The scores of k responses sum to k(n − k) exactly when they beat all the rest, and such a set
    always holds the k highest scores.
    """
    # Equal scores are put in any order, so that each boundary has one response that opens it.
    order = copeland * len(mask) + positions(len(mask))
    ahead = (order[:, None] > order[None]) & mask[:, None]
    size = ahead.sum(axis=0, dtype=jnp.int32)
    score = jnp.where(ahead, copeland[:, None], 0).sum(axis=0, dtype=jnp.int32)
    opens_tier = mask & (score == size * (mask.sum(0, jnp.int32)[None] - size))
    opened = jnp.where(opens_tier, size, len(mask))[:, None] <= size[None]
    return jnp.where(mask, opened.sum(axis=0, dtype=jnp.int32) - 1, -1)


def _shortest_cycle(p: Float[Array, "n n b"], mask: Bool[Array, "n b"]) -> Int[Array, "n b"]:
    n = len(p)
    beats = margins(p, mask) > 0
    no_path = n + 1

    def through(node: Array, distance: Array) -> Array:  # Floyd–Warshall
        return jnp.minimum(distance, distance[:, node, None] + distance[None, node])

    direct = jnp.where(beats, 1, no_path).astype(jnp.int16 if n < 2**13 else jnp.int32)
    distance = control.fori_loop(0, n, through, direct)
    round_trips = jnp.where(diagonal(n), distance, no_path).min(axis=0)
    start, length = round_trips.argmin(axis=0).astype(jnp.int32), round_trips.min(axis=0)
    length = jnp.where(length < no_path, length, 0)
    way_back = take(batching.transpose(distance), start)

    def follow(step: Array, walk: tuple[Array, Array]) -> tuple[Array, Array]:
        cycle, node = walk
        cycle = cycle.at[step].set(jnp.where(step < length, node, -1))
        onward = jnp.where(take(beats, node), way_back, no_path).argmin(axis=0)
        return cycle, onward.astype(jnp.int32)

    blank = jnp.full(mask.shape, -1, jnp.int32)
    cycle: Array = control.fori_loop(0, length.max().astype(jnp.int32), follow, (blank, start))[0]
    return cycle
