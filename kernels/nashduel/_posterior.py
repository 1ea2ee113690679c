"""Preferences estimated from few votes, and how sure the matching target is.

The model is logit P[i, j] = rᵢ − rⱼ + cᵢⱼ, with normal priors on the rewards r and on the pair
effects cᵢⱼ = −cⱼᵢ. The posterior is approximated by a normal distribution at its mode (Laplace).
A prompt whose votes run in cycles gets a wider prior on its pair effects, so that those survive.
"""

from __future__ import annotations

import math
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import sigmoid
from jax.typing import ArrayLike

from nashduel._bradley_terry.fit import Sides, flatten_wins, maximise_likelihood, valid_wins
from nashduel._core import batching, control, newton
from nashduel._core.arguments import POSITIVE, POSITIVE_SCALAR, VECTOR, Spec
from nashduel._core.arithmetic import apply, column_sums, matmul
from nashduel._core.batching import diagonal, materialise, pairs_of
from nashduel._core.kernel import kernel
from nashduel._core.linalg import SMALL, conjugate_gradients, invert_definite
from nashduel._core.pairs import differences, laplacian, variance_of_differences
from nashduel._preferences import FILLED_TIE

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

PAIR_SPREAD = 0.4
"""The prior's standard deviation of a pair effect, unless the prompt's votes call for more."""
_WIDEST_PAIR_SPREAD = 2.0
# The standard deviations of its χ² statistic that are put down to chance. Three single votes in a
# cycle stay within them.
_NOISE_DEVIATIONS = 1.5

_Z_90 = 1.6448536269514722
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)
# Standard deviations beyond which a normal tail is ignored.
_TAIL = 4.0


class Uncertainty(NamedTuple):
    """How sure the preference-matching target is.

    Attributes:
        chance_best: Shape (..., n). The probability that a response has the largest true matching
            share.
        lower: Shape (..., n). With `upper`, a 90% interval for that share.
        upper: Shape (..., n). The other end of that interval.
    """

    chance_best: Float[Array, "*batch n"]
    lower: Float[Array, "*batch n"]
    upper: Float[Array, "*batch n"]


class Posterior(NamedTuple):
    """A population's preferences, as estimated from a sample of its votes.

    Attributes:
        p: Shape (..., n, n). The posterior mean chance that the row beats the column; ½ on the
            diagonal and on padding.
        rewards: Shape (..., n). The Bradley–Terry fit of `p`, centred on 0.
        target: Shape (..., n). The preference-matching policy: the softmax of the rewards.
        converged: Shape (...). Whether the solver reached its tolerance.
        uncertainty: None unless it was asked for.
    """

    p: Float[Array, "*batch n n"]
    rewards: Float[Array, "*batch n"]
    target: Float[Array, "*batch n"]
    converged: Bool[Array, "*batch"]
    uncertainty: Uncertainty | None


