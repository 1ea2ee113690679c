"""The posterior as the default estimate, its uncertainty, and the learnt prior."""

import io
import json
import sys
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, softmax

import nashduel_service as service
from nashduel_service.operations.catalogue import OPERATIONS
from nashduel_service.operations.common import prior

NAMES = ["strong", "mid", "weak", "lucky"]
LUCKY = {"responses": NAMES, "wins": [[0, 90, 99, 0], [10, 0, 80, 0], [1, 20, 0, 0], [0, 0, 1, 0]]}
VERDICTS = {"probabilities": [[0.5, 0.9, None], [0.1, 0.5, 0.9], [None, 0.1, 0.5]]}


def duel(won, lost, **fields):
    return {"wins": [[0, won], [lost, 0]], **fields}


@pytest.fixture
def first(post):
    return lambda prompt, to, **options: post(prompt, to=to, **options)["results"][0]


@pytest.mark.parametrize("endpoint", ["targets", "analyze", "bradley-terry", "samples"])
def test_few_votes_are_shrunk_and_many_are_not(post, endpoint):
    duels = [duel(*x) for x in [(51, 49), (2, 1), (200, 100), (0, 1), (0, 5), (0, 100)]]
    close, few, many, *losers = (x["target"][0] for x in post(*duels, to=endpoint)["results"])
    assert close == pytest.approx(0.51, abs=0.003)
    assert 0.55 < few < 0.64
    assert many == pytest.approx(2 / 3, abs=0.005)
    assert losers[0] > 0.25 > losers[1] > 0.05 > losers[2] > 0


@pytest.mark.parametrize("objective", ["preference_matching", "pmo", "rlhf", "psi_po", "nash"])
def test_one_lucky_win_does_not_take_the_target(first, objective):
    assert np.argmax(first(LUCKY, "targets", objective=objective)["target"]) == 0


def test_one_lucky_win_does_not_take_the_observed_game(first):
    found = first(LUCKY, "analyze")
    assert found["nash"]["policy"] == [1, 0, 0, 0]
    assert not found["bradley_terry"]["identified"]
    assert found["bradley_terry"]["rewards"][0] - found["bradley_terry"]["rewards"][3] == (
        pytest.approx(np.log(found["target"][0] / found["target"][3]))
    )
    assert first(LUCKY, "analyze", estimate="observed")["target"] == [0, 0, 0, 1]


def test_what_describes_the_votes_is_unchanged(first):
    prompt = {"rankings": [list("abc")] * 3 + [list("bca")] * 2}
    default, observed = first(prompt, "analyze"), first(prompt, "analyze", estimate="observed")
    for block in ("tournament", "nash", "bradley_terry", "favourite_differs"):
        assert default[block] == observed[block]
    assert default["target"] != pytest.approx(observed["target"], abs=0.01)


def test_only_the_gaps_of_the_probabilities_are_estimated(first):
    p = np.array(first(LUCKY, "preferences")["probabilities"], float)
    assert (p[0, 1], p[3, 2]) == (0.9, 1)
    assert 0.5 < p[0, 3] < 1
    assert p + p.T == pytest.approx(1)
    assert first(LUCKY, "preferences", estimate="observed")["probabilities"][0][3] is None
    assert first(VERDICTS, "preferences")["probabilities"][0][2] is None


@pytest.mark.parametrize("objective", ["preference_matching", "nash", "psi_po"])
def test_probabilities_and_rewards_are_not_shrunk_whatever_their_neighbours(post, objective):
    scored = duel(1, 0, rewards=[0, 1])
    mixed = post(LUCKY, VERDICTS, scored, to="targets", objective=objective)["results"]
    alone = post(LUCKY, to="targets", objective=objective)["results"]
    observed = post(VERDICTS, to="targets", objective=objective, estimate="observed")["results"]
    assert mixed[0]["target"] == pytest.approx(alone[0]["target"])
    assert mixed[1]["target"] == pytest.approx(observed[0]["target"])
    assert mixed[1]["uncertainty"] is None
    assert (mixed[2]["uncertainty"] is None) == (objective == "preference_matching")


