"""The audit of a policy and a reward model, against SciPy."""

from functools import partial

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.special import expit
from scipy.stats import entropy

from nashduel_service.operations.diversity.audit import mean_of
from nashduel_service.schemas.diversity import Retention
from nashduel_service.schemas.generations import Mean

SPLIT = {"wins": [[0, 60], [40, 0]]}


@pytest.fixture
def audit(post):
    """The closed forms are those of the votes as cast."""
    return partial(post, to="diversity", estimate="observed")


@pytest.mark.parametrize(
    "policy",
    [{"policy": [0.8, 0.2]}, {"counts": [40, 10]}, {"policy_logprobs": [-2000, -2000 - np.log(4)]}],
)
def test_every_form_of_policy_gives_the_same_measures(audit, policy):
    mine, target = [0.8, 0.2], [0.6, 0.4]
    assert audit(SPLIT | policy)["results"][0]["diversity"] == {
        "entropy": pytest.approx(entropy(mine)),
        "effective_responses": pytest.approx(np.exp(entropy(mine))),
        "top_mass": pytest.approx(0.8),
        "support_size": 2,
        "gini_simpson": pytest.approx(0.32),
        "kl": pytest.approx(entropy(mine, target)),
        "jensen_shannon": pytest.approx(jensenshannon(mine, target) ** 2),
        "total_variation": pytest.approx(0.2),
        "minority_retention": pytest.approx(0.5),
        "matching_divergence": pytest.approx(entropy(target, mine)),
        "pairs": 1,
        "contested_pairs": 1,
        "collapsed_pairs": 0,
        "collapse_rate": 0,
        "win_rate": pytest.approx(0.53),
        "win_rate_against_target": pytest.approx(0.52),
        "exploitability": pytest.approx(0.02),
        "vendi": None,
    }


def test_the_summary_pools_pairs_and_counts_what_is_infinite(audit):
    ranked = {"rankings": [["a", "b", "c"]], "counts": [1, 1, 1]}
    summary = audit(SPLIT | {"counts": [9, 0]}, ranked, {"counts": [1, 1]})["summary"]
    assert (summary["pairs"], summary["collapsed_pairs"], summary["collapse_rate"]) == (4, 1, 0.25)
    assert summary["entropy"] == {"mean": pytest.approx(np.log(6) / 3), "prompts": 3, "infinite": 0}
    assert summary["kl"] == {"mean": pytest.approx(-np.log(0.6)), "prompts": 1, "infinite": 1}


def test_minority_retention_is_pooled_by_mass(audit):
    policy = {"policy": [0.999, 0.001]}
    splits, sure = [SPLIT | policy] * 9, {"rewards": [8, -4], **policy}
    left_out = [{"wins": [[0, 5], [0, 0]], **policy}, SPLIT | {"rewards": [1, 0]}, policy]
    whole, *parts = (
        audit(*prompts)["summary"]["minority_retention"]
        for prompts in ([*splits, sure, *left_out], splits, [sure], left_out)
    )
    wanted = 3.6 + expit(-12)
    expected = {"kept": 0.01, "wanted": wanted, "prompts": 10, "infinite": 1, "mean": 0.01 / wanted}
    assert whole == pytest.approx(expected)
    assert [part.pop("mean") for part in parts][-1] is None
    first, second, third = (Retention(**part) for part in parts)
    assert (first + second + third).model_dump() == pytest.approx(expected)


def test_odds_of_exactly_99_to_1_have_not_collapsed(audit):
    counts = [[99 * k, k] for k in (1, 2, 3, 5, 7, 1000, 10**9)] + [[99_001, 1000]]
    results = audit(*(SPLIT | {"counts": pair} for pair in counts))["results"]
    assert [result["diversity"]["collapsed_pairs"] for result in results] == [0] * 7 + [1]


@pytest.mark.parametrize(
    ("psi", "lead"), [("identity", 1000), ({"knots": [0, 0.5, 1], "values": [0, 0.25, 1]}, 500)]
)
def test_a_nash_target_that_underflows_is_a_finite_distance_away(audit, psi, lead):
    answer = audit(SPLIT | {"policy": [0.5, 0.5]}, objective="nash", tau=1e-4, psi=psi)
    assert answer["results"][0]["diversity"]["kl"] == pytest.approx(lead / 2 - np.log(2))


def test_a_nash_target_keeps_the_ratios_of_long_sequences(audit):
    logprobs = dict.fromkeys(("policy_logprobs", "reference_logprobs"), (-1200, -2000))
    found = audit(SPLIT | logprobs, objective="nash", tau=0.1)["results"][0]["diversity"]
    assert (found["kl"], found["minority_retention"]) == pytest.approx((0, np.e))


@pytest.mark.parametrize("policy", [[1e-9, 1e-12], [0.51, 0.5], [0.34, 0.34, 0.33]])
def test_a_policy_may_be_rounded_or_sum_to_less_than_1(audit, policy):
    found = audit({"policy": policy})["results"][0]["diversity"]
    assert found["entropy"] == pytest.approx(entropy(policy))


def test_means_add_across_batches():
    parts = [np.array([1, np.inf, 2.0]), np.array([np.nan]), np.array([6.0])]
    first, *rest = (mean_of(part, slice(None)) for part in parts)
    assert sum(rest, first) == Mean(mean=3, prompts=3, infinite=1)


def test_the_regularised_equilibrium_is_its_own_target(audit):
    answer = audit(SPLIT | {"policy": [expit(1), expit(-1)]}, objective="nash", tau=0.1)
    found = answer["results"][0]["diversity"]
    assert (found["kl"], found["exploitability"]) == pytest.approx((0, 0), abs=1e-9)


def test_a_reward_model_is_held_to_the_votes_and_the_policy_to_it(audit):
    wrong = SPLIT | {"rewards": [0, 1], "policy": [expit(-1), expit(1)]}
    answer = audit(wrong, SPLIT | {"rewards": [1, 1]}, SPLIT | {"counts": [1, 1]})
    first, tied, unscored = answer["results"]
    misfit = pytest.approx(entropy([0.6, 0.4], wrong["policy"]))
    expected = {"agreement": 0, "majorities": 1, "misfit": misfit, "excess_misfit": misfit}
    assert first["reward_model"] == expected
    assert first["diversity"]["kl"] == pytest.approx(0, abs=1e-12)
    assert tied["diversity"]["entropy"] is unscored["reward_model"]["agreement"] is None
    assert answer["summary"]["agreement"] == 0.25


def test_the_vendi_score_takes_embeddings_of_any_length(audit):
    short = [[1, 0], [1, 0], [0, 1]]
    long = [[1e-200, 0, 0, 0, 1e-200], [3, 0, 0, 0, 3], [0, 0, 7, 0, 0]]
    prompts = [{"counts": [1, 1, 1], "embeddings": rows} for rows in (short, None, long)]
    results = audit(*prompts)["results"]
    vendi = pytest.approx(1.8899, abs=1e-4)
    assert [result["diversity"]["vendi"] for result in results] == [vendi, None, vendi]
    assert results[0]["target"] == [None] * 3
