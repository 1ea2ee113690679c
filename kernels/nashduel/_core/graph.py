"""Directed graphs over the responses, with each column packed into machine words."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from nashduel._core import control
from nashduel._core.batching import diagonal, positions

if TYPE_CHECKING:
    from jaxtyping import Bool, Int, UInt32

WORD = 32


def walks(edges: Bool[Array, "n n b"]) -> Bool[Array, "n n b"]:
    """Whether a path of one edge or more leads from the row to the column."""
    return _unpack(_close(pack(edges)))


def reaches(edges: Bool[Array, "n n b"]) -> Bool[Array, "n n b"]:
    """Like `walks`, but every response also reaches itself."""
    return walks(edges) | diagonal(len(edges))


class Components(NamedTuple):
    """A graph's strongly connected components, and which lead to which."""

    last: Int[Array, "n b"]
    """The last response of each response's component."""
    ancestors: UInt32[Array, "words n b"]
    """`reach`, packed."""

    @classmethod
    def of(cls, edges: Bool[Array, "n n b"]) -> Components:
        n = len(edges)
        ancestors = _close(pack(edges)) | _loops(n)
        # If one response reaches another, it is reached back exactly when as many reach both.
        count = count_bits(ancestors)
        together = _unpack(ancestors) & (count[:, None] == count[None])
        return cls(jnp.where(together, positions(n)[:, None], 0).max(axis=0), ancestors)

    @property
    def reach(self) -> Bool[Array, "n n b"]:
        """Whether a path leads from the row to the column, or they are the same."""
        return _unpack(self.ancestors)

    @property
    def together(self) -> Bool[Array, "n n b"]:
        return self.last[:, None] == self.last[None]

    @property
    def is_last(self) -> Bool[Array, "n b"]:
        return self.last == positions(len(self.last))

    @property
    def depth(self) -> Int[Array, "n b"]:
        """How many other components lead to a response's own."""
        return count_bits(self.ancestors & pack(self.is_last[:, None])) - 1


def count_triangles(
    edges: Bool[Array, "n n b"],
    incoming: UInt32[Array, "words n b"],
    outgoing: UInt32[Array, "words n b"],
) -> Int[Array, " b"]:
    """The number of directed 3-cycles, given the edges and their transpose packed."""

    def add_word(word: Array, returns: Array) -> Array:
        shared = incoming[word][:, None] & outgoing[word][None]
        return returns + lax.population_count(shared).astype(jnp.int32)

    returns = control.fori_loop(
        0, len(outgoing), add_word, jnp.zeros(edges.shape, jnp.int32), unroll=4
    )
    return jnp.where(edges, returns, 0).sum(0, jnp.int32).sum(0, jnp.int32) // 3


def _close(columns: UInt32[Array, "words n b"]) -> UInt32[Array, "words n b"]:
    """Warshall's algorithm. It follows the edges backwards, and so transposes nothing."""
    # Dense votes soon connect everything that has an edge out to everything that has one in.
    entered = lax.reduce(columns, jnp.uint32(0), lax.bitwise_or, (1,))
    most = jnp.where((columns != 0).any(axis=0, keepdims=True), entered[:, None], 0)

    def through(state: tuple[Array, Array]) -> tuple[Array, Array]:
        node, columns = state
        arrives = (columns[node // WORD] >> (node % WORD)) & 1
        return node + 1, columns | (arrives[None] * columns[:, node, None])

    def incomplete(state: tuple[Array, Array]) -> Array:
        return (state[0] < columns.shape[1]) & (state[1] != most).any()

    return control.while_loop(incomplete, through, (jnp.uint32(0), columns))[1]


def count_bits(columns: UInt32[Array, "words n b"]) -> Int[Array, "n b"]:
    return lax.population_count(columns).sum(axis=0, dtype=jnp.int32)


def _loops(n: int) -> UInt32[Array, "words n 1"]:
    """The diagonal, packed."""
    word, bit = jnp.divmod(positions(n).astype(jnp.uint32)[None], WORD)
    return jnp.where(word == positions(-(-n // WORD))[:, None].astype(jnp.uint32), 1 << bit, 0)


def pack(edges: Bool[Array, "n m b"]) -> UInt32[Array, "words m b"]:
    n, width = len(edges), min(len(edges), WORD)
    padded = jnp.pad(edges, ((0, -n % width), (0, 0), (0, 0)))
    bits = jnp.arange(width, dtype=jnp.uint32)[None, :, None, None]
    words = padded.reshape(-1, width, *edges.shape[1:]).astype(jnp.uint32) << bits
    return words.sum(axis=1, dtype=jnp.uint32)


def _unpack(columns: UInt32[Array, "words n b"]) -> Bool[Array, "n n b"]:
    n = columns.shape[1]
    bits = jnp.arange(min(n, WORD), dtype=jnp.uint32)[None, :, None, None]
    edges = ((columns[:, None] >> bits) & 1).astype(bool)
    return edges.reshape(-1, *columns.shape[1:])[:n]