def test_a_prior_of_pseudo_votes_selects_the_observed_estimate(first):
    assert first(duel(2, 1), "targets", prior=0)["target"][0] == pytest.approx(2 / 3)
    assert first(duel(2, 1), "targets", prior=1)["target"][0] == pytest.approx(2.5 / 4)


def test_the_spread_and_means_are_the_prior(first):
    prompt = duel(1, 0, responses=["small", "large"])
    tight, wide = (first(prompt, "targets", spread=s)["target"][0] for s in (0.3, 3))
    assert 0.5 < tight < first(prompt, "targets")["target"][0] < wide
    assert first(prompt, "targets", means={"large": 2, "absent": 5})["target"][0] < 0.5


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"estimate": "observed", "spread": 2}, "spread"),
        ({"prior": 1, "learn_prior": True}, "learn_prior"),
        ({"prior": 1, "estimate": "posterior"}, "prior"),
        ({"learn_prior": True, "means": {"a": 1}}, "means"),
        ({"learn_prior": True, "spread": 1}, "spread"),
        ({"spread": 0}, "spread"),
    ],
)
def test_options_that_would_do_nothing_are_refused(client, options, field):
    response = client.post("/v1/targets", json={"prompts": [duel(2, 1)], **options})
    assert response.status_code == 422
    assert response.json()["detail"].startswith(field)


def test_a_target_says_how_sure_it_is(post):
    answer = post(duel(2, 1), duel(200, 100), duel(5000, 5000), {"wins": [[0]]}, to="targets")
    few, many = (result["uncertainty"] for result in answer["results"][:2])
    assert (few["votes"], many["votes"]) == ([3, 3], [300, 300])
    assert few["chance_best"][0] < 0.7 < 0.999 < many["chance_best"][0]
    # With many votes it is the usual interval for a proportion.
    margin = 1.645 * np.sqrt(2 / 9 / 300)
    interval = many["lower"][0], many["upper"][0]
    assert interval == pytest.approx((2 / 3 - margin, 2 / 3 + margin), abs=0.004)
    assert answer["summary"]["uncertainty"] == {"clear_winner": 1, "near_tie": 1, "need_votes": 1}


def test_one_ranking_is_less_sure_than_its_pairs_as_votes(first):
    names = list("abcdefgh")
    pairs = [{"a": a, "b": b, "winner": "a"} for a in names for b in names if a < b]
    prompts = {"rankings": [names]}, {"comparisons": pairs}
    ranked, voted = (first(prompt, "targets")["uncertainty"] for prompt in prompts)
    assert ranked["votes"] == voted["votes"] == [7] * 8
    assert ranked["chance_best"][0] < voted["chance_best"][0] - 0.05


def test_analyze_adds_the_same_uncertainty_when_asked(first):
    assert "uncertainty" not in first(LUCKY, "analyze")
    asked = first(LUCKY, "analyze", uncertainty=True)
    assert asked["uncertainty"] == first(LUCKY, "targets")["uncertainty"]


def test_the_table_and_the_terminal_show_the_uncertainty(nashduel, save):
    prompts = [duel(200, 100, id="votes"), VERDICTS | {"id": "verdicts"}]
    file = save("\n".join(map(json.dumps, prompts)), "prompts.jsonl")
    table = service.targets(file).table
    assert table.columns[3:] == ["votes", "chance_best", "lower", "upper"]
    assert table["votes"].to_list() == [300, 300, None, None, None]
    shown = " ".join(nashduel("targets", file).out.split())
    assert "Have a clear favourite (at least 90% sure) 1 100.0%" in shown


def test_a_nash_target_has_no_interval_of_another_objective(first):
    """This cycle's Nash policy gives C 58%, and its matching share is under 30%."""
    cycle = {"wins": [[0, 900, 400], [100, 0, 700], [600, 300, 0]]}
    nash, matching = first(cycle, "targets", objective="nash"), first(cycle, "targets")
    assert nash["target"][2] > 0.5 > matching["uncertainty"]["upper"][2]
    assert nash["uncertainty"] == matching["uncertainty"] | dict.fromkeys(
        ("lower", "upper"), [None] * 3
    )


