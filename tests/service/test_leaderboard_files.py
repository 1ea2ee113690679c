"""Leaderboards from files and frames: published values, other columns, and the command."""

import numpy as np
import polars as pl
import pytest
from pytest import approx  # noqa: PT013

import nashduel_service
from bodies import rest_body
from nashduel_service import InputError

BASEBALL = {"a": "home.team", "b": "away.team", "wins_a": "home.wins", "wins_b": "away.wins"}
PUDDING = {"a": "i", "b": "j", "wins_a": "w_ij", "wins_b": "w_ji", "ties": "t_ij"}
VOTES = "a,b,winner,size,worker\nx,y,a,1,u\nx,y,b,2,v\ny,x,a,-1,u\ny,x,b,3,w\nx,y,a,0,w\n"


def leaderboard(data, **options):
    return nashduel_service.leaderboard(data, misfit=False, **options)


def by_name(board):
    return {item.name: item for item in board.items}


def test_llmfao_matches_the_scores_that_evalica_published(public_data):
    scores = pl.read_csv(public_data / "llmfao" / "published-scores.csv")
    published = dict(scores.filter(algorithm="bradley_terry").select("item", "score").rows())
    board = leaderboard(public_data / "llmfao" / "crowd-comparisons.csv")
    total = sum(np.exp(item.reward) for item in board.items)
    assert {x.name: np.exp(x.reward) / total for x in board.items} == approx(published, abs=1e-6)
    assert (board.fit.clustered_by, board.fit.clusters) == ("prompt", 13)


def test_baseball_with_its_standard_errors(public_data):
    path = public_data / "classic" / "baseball.csv"
    options = {"columns": BASEBALL, "anchor": "Baltimore", "intervals": "model"}
    board = leaderboard(path, position=True, **options)
    teams, (home,) = by_name(board), board.covariates
    found = [(teams[name].reward, teams[name].stderr) for name in ("Boston", "Milwaukee")]
    np.testing.assert_allclose(found, [(1.1438, 0.3378), (1.6196, 0.3474)], atol=5e-5)
    assert (home.coefficient, home.stderr) == approx((0.3023, 0.1309), abs=5e-5)
    boston = by_name(leaderboard(path, **options))["Boston"]
    assert (boston.reward, boston.stderr) == approx((1.1077, 0.3339), abs=5e-5)


def test_pudding_with_davidson_ties(public_data):
    path = public_data / "classic" / "pudding.csv"
    board = leaderboard(path, columns=PUDDING, ties="davidson", anchor="1")
    rewards = [by_name(board)[name].reward for name in "123456"]
    assert rewards == approx([0, 0.2202, 0.1530, 0.1753, 0.1339, 0.3771], abs=2e-4)
    assert board.fit.log_tie.coefficient == approx(-0.2919, abs=2e-4)


def test_a_long_table_gives_the_answer_of_its_counts():
    counts = pl.DataFrame(
        {"a": list("xyzx"), "b": list("yzxx"), "wins_a": [9000, 7000, 3000, 50]}
    ).with_columns(wins_b=pl.Series([6000, 5000, 8000, 0]))
    rows = pl.concat(
        counts.select("a", "b", winner=pl.lit(side)).gather(np.arange(4).repeat(counts[wins]))
        for side, wins in (("left", "wins_a"), ("right", "wins_b"))
    ).sample(fraction=1, shuffle=True, seed=0)
    board = leaderboard(rows.to_pandas())
    assert (board.items, board.fit.dropped_rows) == (leaderboard(counts).items, 50)
    rows[30_000, "winner"] = rows[31_000, "winner"] = "modle_b"
    with pytest.raises(InputError, match=r"row 30001: .*'modle_b'"):
        leaderboard(rows)


def test_any_column_can_be_the_cluster(save):
    board = leaderboard(save(VOTES), cluster="worker")
    assert (board.fit.clustered_by, board.fit.clusters) == ("worker", 3)
    assert board.items == leaderboard(save(VOTES), columns={"prompt": "worker"}).items


def test_rankings_cluster_by_their_labeller(save):
    rows = ["1,u,x,1", "1,u,y,2", "2,u,x,2", "2,u,y,1", "2,v,x,1", "2,v,y,2", "3,v,x,1", "3,w,x,1"]
    path = save("\n".join(["prompt,judge,model,rank", *rows, "3,w,y,2"]))
    assert leaderboard(path, cluster="judge").fit.clusters == 3
    with pytest.raises(InputError, match=r"row 3.*'model' changes within one ranking"):
        leaderboard(path, cluster="model")