@kernel(
    static=("uncertainty",),
    differentiable=False,
    threaded_up_to=SMALL,  # beyond it, LAPACK runs threads of its own
    spread=POSITIVE_SCALAR,
    means=VECTOR,
    ranking_size=Spec("n", POSITIVE, or_scalar=True),
)
def posterior(
    wins: ArrayLike,
    mask: ArrayLike | None = None,
    spread: ArrayLike | None = None,
    means: ArrayLike | None = None,
    ranking_size: ArrayLike = 2,
    uncertainty: bool = True,
) -> Posterior:
    """Estimate a population's preferences from a sample of its votes.

    A few votes move the estimate a little from the prior, and inform the pairs that nobody
    compared. As a pair's votes grow its estimate tends to its observed share, even in a cycle.

    Args:
        wins: Shape (..., n, n). The votes for the row over the column. A tie is half a vote each
            way, and a ranking votes once on each of its pairs.
        mask: Shape (..., n). False on padding.
        spread: The prior's standard deviation of the rewards; one number, or one a problem. Above
            about 3 the approximation fails on unanimous votes. By default it is 1, and the estimate
            leans towards rankings, which in practice are more consistent than that implies.
        means: Shape (..., n). The prior's mean rewards; zeros by default.
        ranking_size: How many responses each ranking lists; 2 for votes on pairs. The pairs of
            one ranking are not independent, so they count for less. One number, or shape
            (..., n) with the mean size of the rankings that list each response.
        uncertainty: Whether to compute `Posterior.uncertainty`, which doubles the cost.

    Returns:
        A `Posterior`. With negative wins, a spread that is not above 0 or any value that is not
        finite, that problem's numbers are NaN and `converged` is false.

    >>> found = posterior(jnp.array([[[0, 2], [1, 0]], [[0, 200], [100, 0]]]))
    >>> [round(float(x), 2) for x in found.target[:, 0]]
    [0.59, 0.67]
    >>> [round(float(x), 2) for x in found.uncertainty.chance_best[:, 0]]
    [0.67, 1.0]
    """
    wins = batching.as_float(wins)
    n = wins.shape[-1]
    mask = batching.per_response(mask, n, True, bool)
    means = batching.per_response(means, n, 0, wins.dtype)
    hedged, spread = spread is None, jnp.asarray(1 if spread is None else spread, wins.dtype)
    sizes = jnp.full(n, ranking_size) if jnp.ndim(ranking_size) == 0 else ranking_size
    sizes = batching.per_response(sizes, n, 2, wins.dtype)
    batch, arrays = batching.flatten((wins, 2), (mask, 1), (spread, 0), (means, 1), (sizes, 1))
    lanes = flatten_wins(wins, mask)[2]
    on_chunk = partial(_posterior, hedged=hedged, uncertainty=uncertainty)
    return batching.unflatten(batch, batching.map_chunks(on_chunk, *arrays, lanes=lanes))


def _posterior(
    wins: Float[Array, "n n b"],
    mask: Bool[Array, "n b"],
    spread: Float[Array, " b"],
    means: Float[Array, "n b"],
    ranking_size: Float[Array, "n b"],
    hedged: bool,
    uncertainty: bool,
) -> Posterior:
    wins, valid = valid_wins(wins, mask)
    means = jnp.where(mask, means, 0)
    ranking_size = jnp.where(mask, ranking_size, 2)
    valid &= (spread > 0) & (spread < jnp.inf) & mask.any(axis=0)
    valid &= jnp.isfinite(means + ranking_size).all(axis=0)
    precision = jnp.where(valid, spread, 1)[None] ** -2
    sides, means = Sides.of(wins), jnp.where(valid[None], means, 0)
    dependence = dependence_of_rankings(sides, ranking_size)

    def mode_with(in_full: Array) -> _Mode:
        weight = jnp.where(in_full, 1 / dependence, lax.rsqrt(dependence))
        weighted = materialise(lambda: Sides(sides.wins * weight, sides.losses * weight))
        return _find_mode(weighted, means, precision)

    # The uncertainty discounts the pairs of a ranking in full. With the default spread, the
    # estimate predicts real rankings better with the square root of that discount. A loop compiles
    # the solver once for both.
    discounts = [False, True][: 1 + uncertainty] if hedged else [True]
    modes = lax.map(mode_with, jnp.array(discounts))
    mode, cautious = (batching.tree_map(itemgetter(index), modes) for index in (0, -1))

    # The mean of σ(x) for a normal x is close to σ(mean / √(1 + π·variance / 8)) (MacKay, 1992).
    variance = mode.slack**2 * variance_of_differences(mode.covariance)
    variance += mode.pair_variance * mode.slack
    pairs = pairs_of(mask)
    log_odds = mode.log_odds * lax.rsqrt(1 + math.pi / 8 * variance)
    log_odds = materialise(lambda: jnp.where(pairs, log_odds, 0))
    p, q = _chances(log_odds)

    # Every pair now has wins both ways, and the least-squares fit of the log-odds is a close start.
    count = mask.sum(axis=0, dtype=p.dtype, keepdims=True)
    chances = Sides(jnp.where(pairs, p, 0), jnp.where(pairs, q, 0))
    rewards, fitted = maximise_likelihood(chances, -column_sums(log_odds) / count)
    rewards = jnp.where(mask, rewards, 0)
    rewards = jnp.where(mask, rewards - rewards.sum(axis=0, keepdims=True) / count, 0)
    target = jax.nn.softmax(rewards, axis=0, where=mask)

    sure = None
    if uncertainty:
        centre, covariance = _true_rewards(cautious, log_odds, rewards, mask)
        sure = _summarise(centre, variance_of_differences(covariance), mask)
    # A Nash policy would treat the rounding error of a tie as a majority.
    p = jnp.where(jnp.abs(p - 0.5) <= FILLED_TIE, 0.5, p)
    numbers = p, rewards, target, sure
    undefined = batching.tree_map(lambda x: jnp.full_like(x, jnp.nan), numbers)
    p, rewards, target, sure = batching.select(valid, numbers, undefined)
    return Posterior(p, rewards, target, valid & modes.converged.all(axis=0) & fitted, sure)


