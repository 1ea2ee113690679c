"""Agreement on the pairs that several labellers saw. It rests on no model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from nashduel.labellers._votes import Call, add_at, broadcasting, jit_call, take
from nashduel.leaderboard._intervals import _widened

if TYPE_CHECKING:
    from collections.abc import Callable

    from jaxtyping import Bool, Float, Int


class Opinions(NamedTuple):
    """One row for each labeller and unordered pair. Pairs and clusters are numbered below v.

    Attributes:
        pair: Shape (v,).
        labeller: Shape (v,).
        outcomes: Shape (v, 3). The shares of the labeller's votes on the pair that went to its
            first response, to a tie and to its second. Padding has zeros.
        cluster: Shape (v,), by pair. Pairs of different clusters are independent.
        in_order: Shape (v,), by pair. How often its first response was shown first, or ½.
    """

    pair: Int[Array, " v"]
    labeller: Int[Array, " v"]
    outcomes: Float[Array, "v 3"]
    cluster: Int[Array, " v"]
    in_order: Float[Array, " v"]


class Interval(NamedTuple):
    """An estimate with a 95% interval, from a jackknife over clusters. NaN where there is none.

    Attributes:
        value: The estimate.
        lower: One end of the interval.
        upper: Its other end.
    """

    value: Float[Array, "..."]
    lower: Float[Array, "..."]
    upper: Float[Array, "..."]


class Agreement(NamedTuple):
    """The result of `agreement`.

    Attributes:
        alpha: Krippendorff's, for the three outcomes as nominal values.
        pairs: How many have two labellers or more.
        labellers: Shape (k,). How often another labeller picks the same winner, with a tie of the
            other's as one half. NaN for one who shares no pair.
    """

    alpha: Interval
    pairs: Int[Array, ""]
    labellers: Float[Array, " k"]


class Comparison(NamedTuple):
    """The result of `compare`.

    Attributes:
        rates: Shape (4,). How often a held-out person's winner is picked by the judge, by another
            person, and by the majority of the others; and the first of those less the second.
        votes: The held-out votes.
        tallies: Shape (v, 3), by pair. The people's outcomes.
        verdict: Shape (v,), by pair. The judge's share for the first response, or NaN.
    """

    rates: Interval
    votes: Float[Array, ""]
    tallies: Float[Array, "v 3"]
    verdict: Float[Array, " v"]


def agreement(opinions: Opinions, counted: Any, call: Call = jit_call) -> Agreement:
    """How far labellers agree.

    Args:
        opinions: Theirs.
        counted: Shape (k,). Whose opinions count.
        call: Runs the kernel.

    Returns:
        Krippendorff's alpha, and each labeller's agreement with the others who count.
    """
    found: Agreement = call(_agreement, opinions, counted)
    return found


@broadcasting
def _agreement(opinions: Opinions, counted: Bool[Array, " k"]) -> Agreement:
    own, tallies = _tally(opinions, counted)
    people = tallies.sum(axis=1)
    shared = people > 1.5
    squares = add_at(jnp.zeros_like(people), opinions.pair, (own**2).sum(axis=1))
    matches = ((tallies**2).sum(axis=1) - squares) / jnp.maximum(people - 1, 1)
    # Chance agreement depends on how often each side wins, so outcomes are named as shown.
    in_order = opinions.in_order[:, None]
    as_shown = in_order * tallies + (1 - in_order) * tallies[:, ::-1]

    def alpha(sums: Array) -> Array:
        outcomes, matched = sums[..., :3], sums[..., 3]
        total = outcomes.sum(axis=-1)
        return 1 - (total - 1) * (total - matched) / (total**2 - (outcomes**2).sum(axis=-1))

    by_pair = jnp.column_stack([as_shown, matches]) * shared[:, None]
    interval = _jackknife(alpha, by_pair, opinions.cluster)

    others = take(tallies, opinions.pair) - own
    outcomes = opinions.outcomes * (others.sum(axis=1, keepdims=True) > 0.5)
    rows = jnp.stack([_hits(outcomes, _first_share(others)), _decisive(outcomes)], axis=1)
    hits, votes = add_at(jnp.zeros((len(counted), 2)), opinions.labeller, rows).T
    return Agreement(
        interval._replace(upper=jnp.minimum(interval.upper, 1)), shared.sum(), hits / votes
    )


def compare(opinions: Opinions, counted: Any, judge: int, call: Call = jit_call) -> Comparison:
    """Hold out each person in turn, and see whether the judge or the other people predict them.

    Only a held-out vote with a winner counts, and a prediction of a tie is half right.

    Args:
        opinions: The people's and the judge's.
        counted: Shape (k,). Which labellers are the people.
        judge: The judge's index.
        call: Runs the kernel.

    Returns:
        Rates on the pairs that the judge and two people saw. If fewer than half of the votes that
        the judge can be scored on are on such pairs, it is scored on all, and the rest are NaN.
    """
    found: Comparison = call(_compare, opinions, counted, judge)
    return found


@broadcasting
def _compare(opinions: Opinions, counted: Bool[Array, " k"], judge: Int[Array, ""]) -> Comparison:
    own, tallies = _tally(opinions, counted)
    _, verdicts = _tally(opinions, jnp.arange(len(counted)) == judge)
    judged, verdict = verdicts.sum(axis=1) > 0.5, _first_share(verdicts)
    shared = judged & (tallies.sum(axis=1) > 1.5)
    comparable = 2 * (_decisive(tallies) @ shared) >= _decisive(tallies) @ judged

    held_out = own * take(jnp.where(comparable, shared, judged), opinions.pair)[:, None]
    another = _first_share(take(tallies, opinions.pair) - own)
    majority = (1 + jnp.sign(jnp.round(another - 0.5, 6))) / 2
    hits = [_hits(held_out, x) for x in (take(verdict, opinions.pair), another, majority)]
    rows = jnp.stack([*hits, hits[0] - hits[1], _decisive(held_out)], axis=1)
    cluster = take(opinions.cluster, opinions.pair)
    rates = _jackknife(lambda sums: sums[..., :4] / sums[..., 4:], rows, cluster)

    known, least = comparable | (jnp.arange(4) == 0), jnp.array([0, 0, 0, -1])
    rates = Interval(*(jnp.where(known, jnp.clip(x, least, 1), jnp.nan) for x in rates))
    return Comparison(rates, rows[:, 4].sum(), tallies, jnp.where(judged, verdict, jnp.nan))


def _tally(opinions: Opinions, counted: Array) -> tuple[Array, Array]:
    """The outcomes that count, by row and by pair."""
    own = opinions.outcomes * take(counted, opinions.labeller)[:, None]
    return own, add_at(jnp.zeros_like(own), opinions.pair, own)


def _decisive(outcomes: Array) -> Array:
    return outcomes[:, 0] + outcomes[:, 2]


def _first_share(outcomes: Array) -> Array:
    return (outcomes[:, 0] + outcomes[:, 1] / 2) / jnp.maximum(outcomes.sum(axis=1), 1e-9)


def _hits(outcomes: Array, first_share: Array) -> Array:
    return outcomes[:, 0] * first_share + outcomes[:, 2] * (1 - first_share)


def _jackknife(of_sums: Callable[[Array], Array], rows: Array, cluster: Array) -> Interval:
    sums = add_at(jnp.zeros_like(rows), cluster, rows)
    used, total = (sums != 0).any(axis=1), sums.sum(axis=0)
    value, clusters = of_sums(total), used.sum().astype(rows.dtype)
    moves = jnp.where(used, (of_sums(total - sums) - value).T, 0)
    # `_widened` has the small-sample factor of a sandwich, which the jackknife does not need.
    stderr = jnp.sqrt((moves**2).sum(axis=-1)) * (clusters - 1) / clusters
    reach = jnp.where(clusters > 1, _widened(clusters) * stderr, jnp.nan)
    return Interval(value, value - reach, value + reach)