def test_the_command_prints_the_rest_body(nashduel, save, post):
    found = nashduel("leaderboard", save(VOTES), "--covariate", "size", "--json").json()
    rows = [line.split(",") for line in VOTES.split()[1:]]
    prompt = {"comparisons": [{"a": a, "b": b, "winner": winner} for a, b, winner, *_ in rows]}
    assert rest_body(found) == post(prompt, to="leaderboard", covariates={"size": [1, 2, -1, 3, 0]})


@pytest.mark.parametrize("sides", ["tokens_a/tokens_b", "response_a/response_b"])
def test_a_length_comes_from_two_columns(nashduel, save, sides):
    rows = ["model_a,model_b,winner,ratio,tokens_a,tokens_b,response_a,response_b"]
    for line, length in zip(VOTES.split()[1:], [8, 16, 2, 32, 0], strict=True):
        a, b, winner, *_ = line.split(",")
        ratio = np.log2(max(length, 1) / 4)
        rows.append(
            f"{a},{b},{winner},{ratio},{length},4,{'é' * length},{'1234' if ratio > 2 else 'four'}"
        )
    path = save("\n".join(rows))
    found, expected = (
        nashduel("leaderboard", path, "--covariate", covariate, "--json").json()
        for covariate in (f"ratio={sides}", "ratio")
    )
    assert found["covariates"][0]["coefficient"]
    assert rest_body(found) == rest_body(expected)


def test_names_stay_text(nashduel, save, tmp_path):
    path = save("a,b,wins_a,wins_b\n=1+1,[red]\x1b[2J,3,0\n")
    ran = nashduel("leaderboard", path, "-o", tmp_path / "board.csv")
    assert "[red]\\x1b[2J" in ran.out
    assert "to ∞" in ran.out
    assert "\x1b" not in ran.out
    assert (tmp_path / "board.csv").read_text().splitlines()[1].startswith("'=1+1,")


def test_the_summary_says_when_the_top_rating_rests_on_one_vote(nashduel, save):
    league = "a,b,wins_a,wins_b\np,q,60,40\nq,r,60,40\np,r,70,30\n"
    assert "rests on" not in nashduel("leaderboard", save(league), "--no-misfit").out
    out = nashduel("leaderboard", save(league + "new,p,1,0\n"), "--no-misfit").out
    assert "“new” has the top rating" in out
    assert "That rating rests on only one vote.\nThe Nash lottery picks “p” alone." in out


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (VOTES.replace("b,2", "modle_b,2"), [], "row 3: column 'winner' holds 'modle_b'"),
        ("a,b,winner,weight\nx,y,a,-1\n", [], "row 2: the weight is -1"),
        ("a,b,wins_a,wins_b\nx,y,1,1\nx,z,2,-1\n", [], "row 3: column 'wins_b' holds '-1'"),
        (VOTES, ["--covariate", "length"], "there is no column 'length'"),
        (VOTES, ["--covariate", "worker"], "row 2: column 'worker' holds 'u'"),
        (VOTES.replace(",2,", ",,"), ["--covariate", "size"], "a covariate needs a number"),
        (VOTES, ["--covariate", "n=size/size"], "row 4: column 'size' holds '-1'; a length"),
        (VOTES, ["--covariate", "size"] * 2, "two have the same name"),
        ("judge,model,rank,x\nu,a,1,1\nu,b,2,2\n", ["--covariate", "x"], "only votes have"),
        ("a,b,probability\nx,y,0.7\ny,x,0.4\n", ["--position"], "averaged over both orders"),
        ("a,b,probability\nx,y,0.7\n", ["--ties", "davidson"], "a probability does not count"),
        ('{"prompts": []}', ["--cluster", "x"], "no columns"),
    ],
)
def test_bad_files_name_the_place(nashduel, save, content, flags, message):
    ran = nashduel("leaderboard", save(content, "input.txt"), *flags)
    assert ran.status == 2
    assert message in ran.err


def test_a_newcomers_tie_in_a_second_file_leaves_the_intervals_alone(nashduel, save):
    random, header = np.random.default_rng(0), "prompt,a,b,winner\n"
    pairs = [(prompt, a, b) for prompt in range(30) for a in range(5) for b in range(a)]
    rows = "".join(f"p{p},m{a},m{b},{random.choice(['a', 'b'])}\n" for p, a, b in pairs)
    files = save(header + rows), save(f"{header}late,new,m2,tie\n", "late.csv")
    before, after = (
        {
            item["name"]: (item["stderr"], item["upper"] - item["lower"])
            for item in nashduel("leaderboard", *some, "--no-misfit", "--json").json()["items"]
        }
        for some in (files[:1], files)
    )
    for name, error_and_width in before.items():
        assert after[name] == approx(error_and_width, rel=0.01)