def dependence_of_rankings(sides: Sides, size: Float[Array, "n b"]) -> Float[Array, "n n b"]:
    """How many votes from rankings tell as much about a pair as one independent vote does.

    Under Plackett–Luce, a response that loses a share b of its pairs has about 1 + (size − 2) ·
    b / (1 + b) times the variance in its wins that independent votes would give it. A pair takes
    the factor of its stronger side. It applies both ways, so the pair keeps its observed share.
    """
    others = jnp.maximum(size - 2, 0)
    # b starts from a few votes each way, or a single ranking would be sure of its winner.
    prior = 2.4 * (1 + others / 3)
    won, lost = column_sums(sides.losses) + prior, column_sums(sides.wins) + prior
    factor = 1 + others * lost / (won + 2 * lost)
    return jnp.minimum(factor[:, None], factor[None])


class _Point(NamedTuple):
    rewards: Float[Array, "n b"]
    log_odds: Float[Array, "n n b"]
    size: Float[Array, " b"]
    """Of the step that led here."""


class _Mode(NamedTuple):
    log_odds: Float[Array, "n n b"]
    covariance: Float[Array, "n n b"]
    """Of the rewards."""
    slack: Float[Array, "n n b"]
    """How far a pair's log-odds follow rᵢ − rⱼ: 1 without votes, and 0 once its votes fix them."""
    pair_variance: Float[Array, "1 1 b"]
    """The prior's, of a pair effect."""
    converged: Bool[Array, " b"]


def _find_mode(sides: Sides, means: Float[Array, "n b"], precision: Float[Array, "1 b"]) -> _Mode:
    """Newton's method. Each pair effect is eliminated exactly, which leaves a system of size n."""
    (wins, losses), tolerance = sides, newton.tolerance(means.dtype)
    votes = wins + losses

    def derivatives(log_odds: Array, pair_variance: Array) -> tuple[Array, Array, Array]:
        p, q = _chances(log_odds)
        curvature = votes * p * q
        return wins * q - losses * p, curvature, 1 / (1 + pair_variance * curvature)

    def step(pair_variance: Array, point: _Point) -> _Point:
        rewards, log_odds, _ = point
        effects = log_odds - differences(rewards)
        gradient, curvature, slack = materialise(lambda: derivatives(log_odds, pair_variance))
        weights = curvature * slack
        # The flows are antisymmetric, so a column's sum is minus its row's.
        pull = precision * (means - rewards) - column_sums(slack * gradient + weights * effects)
        degree = column_sums(weights) + precision
        direction, _ = conjugate_gradients(weights, degree, pull, tolerance**0.75, far=1e-2)
        change = slack * (differences(direction) + pair_variance * gradient - effects)
        size = jnp.abs(jnp.where(votes > 0, change, 0)).max(axis=0).max(axis=0)
        part = newton.damping(size)
        return _Point(rewards + part[None] * direction, log_odds + part[None, None] * change, size)

    # The second round moves only the problems whose prior the first has widened.
    def solve(round_: Array, state: tuple[_Point, Array]) -> tuple[_Point, Array]:
        point, variance = state
        point = batching.iterate(
            partial(step, variance), point, lambda x: ~(x.size > tolerance), newton.MAX_STEPS
        )
        _, curvature, slack = derivatives(point.log_odds, variance)
        # At the mode this equals the gradient, which loses its digits on a pair with many votes.
        residuals = jnp.where(votes > 0, point.log_odds - differences(point.rewards), 0) / variance
        extra = jnp.where(round_ == 0, _extra_variance(residuals, curvature * slack), 0)
        wider = jnp.minimum(variance + extra[None, None], _WIDEST_PAIR_SPREAD**2)
        return point._replace(size=jnp.where(extra > 0, jnp.inf, point.size)), wider

    start = _Point(means, differences(means), jnp.full_like(means[0], jnp.inf))
    usual = jnp.full_like(means[:1, None], PAIR_SPREAD**2)
    (_, log_odds, size), variance = control.fori_loop(0, 2, solve, (start, usual))
    _, curvature, slack = derivatives(log_odds, variance)
    hessian = laplacian(curvature * slack) + jnp.where(diagonal(len(means)), precision[None], 0)
    return _Mode(log_odds, invert_definite(hessian), slack, variance, size <= tolerance)