def test_the_remedy_for_a_real_cycle_keeps_it(nashduel, save):
    file = save("prompt,a,b,wins_a,wins_b\np,A,B,11,1\np,B,C,8,4\np,C,A,10,2\n")
    assert "--objective nash" in nashduel("analyze", file, "--misfit").out
    weights = service.targets(file, objective="nash").table["weight"].to_list()
    assert weights == pytest.approx([2 / 11, 4 / 11, 5 / 11], abs=0.01)


@pytest.mark.parametrize("estimate", ["posterior", "observed"])
def test_a_prompt_without_evidence_never_converges(post, first, estimate):
    for prompt in (duel(0, 0), {"probabilities": [[None, None], [None, None]]}):
        analysed = first(prompt, "analyze", estimate=estimate)
        assert not analysed["nash"]["converged"]
        assert not analysed["bradley_terry"]["converged"]
        for objective in ("preference_matching", "nash"):
            answer = post(prompt, to="targets", objective=objective, estimate=estimate)
            assert answer["summary"]["unconverged"] == 1


def test_rewards_vanish_at_the_default_target_even_with_copies(first):
    rankings = {"rankings": [list("abc")] * 3 + [list("bca")] * 2}
    a, b, c = first(rankings, "targets")["target"]
    group = {"responses": list("abccc"), "policy": [a, b, c, c, c], **rankings}
    found = first(group, "rewards", objective="preference_matching")
    assert found["rewards"] == pytest.approx([0] * 5, abs=1e-9)


def test_a_win_rate_on_one_vote_is_shrunk_and_copies_add_no_votes(first):
    p = first(duel(1, 0), "targets")["target"][0]
    group = {"responses": ["x", "y", "x"], "rankings": [["x", "y"]]}
    found = first(group, "rewards", objective="win_rate")["rewards"]
    assert found == pytest.approx([(1 + p) / 3, (2.5 - 2 * p) / 3, (1 + p) / 3])


@pytest.mark.parametrize("objective", ["preference_matching", "nash"])
def test_an_audit_of_unanimous_votes_stays_finite(first, objective):
    prompt = {"rankings": [list("abcde")] * 2}
    target = first(
        prompt, "targets", objective=objective, **{"tau": 0.1} if objective == "nash" else {}
    )
    rewards = first(prompt, "bradley-terry")["bradley_terry"]["rewards"]
    audit = first(prompt | {"policy": target["target"], "rewards": rewards}, "diversity", tau=0.1)
    assert audit["reward_model"]["agreement"] == 1
    assert audit["reward_model"]["excess_misfit"] == pytest.approx(0, abs=1e-9)
    exact = "exploitability" if objective == "nash" else "kl"
    assert audit["diversity"][exact] == pytest.approx(0, abs=1e-8)


def arena(seed, strength, spread, prompts=300):
    """Each prompt has six votes among four of six models."""
    rng, rows = np.random.default_rng(seed), []
    for prompt in range(prompts):
        models = rng.permutation(6)[:4]
        rewards = strength * (models - 2.5) + spread * rng.normal(size=4)
        for i, j in rng.permuted(np.tile(range(4), (6, 1)), axis=1)[:, :2]:
            winner = "a" if rng.random() < expit(rewards[i] - rewards[j]) else "b"
            rows.append((str(prompt), f"m{models[i]}", f"m{models[j]}", winner))
    return pl.DataFrame(rows, ["prompt", "a", "b", "winner"], orient="row")


def test_the_learnt_prior_finds_the_strength_of_names():
    learnt = service.targets(arena(0, 0.6, 0.5), learn_prior=True).summary.prior
    assert learnt.spread < 1
    expected = {f"m{model}": 0.6 * (model - 2.5) for model in range(6)}
    assert learnt.means == pytest.approx(expected, abs=0.35)


