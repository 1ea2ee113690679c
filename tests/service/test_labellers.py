import json
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nashduel_service as service
from crowds import BAD, Crowd
from nashduel_service import InputError
from nashduel_service.report.findings.labellers import of_crowd

EXAMPLES = Path(__file__).parents[2] / "examples"
MINORITY = {"bea", "fay", "ida", "mia"}


@pytest.fixture(scope="module", autouse=True)
def hold_out_one_part():
    """A small input is otherwise fitted five times. The manual's examples run it so."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nashduel.labellers._groups._FEW_VOTES", 0)
        yield


def flagged(rows):
    return rows.filter(pl.col("status") == "flagged")


def as_prompts(votes):
    return [
        {"id": prompt, "comparisons": rows.drop("prompt").to_dicts()}
        for (prompt,), rows in votes.group_by("prompt", maintain_order=True)
    ]


@pytest.fixture(scope="module")
def votes():
    return pl.read_csv(EXAMPLES / "crowd.csv")


@pytest.fixture(scope="module")
def answer(votes):
    return service.labellers(votes)


@pytest.fixture(scope="module")
def names(answer):
    return sorted(flagged(answer.results)["name"])


def test_a_minority_is_a_group_and_the_careless_are_flagged():
    votes, truth = Crowd().draw()
    answer = service.labellers(votes)
    rows = answer.results.join(truth, "name")
    assert [group.share for group in answer.groups] == pytest.approx([0.7, 0.3], abs=0.02)
    placed = rows.filter(~pl.col("kind").is_in(BAD))
    assert (placed["group"].cast(pl.String) == placed["kind"]).sum() >= 83
    caught = flagged(rows)
    assert len(caught) >= 13
    assert caught["flags"].to_list() == [[kind] for kind in caught["kind"]]
    assert caught["group"].is_null().all()
    assert answer.fit.log_losses[1] < answer.fit.log_losses[0] - 0.02
    assert answer.agreement.alpha < answer.agreement.alpha_without_flagged
    for trait, truth in ("skill", "true_skill"), ("side_bias", "true_side"):
        assert rows[truth].is_between(rows[f"{trait}_lower"], rows[f"{trait}_upper"]).mean() > 0.88


def test_a_minority_whose_members_seldom_meet_is_not_flagged():
    crowd = Crowd(groups=(0.9, 0.1), prompts=3000, responses=2)
    for seed in range(3):
        votes, truth = crowd.draw(seed)
        people = service.labellers(votes).results.join(truth, "name")
        assert set(people.filter(status="flagged")["kind"]) == {"side_bias"}
        assert "1" in people.filter(status="unexplained")["kind"]


def test_the_example_has_a_minority_and_two_careless_labellers(answer):
    assert {x.name for x in answer.labellers if x.group == 1} == MINORITY
    assert {x.name: x.flags for x in answer.labellers[:2]} == {
        "eli": ["random"],
        "kim": ["side_bias"],
    }
    assert all(x.preferences[0] > 0.5 > x.preferences[1] for x in answer.dividing_prompts)


def test_the_order_of_rows_has_no_effect(votes, answer):
    assert service.labellers(votes.sample(fraction=1, shuffle=True, seed=0)) == answer


def test_every_front_end_gives_the_same_numbers(votes, answer, post, nashduel, tmp_path):
    body = json.loads(answer.to_json())
    votes.write_csv(path := tmp_path / "votes.csv")
    assert json.loads(nashduel("labellers", path, "--json").out) == body
    del body["input"]
    assert post(*as_prompts(votes), to="labellers") == body


def test_the_command_leads_with_the_finding_and_keeps_names_as_text(votes, nashduel, tmp_path):
    named = votes.with_columns(labeller="=<b>\x1b" + pl.col("labeller"))
    named.write_csv(path := tmp_path / "votes.csv")
    table, page = tmp_path / "out.csv", tmp_path / "out.html"
    out = nashduel("labellers", path, "-o", table, "--report", page).out
    assert "They form 2 groups of taste" in out.splitlines()[1]
    assert "\x1b" not in out
    assert pl.read_csv(table)["name"].str.starts_with("'=<b>").sum() == 16
    assert "=&lt;b&gt;" in page.read_text()
    assert "=<b>" not in page.read_text()


def test_a_judge_is_scored_and_changes_nothing_for_the_people(votes, answer):
    minority = votes.filter(pl.col("labeller").is_in(MINORITY))
    verdicts = minority.group_by("prompt", "a", "b").agg(
        probability=(pl.col("winner") == "a").mean()
    )
    found = service.labellers(votes, judge=verdicts)
    (judge,) = found.judges
    assert judge.as_labeller.group == 1
    assert judge.group_agreement[1].lower > judge.group_agreement[0].upper
    assert judge.difference.value == pytest.approx(judge.agreement.value - judge.people.value)
    assert judge.people.value < judge.ceiling.value
    assert all(x.votes_for > x.votes_against for x in judge.mistakes)
    assert_frame_equal(found.results, answer.results, abs_tol=1e-4)
    assert found.agreement.alpha == pytest.approx(answer.agreement.alpha)


def test_a_judge_is_compared_with_each_held_out_person(post):
    def prompt(*winners):
        cast = zip(["ann", "bo", "cy", "model"], winners, strict=True)
        return {"comparisons": [{"a": "x", "b": "y", "winner": w, "labeller": k} for k, w in cast]}

    prompts = prompt(*"aaab"), prompt(*"aaba"), prompt("b", "b", "tie", "b")
    body = post(*prompts, to="labellers", judge_labellers=["model"])
    (judge,) = body["judges"]
    rates = [judge[name]["value"] * 8 for name in ("agreement", "people", "ceiling")]
    assert (judge["votes"], rates) == (8, pytest.approx([0 + 2 + 2, 3 + 1 + 1.5, 3 + 1 + 2]))
    assert judge["mistakes"] == [
        {"prompt": "0", "preferred": "x", "other": "y", "votes_for": 3, "votes_against": 0}
    ]
    assert [x["name"] for x in body["labellers"]] == ["ann", "bo", "cy"]
    assert {x["status"] for x in body["labellers"]} == {"undecided"}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x: x.drop("labeller"), {}, "--column labeller=NAME"),
        (lambda x: x, {"judge_labellers": ["adda"]}, "did you mean .ada.?"),
        (
            lambda x: x,
            {"judge": [{"prompt": "q", "a": "x", "b": "y", "winner": "a"}]},
            "no verdict",
        ),
    ],
)
def test_bad_input_is_named(votes, change, options, message):
    if "judge" in options:
        options = {"judge": pl.DataFrame(options["judge"])}
    with pytest.raises(InputError, match=message):
        service.labellers(change(votes), **options)


def test_drop_flagged_is_the_same_as_deleting_their_rows(votes, names, post):
    kept = votes.filter(~pl.col("labeller").is_in(names))
    dropped, expected = service.targets(votes, drop_flagged=True), service.targets(kept)
    assert dropped.summary.dropped_labellers == names
    assert expected.summary.dropped_labellers is None
    assert dropped.results.equals(expected.results)

    def by_name(results):
        return {
            (x["id"], name): share
            for x in results
            for name, share in zip(x["responses"], x["target"], strict=True)
        }

    body = post(*as_prompts(votes), to="targets", drop_flagged=True)
    assert body["summary"]["dropped_labellers"] == names
    assert by_name(body["results"]) == pytest.approx(by_name(expected.results.to_dicts()))


def test_a_leaderboard_drops_the_same_labellers(votes, names, post, nashduel, tmp_path):
    left = 120 * (16 - len(names))
    own = {"comparisons": [{"a": "terse", "b": "formal", "winner": "a", "labeller": names[0]}]}
    body = post(*as_prompts(votes), own, to="leaderboard", drop_flagged=True, misfit=False)
    assert (body["dropped_labellers"], body["fit"]["votes"]) == (names, left)
    votes.write_csv(path := tmp_path / "votes.csv")
    out = nashduel("leaderboard", path, "--drop-flagged", "--no-misfit").out
    assert f"Left out {len(names)} flagged labellers: {', '.join(names)}." in out
    assert f"{left:,} votes" in out


def test_an_export_has_none_of_their_votes(votes, tmp_path):
    texts = votes.rename({"a": "response_a", "b": "response_b"})
    texts = texts.with_columns(prompt="Tell me about " + pl.col("prompt"))
    names = sorted(flagged(service.labellers(texts).results)["name"])
    assert names
    dropped, expected = tmp_path / "dropped.jsonl", tmp_path / "expected.jsonl"
    export = service.export(texts, dropped, format="sft", drop_flagged=True)
    service.export(texts.filter(~pl.col("labeller").is_in(names)), expected, format="sft")
    assert export.summary.dropped_labellers == names
    assert dropped.read_bytes() == expected.read_bytes()


@pytest.mark.parametrize("winners", ["a", "aa", "ab", ["tie", "tie"]])
def test_a_few_votes_cannot_tell(winners, nashduel, save, tmp_path):
    rows = "".join(f"w{k},x,y,{winner}\n" for k, winner in enumerate(winners))
    ran = nashduel(
        "labellers", save(f"labeller,a,b,winner\n{rows}"), "--report", tmp_path / "r.html"
    )
    assert ran.out.splitlines()[1].strip() == "These data cannot tell."


def test_a_judge_may_give_a_matrix(votes, save):
    responses = ["terse", "formal", "unseen"]
    p = [[0.5, 0.9, 0.5], [0.1, 0.5, 0.5], [0.5, 0.5, 0.5]]
    line = json.dumps({"id": "q01", "responses": responses, "probabilities": p})
    first = votes.filter(prompt="q01")
    found = service.labellers(first, judge=save(line, "judged.jsonl"))
    pair = first.filter(pl.col("a").is_in(responses), pl.col("b").is_in(responses))
    terse_won = (pair["a"] == "terse") == (pair["winner"] == "a")
    assert found.judges[0].agreement.value == pytest.approx(terse_won.mean())
    assert found.fit.notes[-1].endswith("responses that the people lack: 2.")


def test_drop_flagged_needs_labellers(votes):
    with pytest.raises(InputError, match=r"drop_flagged.*no vote names"):
        service.targets(votes.drop("labeller"), drop_flagged=True)


def test_pandalm_has_its_published_alpha(public_data):
    found = service.labellers(public_data / "published" / "pandalm.json.gz")
    assert found.agreement.alpha == pytest.approx(0.8642, abs=5e-5)
    assert [x.status for x in found.labellers] == ["attentive"] * 3


def test_the_side_biases_of_five_judges_are_found(public_data):
    found = service.labellers(public_data / "judges" / "five-judges.csv.gz")
    by_name = {x.name: x for x in found.labellers}
    assert by_name["bard"].flags == by_name["claude"].flags == ["side_bias"]
    assert by_name["bard"].side_bias_lower > 1
    assert by_name["claude"].side_bias_upper < -0.5


@pytest.mark.parametrize("endpoint", ["labellers", "analyze", "leaderboard"])
def test_too_many_pairs_are_refused_before_they_are_listed(client, endpoint, monkeypatch):
    monkeypatch.delattr("nashduel_service.operations.labellers.crowd_table")
    prompt = {"rankings": [list(range(100))] * 400, "labellers": list(range(400))}
    options = {} if endpoint == "labellers" else {"drop_flagged": True}
    answer = client.post(f"/v1/{endpoint}", json={"prompts": [prompt], **options})
    assert answer.status_code == 422
    assert "1,980,000 votes on pairs" in answer.json()["detail"]


def test_a_shared_taste_for_length_is_reported_as_a_split(example):
    answer = service.labellers(example.with_name("crowd.csv"))
    answer.groups = answer.groups[:1]
    assert of_crowd(answer).verdict == "No split shows, and 2 of 16 are flagged."
    for labeller in answer.labellers[-4:]:
        labeller.spared, labeller.length_bias = ["length_bias"], -1.5
    found = of_crowd(answer)
    assert found.verdict.startswith("They split by the length that they prefer")
    assert "4 favour shorter texts" in found.reasons[1]