def _extra_variance(
    residuals: Float[Array, "n n b"], weights: Float[Array, "n n b"]
) -> Float[Array, " b"]:
    """How much more the pair effects vary than the prior allows (DerSimonian and Laird, 1986).

    `residuals` are each pair's wins beyond the fitted ones, and `weights` their variances. The part
    of them that no rewards explain has a χ² statistic, with one degree of freedom for each
    independent cycle of compared pairs. Only what exceeds its noise counts.
    """
    # The floor keeps one upset against long odds from passing for strong evidence.
    weights = jnp.maximum(weights, jnp.abs(residuals) / 4)
    compared = weights > 0
    squares = residuals**2 / jnp.where(compared, weights, 1)
    pairs_each, degree = compared.sum(axis=0, dtype=weights.dtype), column_sums(weights)
    by_rewards = column_sums(residuals) ** 2 / jnp.where(degree > 0, degree, 1)
    statistic = (column_sums(squares) / 2 - by_rewards).sum(axis=0)
    pairs = pairs_each.sum(axis=0) / 2
    cycles = pairs - (pairs_each > 0).sum(axis=0, dtype=weights.dtype) + 1
    excess = statistic - cycles - _NOISE_DEVIATIONS * jnp.sqrt(2 * cycles)
    mean_weight = degree.sum(axis=0) / (2 * pairs)
    return jnp.where((cycles > 0) & (excess > 0), excess / (cycles * mean_weight), 0)


def _true_rewards(
    mode: _Mode, log_odds: Array, rewards: Float[Array, "n b"], mask: Bool[Array, "n b"]
) -> tuple[Float[Array, "n b"], Float[Array, "n n b"]]:
    """The mean and covariance of the Bradley–Terry fit to the true preferences.

    This is not r, which pair effects keep uncertain however many votes there are. The fit is
    linearised at the estimate, `log_odds` and `rewards`, as a weighted least-squares problem.
    """
    p, q = _chances(log_odds)
    # The floor keeps the system well conditioned when a response loses to all others for certain.
    weights = jnp.where(pairs_of(mask), jnp.maximum(p * q, 1e-3), 0)
    # Rewards are defined up to a constant; adding one to the matrix picks a solution.
    anchor = jnp.where(mask[:, None] & mask[None], 1e-2, diagonal(len(mask))).astype(p.dtype)
    solver = invert_definite(laplacian(weights) + anchor)
    through_rewards = laplacian(weights * mode.slack)
    flows = matmul(matmul(through_rewards, mode.covariance), through_rewards)
    flows += laplacian(weights**2 * mode.pair_variance * mode.slack)
    centre = rewards + apply(solver, column_sums(weights * (log_odds - mode.log_odds)))
    return centre, matmul(matmul(solver, flows), solver)


def _summarise(
    rewards: Float[Array, "n b"], variance: Float[Array, "n n b"], mask: Bool[Array, "n b"]
) -> Uncertainty:
    """`variance` is that of the difference between two rewards."""
    rivals = pairs_of(mask)
    variance = jnp.where(rivals, jnp.maximum(variance, jnp.finfo(rewards.dtype).eps ** 2), 0)
    lower, upper = _interval(rewards, variance, rivals)
    chance = _chance_best(rewards, variance, mask)
    alone = ~rivals.any(axis=0)
    return Uncertainty(*(jnp.where(alone, mask, x) for x in (chance, lower, upper)))


