"""`nashduel export`: each trainer's optimum on the rows is the target."""

import json
from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.special import softmax

import nashduel_service
from nashduel_service import InputError, targets
from nashduel_service.readers import partition

FORMATS = ["dpo", "reward", "sft", "kto"]


def vote(a, b, winner="a", weight=1, prompt="drink?"):
    return {"prompt": prompt, "response_a": a, "response_b": b, "winner": winner, "weight": weight}


def split(first=60, second=40, prompt="drink?"):
    return [vote("tea", "coffee", "a", first, prompt), vote("tea", "coffee", "b", second, prompt)]


def tournament(size, seed, prompt="drink?"):
    wins = np.random.default_rng(seed).integers(1, 30, (size, size))
    pairs = [(i, j) for i in range(size) for j in range(size) if i != j]
    return [vote(f"text {i}", f"text {j}", "a", int(wins[i, j]), prompt) for i, j in pairs]


@pytest.fixture
def export(tmp_path):
    def export(votes, kind="sft", **options):
        data = pl.DataFrame(votes) if isinstance(votes, list) else votes
        written = nashduel_service.export(data, tmp_path / "out.jsonl", format=kind, **options)
        rows = list(map(json.loads, (tmp_path / "out.jsonl").read_bytes().splitlines()))
        assert len(rows) == written.summary.rows
        return rows, written.summary

    return export


def target_of(votes, **options):
    table = targets(pl.DataFrame(votes), **options).table
    return table["response"].to_list(), table["weight"].to_numpy()


def fitted(rows, names):
    """The rewards that minimise the loss of DPO at β = 1, and of a reward model."""
    chosen, rejected = ([names.index(x[side]) for x in rows] for side in ("chosen", "rejected"))
    loss = lambda r: np.logaddexp(0, r[rejected] - r[chosen]).sum()  # noqa: E731
    return minimize(loss, np.zeros(len(names)), method="L-BFGS-B").x


OBJECTIVES = [
    {},
    {"objective": "nash"},
    {"objective": "nash", "tau": 0.1},
    {"objective": "rlhf", "beta": 0.1},
    {"objective": "psi_po", "tau": 0.1},
    {"objective": "pmo", "alpha": 0.2, "beta": 0.1},
]


@pytest.mark.parametrize("options", OBJECTIVES, ids=str)
@pytest.mark.parametrize("size", [2, 3, 8])
def test_each_loss_is_least_at_the_target(export, size, options):
    votes = tournament(size, seed=size)
    names, target = target_of(votes, **options)
    rows, _ = export(votes, "sft", **options)
    counts = Counter(row["completion"] for row in rows)
    assert len(rows) == 10 * (size - 1)
    assert np.abs([counts[name] for name in names] - target * len(rows)).max() < 1
    for count, error in ((None, 0.1), (100 * (size - 1), 0.01)):
        rows, _ = export(votes, "dpo", rows_per_prompt=count, **options)
        assert all(row["chosen"] != row["rejected"] for row in rows)
        assert softmax(fitted(rows, names)) == pytest.approx(target, abs=error)
    assert export(votes, "reward", rows_per_prompt=count, **options)[0] == rows


@pytest.mark.parametrize("options", [{}, {"objective": "rlhf", "beta": 0.5}], ids=str)
def test_dpo_allows_for_the_reference(export, options):
    votes, logprobs = tournament(3, seed=1), np.log([0.6, 0.1, 0.3]) - 2000
    names = ["text 0", "text 1", "text 2"]
    options |= {"responses": pl.DataFrame({"response": names, "reference_logprob": logprobs})}
    _, target = target_of(votes, **options)
    rows, summary = export(votes, "dpo", rows_per_prompt=1000, **options)
    assert summary.with_reference == 1
    assert softmax(logprobs + fitted(rows, names)) == pytest.approx(target, abs=0.01)
    rows, _ = export(votes, "reward", rows_per_prompt=1000, **options)
    assert softmax(fitted(rows, names)) == pytest.approx(target, abs=0.01)