def test_names_that_predict_nothing_get_no_means():
    learnt = service.targets(arena(0, 0, 2), learn_prior=True).summary.prior
    assert (learnt.means, learnt.spread) == ({}, pytest.approx(2, rel=0.45))


def test_places_in_a_matrix_are_not_names(post):
    answer = post(*[duel(1, 0)] * 100, to="targets", learn_prior=True)
    assert answer["summary"]["prior"] == {"spread": 1, "means": {}}


@pytest.mark.parametrize("endpoint", sorted(OPERATIONS.keys() - {"tournaments"}))
def test_every_operation_learns_a_prior(post, endpoint):
    options = {"objective": "win_rate"} if endpoint == "rewards" else {}
    answer = post(duel(2, 1, policy=[0.5, 0.5]), to=endpoint, learn_prior=True, **options)
    assert answer["summary"]["prior"]["means"] == {}


def test_equal_prompts_without_ids_are_separate_evidence(post):
    prompts = [{"rankings": [["new", "old"]]}] * 180 + [{"rankings": [["old", "new"]]}] * 20
    means = post(*prompts, to="targets", learn_prior=True)["summary"]["prior"]["means"]
    assert means["new"] == -means["old"] > 1


def test_names_that_are_numbers_are_still_names(post):
    prompts = [duel(1, 0, responses=["0", "1"])] * 100
    assert post(*prompts, to="targets", learn_prior=True)["summary"]["prior"]["means"]["0"] > 1


def test_pairs_cut_from_one_ranking_do_not_set_the_spread(post):
    def cut(names):
        return {"comparisons": [{"a": a, "b": b, "winner": "a"} for a, b in combinations(names, 2)]}

    prompts = [cut([f"{prompt}{x}" for x in "abcd"]) for prompt in range(200)]
    assert post(*prompts, to="targets", learn_prior=True)["summary"]["prior"]["spread"] == 1


def test_intervals_on_rankings_stay_calibrated_with_a_learnt_prior(post):
    rng = np.random.default_rng(0)
    rewards = rng.normal(size=(500, 8))
    utilities = rewards[:, None] + rng.gumbel(size=(500, 3, 8))
    answer = post(*({"scores": x} for x in utilities.tolist()), to="targets", learn_prior=True)
    lower, upper = (
        np.array([x["uncertainty"][end] for x in answer["results"]]) for end in ("lower", "upper")
    )
    shares = softmax(rewards, axis=1)
    assert 0.86 < ((lower <= shares) & (shares <= upper)).mean() < 0.94


def test_a_ballot_that_names_only_its_favourite_is_one_vote(first):
    names = list("abcdefgh")
    short = first({"responses": names, "rankings": [["a"]] * 2}, "targets", unranked="last")
    spelt_out = first({"rankings": [["a", names[1:]]] * 2}, "targets")
    assert short["uncertainty"] == spelt_out["uncertainty"]
    assert short["uncertainty"]["chance_best"][0] < 0.8


def test_the_learnt_prior_can_be_given_again():
    votes = arena(0, 0.6, 0.5)
    learnt = service.targets(votes, learn_prior=True)
    again = service.targets(votes, **learnt.summary.prior.model_dump())
    assert again.table.equals(learnt.table)
    assert "prior" not in json.loads(again.to_json())["summary"]


def test_every_front_end_and_order_learns_the_same_prior_from_a_sample(post, nashduel, monkeypatch):
    monkeypatch.setattr(prior, "SAMPLE_CELLS", 2000)
    votes = arena(1, 0.6, 0.5)
    learnt = service.targets(votes, learn_prior=True).summary.prior.model_dump()
    assert learnt["means"]

    shuffled = votes.sample(fraction=1, shuffle=True, seed=0)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(shuffled.write_csv().encode())))
    piped = nashduel("targets", "-", "--learn-prior", "--json").json()
    prompts = [
        {"id": name, "comparisons": rows.drop("prompt").to_dicts()}
        for (name,), rows in shuffled.group_by("prompt")
    ]
    served = post(*prompts, to="analyze", learn_prior=True)
    assert piped["summary"]["prior"] == served["summary"]["prior"] == learnt