def _interval(
    rewards: Float[Array, "n b"], variance: Float[Array, "n n b"], rivals: Bool[Array, "n n b"]
) -> tuple[Float[Array, "n b"], Float[Array, "n b"]]:
    """A share's logit is rᵢ − logsumexp(the rivals' r), taken as normal by the delta method."""
    others = jnp.where(rivals, rewards[:, None], -jnp.inf)  # column i holds the rivals of i
    log_total = jax.nn.logsumexp(others, axis=0)
    shares = jnp.where(rivals, jnp.exp(others - log_total[None]), 0)
    among_rivals = column_sums(shares * matmul(variance, shares)) / 2
    deviation = jnp.sqrt(jnp.maximum(column_sums(shares * variance) - among_rivals, 0))
    # Uncertain rivals have a larger logsumexp than their means do: by half their variance while
    # that is small, and by about their standard deviation once it is large.
    logit = rewards - log_total - among_rivals * lax.rsqrt(4 + among_rivals)
    return sigmoid(logit - _Z_90 * deviation), sigmoid(logit + _Z_90 * deviation)


def _chance_best(
    rewards: Float[Array, "n b"], variance: Float[Array, "n n b"], mask: Bool[Array, "n b"]
) -> Float[Array, "n b"]:
    """The chance that all of a response's leads over its rivals are positive.

    The leads keep their exact means and variances, and share one normal factor z that is fitted
    to their covariances. Given z they are independent, which leaves an integral over z. Unlike
    sampling, this gives the same answer for any order of the responses.
    """
    rivals, dtype = pairs_of(mask), rewards.dtype
    lead = -differences(rewards)  # column i holds the leads of i
    # The fit attends most to the strongest rivals, which decide the answer.
    attention = jnp.where(mask, jax.nn.softmax(rewards, axis=0, where=mask) + 1e-3, 0)
    attention /= attention.sum(axis=0, keepdims=True)
    of_rival, own = attention[:, None], attention[None]
    typical = column_sums(of_rival * variance)
    rest = 1 - of_rival - own
    # The mean covariance of one lead with the other leads of the same response.
    shared = variance + (differences(-typical) + (own - of_rival) * variance) / rest
    shared = jnp.where(rivals & (rest > 1e-4), jnp.maximum(shared / 2, 0), 0)
    scale = column_sums(of_rival * rest * shared) / column_sums(
        jnp.where(rivals, of_rival * rest, 0)
    )
    loading = jnp.where(scale[None] > 0, shared * lax.rsqrt(scale[None]), 0)
    loading = jnp.clip(loading, 1e-2 * jnp.sqrt(variance), 0.999 * jnp.sqrt(variance))
    deviation = jnp.sqrt(variance - loading**2)
    offset = jnp.where(rivals, lead / deviation, 1e3)
    slope = jnp.where(rivals, loading / deviation, 1)
    offset, slope = materialise(lambda: (offset, slope))

    # Below `low` some rival surely wins, and above `high` none does.
    low, high = (
        jnp.clip(((z - offset) / slope).max(axis=0), -_TAIL, _TAIL) for z in (-_TAIL, _TAIL)
    )
    half = (high - low) / 2

    def add_node(total: Array, node: tuple[Array, Array]) -> tuple[Array, None]:
        z = low + half * (1 + node[0])
        beats_all = _normal_cdf(offset + slope * z[None]).prod(axis=0)
        return total + node[1] * half * beats_all * jnp.exp(-z * z / 2) / math.sqrt(math.tau), None

    nodes = jnp.asarray(_NODES, dtype), jnp.asarray(_WEIGHTS, dtype)
    beyond = _normal_cdf(-high) - _normal_cdf(jnp.full_like(high, -_TAIL))
    chance = jnp.where(mask, control.scan(add_node, beyond, nodes)[0], 0)
    return chance / chance.sum(axis=0, keepdims=True)


def _normal_cdf(x: Array) -> Array:
    """Within 2e-4 (Bowling et al., 2009), at the cost of one exponential."""
    return sigmoid(x * (1.5976 + 0.07056 * x * x))


def _chances(log_odds: Array) -> tuple[Array, Array]:
    """σ(x) and σ(−x) from one exponential. Each keeps its digits however small it is."""
    odds = jnp.exp(-jnp.abs(log_odds))
    larger = 1 / (1 + odds)
    ahead = log_odds >= 0
    return jnp.where(ahead, larger, odds * larger), jnp.where(ahead, odds * larger, larger)
