"""Prompts padded to one shape, with the estimates that several operations share."""

from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

import nashduel as nd
from nashduel_service.data.batch import Batch
from nashduel_service.data.tally import FROM_REWARDS, Tally
from nashduel_service.data.vectors import vector
from nashduel_service.engine.compute import Chunk
from nashduel_service.engine.engine import Engine
from nashduel_service.ragged import Flags
from nashduel_service.schemas.estimates import EstimateOptions
from nashduel_service.schemas.options import Options

ESTIMATE_VECTORS = ("voted", "ranking_size", "means", "refused", "from_rewards")
"""What `PaddedBatch` needs for the posterior, and to tell whether there is evidence."""


class PaddedBatch:
    """A padded chunk of prompts, with what several operations derive from it computed once."""

    def __init__(self, engine: Engine, chunk: Chunk, options: Options) -> None:
        self.engine, self.call = engine, engine.call_batched
        self.wins, self.mask, self.vectors = chunk
        self._options = options
        self.voted: Flags = self.vectors["voted"][:, 0]
        """The prompts that rest on votes."""
        estimates = isinstance(options, EstimateOptions) and options.uses_posterior
        self.shrunk: Flags = self.voted & estimates
        """The prompts whose answers come from the posterior."""
        self.all_shrunk = bool((self.shrunk | ~self.mask[:, 0]).all())
        # Not `cached_property`: on Python 3.11 its lock would make threads wait on a compilation.
        self._shares: nd.Preferences | None = None
        self._estimated: nd.Preferences | None = None
        self._posterior: nd.Posterior | None = None

    @property
    def as_cast(self) -> nd.Preferences:
        """Each compared pair's share of its votes. The other pairs are not to be relied on."""
        if self._shares is None:
            unused = self.all_shrunk or not isinstance(self._options, EstimateOptions)
            missing = "tie" if unused else self._options.missing
            self._shares = self.call(nd.preferences, self.wins, self.mask, missing)
        return self._shares

    @property
    def preferences(self) -> nd.Preferences:
        """The observed game: shares as cast, with an estimate on each uncompared pair."""
        counts = self.mask.sum(axis=1)
        if np.count_nonzero(self.as_cast.observed) == counts @ (counts - 1):
            return self.as_cast
        return self._with_posterior(~self.as_cast.observed)

    @property
    def estimated(self) -> nd.Preferences:
        """The game to train on: the posterior mean on every pair, where there are votes."""
        if self._estimated is None:
            self._estimated = self._with_posterior(np.True_)
        return self._estimated

    @property
    def has_evidence(self) -> Flags:
        """The prompts with a vote, with a verdict on every response, or with nothing to compare.

        Votes have a prior for a response that nobody compared. Probabilities have none, so such a
        response would pass for an unbeaten one.
        """
        ranked = self.mask & ~self.vectors["refused"]
        found = self.wins.any(axis=(1, 2))
        if not (self.voted | ~self.mask[:, 0]).all():
            beats = (self.wins > 0) & ranked[:, :, None] & ranked[:, None]
            compared = beats.any(axis=1) | beats.any(axis=2)
            found &= self.voted | ((compared == ranked).all(axis=1) & ranked.any(axis=1))
        return np.asarray(found | (ranked.sum(axis=1) == 1))

    def posterior(self, uncertainty: bool = False) -> nd.Posterior:
        assert isinstance(self._options, EstimateOptions)
        if self._posterior is None or (uncertainty and self._posterior.uncertainty is None):
            prior = self._options.spread, self.vectors["means"], self.vectors["ranking_size"]
            self._posterior = self.call(
                nd.posterior, self.wins, self.mask, *prior, uncertainty=uncertainty
            )
        return self._posterior

    def _with_posterior(self, pairs: Any) -> nd.Preferences:
        if not self.shrunk.any():
            return self.as_cast
        p, observed = self.as_cast
        own = self.mask & self.shrunk[:, None]
        if self._options.missing == "tie":
            pairs = pairs & observed
        taken = pairs & own[:, :, None] & own[:, None] & ~np.eye(own.shape[1], dtype=bool)
        filled: Any = np.where(taken, self.posterior().p, p) if taken.any() else p
        return nd.Preferences(filled, observed)

    @property
    def policy(self) -> NDArray[np.floating]:
        return self.shares("policy")

    def shares(self, name: str) -> NDArray[np.floating]:
        """A policy of `vectors` as probabilities. It is NaN for a prompt without it."""
        policy = self.call(nd.targets.preference_matching, self.vectors[name], self.mask).policy
        return np.asarray(policy)


def estimate_vectors(batch: Batch, counted: Tally, options: Options) -> dict[str, NDArray[Any]]:
    given = np.zeros(len(batch.responses.values))
    if means := getattr(options, "means", None):
        own = map(means.get, batch.responses.values, repeat(0))
        given = np.fromiter(map(means.get, batch.authors, own), float)
    found = batch.voted.repeat(batch.sizes), counted.ranking_size, given, vector(batch, "refused")
    from_rewards = batch.has(FROM_REWARDS).repeat(batch.sizes)
    return dict(zip(ESTIMATE_VECTORS, (*found, from_rewards), strict=True))