def test_a_distant_reference_does_not_make_the_minority_always_win(export):
    far = pl.DataFrame({"response": ["tea", "coffee"], "reference_logprob": [-10.0, -60.0]})
    with pytest.raises(InputError, match="left out, 1: too few rows to lead from the reference"):
        export(split(), "dpo", responses=far)
    rows, _ = export(split(), "dpo", responses=far, objective="rlhf")
    assert Counter(row["chosen"] for row in rows) == {"tea": 6, "coffee": 4}


def test_kto_pushes_up_what_is_above_the_mean(export):
    votes = tournament(4, seed=2)
    names, target = target_of(votes)
    rows, _ = export(votes, "kto", rows_per_prompt=600)
    counts = Counter((row["completion"], row["label"]) for row in rows)
    net = [counts[name, True] - counts[name, False] for name in names]
    assert net == pytest.approx(100 * (4 * target - 1), abs=2)
    assert sum(row["label"] for row in rows) == 300


def test_rounding_is_unbiased_over_prompts(export):
    votes = [row for number in range(2000) for row in split(prompt=f"{number}?")]
    rows, _ = export(votes, rows_per_prompt=1, estimate="observed")
    assert np.mean([row["completion"] == "tea" for row in rows]) == pytest.approx(0.6, abs=0.035)
    assert export(votes, rows_per_prompt=1, estimate="observed", seed=1)[0] != rows


def test_rows_too_few_for_every_rival_are_unbiased_too(export):
    votes = [row for number in range(1500) for row in tournament(4, 3, f"{number}?")]
    names, target = target_of(votes[:12], objective="rlhf", beta=0.3)
    for count in (2, 4):
        rows, _ = export(votes, "dpo", rows_per_prompt=count, objective="rlhf", beta=0.3)
        assert softmax(fitted(rows, names)) == pytest.approx(target, abs=0.025)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_prompts_rows_depend_on_no_order_and_no_chunk(export, kind, monkeypatch):
    votes = [x for number in range(12) for x in tournament(2 + number % 3, number, f"{number}?")]
    rows, _ = export(votes, kind, rows_per_prompt=7)
    monkeypatch.setattr(partition, "CHUNK_SIZE", 32)
    monkeypatch.setattr("nashduel_service.exporting.tables._ROWS_AT_ONCE", 10)
    again, _ = export(votes[::-1], kind, rows_per_prompt=7)
    assert sorted(again, key=lambda x: x["prompt"]) == sorted(rows, key=lambda x: x["prompt"])


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("verdict", ["tie (bothbad)", "both_bad"])
def test_what_was_only_voted_bad_is_never_an_example(export, kind, verdict):
    votes = [
        vote("5", "22", verdict, prompt="all bad"),
        vote("5", "22", verdict),
        vote("4", "22"),
        vote("4", "four", "tie"),
        vote("four", "5", verdict),
    ]
    rows, summary = export(votes, kind)
    liked = {row.get("chosen") or row["completion"] for row in rows if row.get("label", True)}
    assert liked == {"4", "four"}
    assert (summary.exported, summary.both_bad, summary.both_bad_responses) == (1, 1, 2)


def test_it_says_what_it_left_out(nashduel, tmp_path):
    votes = [
        *split(90, 10, "clear"),
        *split(500, 500, "a measured tie"),
        *split(2, 1, "few votes"),
        vote("tea", "tea", prompt="alone"),
        vote("tea", "coffee", weight=0, prompt="no votes"),
    ]
    pl.DataFrame(votes).write_csv(source := tmp_path / "votes.csv")
    command = "export", source, "--format", "dpo", "-o", tmp_path / "out.parquet"
    ran = nashduel(*command, "--min-confidence", 0.9)
    assert set(pl.read_parquet(tmp_path / "out.parquet")["prompt"]) == {"clear", "a measured tie"}
    for said in ("2 of 5 prompts", "only one response", "no evidence", "too uncertain", "beta=1.0"):
        assert said in ran.out
    body = nashduel(*command, "--json").json()
    assert (body["summary"]["exported"], body["settings"]["beta"]) == (3, 1)


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        ("prompt,model_a,model_b,winner\n2+2?,gpt,llama,a\n", "--column a=NAME"),
        ("prompt_id,response_a,response_b,winner\np1,4,5,a\n", "--column prompt=NAME"),
        ("response_a,response_b,winner\n4,5,a\n", "--column prompt=NAME"),
        ('{"id": "p", "responses": ["x", "y"], "wins": [[0, 1], [0, 0]]}', "as `prompt`"),
        ('{"prompt": "2+2?", "wins": [[0, 1], [0, 0]]}', "as `responses`"),
    ],
)
def test_names_are_refused(nashduel, save, tmp_path, content, remedy):
    source = save(content, "input.json" if content.startswith("{") else "input.csv")
    ran = nashduel("export", source, "--format", "sft", "-o", tmp_path / "out.jsonl")
    assert ran.status == 2
    assert remedy in ran.err
    assert list(tmp_path.iterdir()) == [source]


