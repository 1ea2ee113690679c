"""`labellers` on crowds that are hard in some way. Run it with `make check-labellers`."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import nashduel_service as service
from crowds import BAD, Crowd

SPLIT, UNITED = Crowd(), Crowd(groups=(1,))


def flagged(rows):
    return rows.filter(pl.col("status") == "flagged")


def study(crowd, seed=0, **options):
    """The answer, and its labellers beside the truth."""
    votes, truth = crowd.draw(seed)
    answer = service.labellers(votes, **options)
    return answer, answer.results.join(truth, "name")


@pytest.fixture(scope="module")
def votes():
    return SPLIT.draw()[0]


@pytest.fixture(scope="module")
def answer(votes):
    return service.labellers(votes)


def test_shuffled_labellers_are_one_group(votes):
    found = service.labellers(votes.with_columns(pl.col("labeller").shuffle(0)))
    assert [group.share for group in found.groups] == [1]
    assert flagged(found.results).is_empty()
    assert not found.dividing_prompts


def test_an_opposed_camp_is_a_group_and_a_lone_opponent_is_contrary():
    found, rows = study(Crowd(groups=(0.5, 0.5), correlation=-1))
    assert len(found.groups) == 2
    assert set(flagged(rows)["kind"]) <= set(BAD)
    found, rows = study(Crowd(groups=(0.99, 0.01), correlation=-1))
    (lone,) = rows.filter(kind="1").to_dicts()
    assert (len(found.groups), lone["status"], lone["group"]) == (1, "contrary", None)
    assert lone["skill_upper"] < 0


def test_a_minority_too_small_to_fit_is_not_flagged():
    found, rows = study(Crowd(groups=(0.95, 0.05)))
    assert len(found.groups) == 1
    assert "1" not in flagged(rows)["kind"]
    assert rows.filter(kind="1")["status"].to_list() == ["unexplained"] * 4


def test_the_dividing_prompts_are_those_on_which_groups_differ():
    votes, _ = replace(UNITED, random=0, side_bias=0).draw()
    dividing = ["p3", "p7", "p11", "p20", "p21", "p22", "p30", "p31"]
    reverses = pl.col("prompt").is_in(dividing) & (pl.col("labeller") < "w4")
    swapped = pl.col("winner").replace({"a": "b", "b": "a"})
    found = service.labellers(
        votes.with_columns(winner=pl.when(reverses).then(swapped).otherwise("winner"))
    )
    assert len(found.groups) == 2
    assert {x.prompt for x in found.dividing_prompts[:6]} <= set(dividing)
    assert all(x.preferences[0] > 0.5 > x.preferences[1] for x in found.dividing_prompts)


def test_a_rare_length_bias_is_flagged_and_a_common_one_may_be_a_taste():
    _, rows = study(replace(UNITED, length_bias=0.05))
    assert rows.filter(kind="length_bias")["flags"].to_list() == [["length_bias"]] * 5
    assert len(flagged(rows).filter(kind="0")) <= 1
    _, rows = study(replace(UNITED, length_bias=0.3))
    assert "length_bias" not in flagged(rows)["kind"]


def test_a_few_attentive_labellers_who_like_short_texts_are_not_flagged():
    votes, truth = replace(UNITED, length_bias=0.03).draw()
    camp = truth.filter(kind="0")["name"][:5].to_list()
    a, b = (pl.col(f"response_{side}").str.len_chars() for side in "ab")
    decided_by_length = pl.col("labeller").is_in(camp) & ((a > 1.8 * b) | (b > 1.8 * a))
    shorter = pl.when(a < b).then(pl.lit("a")).otherwise(pl.lit("b"))
    found = service.labellers(
        votes.with_columns(winner=pl.when(decided_by_length).then(shorter).otherwise("winner"))
    )
    rows = found.results.join(truth, "name")
    assert flagged(rows).filter(pl.col("name").is_in(camp)).is_empty()
    assert len(flagged(rows).filter(kind="length_bias")) == 3
    spared = rows.filter(pl.col("spared").list.contains("length_bias"))
    assert len(spared) >= 4
    assert set(spared["name"]) <= set(camp)
    assert spared["group"].is_null().all()


def test_the_median_skill_is_one_among_sharp_and_lapsing_labellers():
    votes, _ = replace(UNITED, spread=4, random=0, side_bias=0).draw()
    coin = pl.Series(np.random.default_rng(0).choice(["a", "b"], len(votes)))
    lapses = (pl.col("labeller") < "w3") & (pl.int_range(pl.len()) % 2 == 0)
    found = service.labellers(
        votes.with_columns(winner=pl.when(lapses).then(coin).otherwise("winner"))
    )
    assert found.results.filter(status="attentive")["skill"].median() == pytest.approx(1, abs=0.15)


def test_people_who_follow_no_group_do_not_lower_the_bar_for_a_judge():
    votes, truth = Crowd(groups=(0.95, 0.05)).draw()
    verdicts = votes.unique(["prompt", "a", "b"], keep="first").drop("labeller")
    found = service.labellers(votes, judge=verdicts)
    assert "unexplained" in found.results["status"]
    majority = votes.filter(pl.col("labeller").is_in(truth.filter(kind="0")["name"].to_list()))
    (alone,) = service.labellers(majority, judge=verdicts).judges
    assert found.judges[0].people.value == pytest.approx(alone.people.value, abs=0.005)


def test_a_camp_that_likes_the_model_on_one_side_has_no_side_bias():
    labeller, prompt = np.divmod(np.arange(8000), 400)
    first = (np.random.default_rng(0).random(8000) < 0.9) ^ (labeller < 6)
    votes = {"prompt": prompt, "labeller": labeller, "winner": np.where(first, "a", "b")}
    found = service.labellers(pl.DataFrame(votes).with_columns(a=pl.lit("new"), b=pl.lit("old")))
    assert flagged(found.results).is_empty()


def test_ties_repeats_and_few_votes_are_no_evidence_of_carelessness():
    votes, _ = replace(UNITED, random=0, side_bias=0, labellers=50).draw()
    mostly = (pl.col("labeller") == "w1") & (pl.int_range(pl.len()) % 4 > 0)
    tying = pl.when(mostly | (pl.col("labeller") == "w0")).then(pl.lit("tie")).otherwise("winner")
    once = pl.DataFrame([["p0", "new", "r0", "r1", "a"]] * 60, votes.schema, orient="row")
    rows = service.labellers(pl.concat([votes.with_columns(winner=tying), once])).results
    assert flagged(rows).is_empty()
    by_name = rows.rows_by_key("name", named=True, unique=True)
    assert (by_name["w0"]["ties"], by_name["w0"]["skill"]) == (1, None)
    assert by_name["w0"]["group"] is None
    assert by_name["w1"]["skill"] > 0.6
    assert (by_name["new"]["votes"], by_name["new"]["status"]) == (60, "undecided")


def test_chosen_and_rejected_have_no_sides(votes, answer):
    won = pl.col("winner") == "a"
    chosen, rejected = (pl.when(won).then(x).otherwise(y) for x, y in ("ab", "ba"))
    found = service.labellers(votes.select("prompt", "labeller", chosen=chosen, rejected=rejected))
    assert found.results["side_bias"].is_null().all()
    assert len(found.groups) == 2
    assert found.agreement.alpha == pytest.approx(answer.agreement.alpha, abs=0.01)


def test_rankings_count_as_ballots_and_a_random_ranker_is_flagged():
    rng = np.random.default_rng(0)
    labeller, prompt, response = np.indices((20, 60, 5)).reshape(3, -1)
    taste = rng.normal(0, 1.5, (2, 60, 5))[(labeller < 6).astype(int), prompt, response]
    score = taste * (labeller < 18) + rng.gumbel(size=len(taste))
    rows = {"prompt": prompt, "labeller": labeller, "response": response, "score": score}
    found = service.labellers(pl.DataFrame(rows))
    assert [group.labellers for group in found.groups] == [12, 6]
    assert sorted(flagged(found.results)["name"]) == ["18", "19"]
    assert set(found.results["votes"]) == {60}


def test_training_leaves_out_the_flagged(tmp_path):
    votes, _ = replace(UNITED, labellers=30, prompts=20).draw()
    names = sorted(flagged(service.labellers(votes).results)["name"])
    embeddings = {
        f"{side}_embedding": pl.concat_list(pl.col(side) == f"r{k}" for k in range(5))
        for side in "ab"
    }
    votes = votes.with_columns(**{k: x.cast(pl.List(pl.Float64)) for k, x in embeddings.items()})
    options = {"kind": "reward", "max_epochs": 8}
    dropped = service.train(votes, tmp_path / "dropped", drop_flagged=True, **options)
    kept = votes.filter(~pl.col("labeller").is_in(names))
    assert dropped.dropped_labellers == names != []
    assert dropped.validation == service.train(kept, tmp_path / "kept", **options).validation
