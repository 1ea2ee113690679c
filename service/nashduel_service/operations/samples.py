"""Responses drawn from an objective's target, or opponents drawn as in Nash rejection sampling."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

import nashduel as nd
from nashduel_service.data import needs
from nashduel_service.data.batch import Batch
from nashduel_service.data.budget import json_bytes
from nashduel_service.data.hashing import Hashes, bits, mix
from nashduel_service.operations import targets
from nashduel_service.operations.common import objectives
from nashduel_service.operations.common.columns import Lists
from nashduel_service.operations.common.objectives import TargetPolicy
from nashduel_service.operations.common.operation import Findings, Operation
from nashduel_service.operations.common.padded import ESTIMATE_VECTORS, PaddedBatch
from nashduel_service.ragged import Ints, Segments
from nashduel_service.schemas import catalogue
from nashduel_service.schemas.alignment import (
    NASH_RS_TAU,
    SampleOptions,
)

_CHECKSUMS = ("name_checksum", "id_checksum")

_FEWEST_DRAWN = 16
_DRAWS_AT_ONCE, _SHARES_AT_ONCE = 2**20, 2**10
_DRAWS_IN_AN_ANALYSIS = 10
# What a draw takes in memory, beside its name.
_BYTES_A_DRAW = 24
_NEEDS_POLICY = needs.vector("policy", "nash_rs draws its opponents")
_UNUSED_KEY = np.zeros(2, np.uint32)


class Drawn(NamedTuple):
    target: TargetPolicy
    samples: Any
    acceptance_rate: Any


def solve(padded: PaddedBatch, options: SampleOptions) -> Drawn:
    if options.objective == "nash_rs":
        target, acceptance_rate = _opponents(padded, options.tau or NASH_RS_TAU)
    else:
        target, acceptance_rate = (
            objectives.target_policy(padded, options),
            np.full(len(padded.mask), np.nan),
        )
    return Drawn(target, draw(padded, target.policy, options.seed, options.count), acceptance_rate)


def _opponents(padded: PaddedBatch, tau: float) -> tuple[TargetPolicy, Any]:
    p, reference = padded.estimated.p, padded.vectors["reference"]
    # Only the distribution is kept: `draw` puts the responses in an order of its own.
    found = padded.call(_nash_rs, p, padded.policy, reference, tau, padded.mask)
    converged = objectives.is_policy(found.opponent)
    target = objectives.from_preferences(padded, found.opponent, None, converged)
    return target, found.acceptance_rate


def _nash_rs(p: Any, policy: Any, reference: Any, tau: Any, mask: Any) -> Any:
    return nd.sampling.nash_rs(_UNUSED_KEY, p, policy, 1, reference, tau, mask)


def describe(drawn: Drawn, batch: Batch) -> Findings:
    findings = targets.describe(drawn.target, batch)
    places, drew = drawn.samples[:, 0], drawn.target.converged
    names = batch.responses.values[
        (batch.responses.segments.starts[:, None] + places)[drew].ravel()
    ]
    samples = Lists(names, Segments(drew * places.shape[1]), empty_is_null=True)
    columns = {**findings.columns, "samples": samples, "acceptance_rate": drawn.acceptance_rate}
    return Findings(columns, findings.totals)


def _needs(options: SampleOptions) -> list[needs.Need]:
    return targets.required(options) + [_NEEDS_POLICY] * (options.objective == "nash_rs")


def _drawn_bytes(batch: Batch, options: SampleOptions) -> Ints:
    lengths = json_bytes(batch.responses.values)
    longest: Ints = batch.responses.segments.maximum(lengths)
    return (longest + _BYTES_A_DRAW) * options.count


def _rows(results: pl.DataFrame) -> pl.DataFrame:
    carried = {name: name for name in targets.carried_names(results, of_responses=False)}
    lists = results.select(prompt="id", response="samples", **carried)
    if not (listed := targets.carried_names(results, of_responses=True)):
        return lists.explode("response").drop_nulls("response")
    key = ["index", "response"]
    responses = results.select(*listed, response="responses").with_row_index()
    responses = responses.explode("response", *listed).unique(key)
    draws = lists.with_row_index().explode("response")
    return draws.join(responses, key, maintain_order="left").drop("index")


def draw(padded: PaddedBatch, policy: Any, seed: int, count: int) -> NDArray[np.int16]:
    """`count` responses for each prompt, as a table of one line. −1 where there is no policy."""
    names = np.where(padded.mask, padded.vectors["name_checksum"], np.iinfo(np.int64).max)
    order = names.argsort(axis=1, kind="stable")
    by_name = np.take_along_axis(np.asarray(policy), order, axis=1)
    ids = _identities(padded)

    # Fewer draws are a prefix of more, so a few compiled counts serve all.
    drawn = _FEWEST_DRAWN
    while drawn < count:
        drawn *= 4
    samples = np.zeros((len(ids), 1, count), np.int16)
    step = max(1, min(_DRAWS_AT_ONCE // drawn, _SHARES_AT_ONCE // order.shape[1]))
    key = np.array(divmod(seed, 2**32), np.uint32)
    for start in range(0, np.count_nonzero(padded.mask[:, 0]), step):
        # Every call has `step` rows, so that one program serves. The last row repeats.
        rows = np.minimum(np.arange(start, start + step), len(ids) - 1)
        places = padded.engine.call(partial(_sample, count=drawn), key, ids[rows], by_name[rows])[
            :, :count
        ]
        samples[rows, 0] = np.where(places < 0, -1, np.take_along_axis(order[rows], places, axis=1))
    return samples


def _sample(key: Any, ids: Any, policy: Any, count: int) -> Any:
    return nd.sampling.sample(nd.sampling.keys(key, ids), policy, count)


def _identities(padded: PaddedBatch) -> NDArray[np.uint32]:
    """A number for each prompt: from its id or, without one, from its content."""
    checksums = padded.vectors["id_checksum"][:, 0]
    if (checksums >= 0).all():
        return checksums.astype(np.uint32)
    content = _content(padded.wins, padded.mask, padded.vectors).astype(np.uint32)
    return np.where(checksums >= 0, checksums.astype(np.uint32), content)


def _content(wins: Any, mask: Any, vectors: Mapping[str, Any]) -> Hashes:
    """A sum of hashes over responses and pairs, which no order or padding changes."""
    responses = vectors["name_checksum"].astype(np.uint64)
    for name in sorted(vectors.keys() - {*_CHECKSUMS, *ESTIMATE_VECTORS}):
        responses = mix(mix(responses) ^ bits(vectors[name]))
    pairs = mix(mix(responses)[:, :, None] ^ responses[:, None, :] ^ bits(wins))
    return np.asarray(pairs.sum(axis=(1, 2), where=mask[:, :, None] & mask[:, None, :]), np.uint64)


SAMPLES = Operation(
    catalogue.SAMPLES,
    solve,
    describe,
    vectors=(*objectives.VECTORS, "policy", *_CHECKSUMS),
    needs=_needs,
    work=lambda options: objectives.work(options) + options.count / _DRAWS_IN_AN_ANALYSIS,
    drawn_bytes=_drawn_bytes,
    tabulate=_rows,
    examples={
        "from a target": {"prompts": [targets.SPLIT], "count": 8, "seed": 7},
        "opponents": {
            "prompts": [targets.SPLIT | {"policy": [0.5, 0.5]}],
            "objective": "nash_rs",
            "tau": 0.1,
            "count": 8,
        },
    },
)