def test_columns_that_the_user_names_hold_texts(export, save):
    rows, _ = export(save("prompt,a,b,winner\n2+2?,4,5,a\n"), columns={"a": "a", "b": "b"})
    assert {row["completion"] for row in rows} == {"4", "5"}


def test_the_input_is_never_the_output(save):
    path = save(json.dumps(vote("x", "y")), "votes.jsonl")
    with pytest.raises(InputError, match="this is the input"):
        nashduel_service.export(path, path, format="sft")


@pytest.mark.parametrize("kind", FORMATS)
def test_it_warns_of_rows_that_favour_a_loser(export, caplog, kind):
    votes = [*split(), *(vote("right", "wrong", prompt=f"{i}?") for i in range(5))]
    votes.append(vote("right", "wrong", weight=2, prompt="twice?"))
    rows, summary = export(votes, kind)
    favoured = [row.get("chosen") or row["completion"] for row in rows if row.get("label", True)]
    assert summary.loser_rows == favoured.count("wrong") > 0
    assert f"{summary.loser_rows} of the 70 rows" in caplog.text
    caplog.clear()
    assert export(votes, kind, estimate="posterior")[0] == rows
    assert export(votes, kind, estimate="observed")[1].loser_rows == 0
    assert not caplog.text


def test_final_labels_give_the_pairs_back(export):
    pairs = [{"prompt": f"{i}?", "chosen": f"yes {i}", "rejected": f"no {i}"} for i in range(9)]
    assert export(pairs, "dpo", estimate="observed", rows_per_prompt=1)[0] == pairs


@pytest.mark.parametrize("header", ["passage", "source_document", "developer"])
def test_context_is_not_lost_where_each_prompt_has_one_row(export, header):
    votes = [vote("Bo", "Al", prompt="Who?") | {header: "It was Bo.", "document_id": "d1"}]
    with pytest.raises(InputError, match=f"--column prompt=prompt --column prompt={header},"):
        export(votes)
    assert "It was Bo." in export(votes, columns={"prompt": ["prompt", header]})[0][0]["prompt"]
    assert export(votes, columns={"ignore": [header]})[0][0]["prompt"] == "Who?"


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_images_are_not_lost_in_silence(export, tmp_path, suffix):
    path = tmp_path / f"votes.{suffix}"
    frame = pl.DataFrame([vote("x", "y") | {"images": x} for x in ([], ["cat.png"])])
    write = pl.DataFrame.write_ndjson if suffix == "jsonl" else pl.DataFrame.write_parquet
    write(frame, path)
    with pytest.raises(InputError, match=r"row 2.*holds no images.*ignore=images"):
        export(path)
    write(frame.head(1), path)
    assert export(path)[1].rows == 10


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_an_export_with_no_rows_fails_and_replaces_nothing(nashduel, save, suffix):
    output = save("earlier rows", f"out.{suffix}")
    path = save(json.dumps(vote("5", "22", "tie (bothbad)")), "votes.jsonl")
    ran = nashduel("export", path, "--format", "sft", "-o", output)
    assert (ran.status, output.read_text()) == (2, "earlier rows")
    assert "both bad" in ran.err
