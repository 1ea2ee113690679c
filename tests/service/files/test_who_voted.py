"""Each layout and format keeps who voted, and gives a judge its rubric."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from nashduel_service import InputError
from nashduel_service.data.batch import Batch
from nashduel_service.data.labellers import number_labellers, without_labellers
from nashduel_service.library import Input
from nashduel_service.readers.arrow_prompts import check_columns, read_table
from nashduel_service.readers.json_prompts import read_prompts
from nashduel_service.readers.sources import Source


def read(data, **options):
    return Input(data, **{"keeps_labellers": True, **options}).open().whole(False).batch


def from_json(*prompts):
    return read_prompts([json.dumps(x).encode() for x in prompts], report=False).batch


def from_arrow(*prompts):
    table = pa.Table.from_struct_array(pa.array(prompts))
    check_columns(table.schema)
    return read_table(table, report=False).batch


def who(batch):
    return [name for rows in (batch.votes, *batch.ballots) if rows for name in rows.labellers]


TABLES = {
    "votes": ("a,b,winner,WorkerId\nx,y,a,ann\nx,y,a,\ny,x,b,7\n", ["ann", None, "7"], True),
    "counts": ("a,b,wins_a,wins_b,judge\nx,y,2,1,ann\nx,y,1,0,bo\n", ["ann", "ann", "bo"], False),
    "probabilities": ("a,b,p,judge\nx,y,0.2,ann\nx,y,0.9,bo\n", ["ann", "bo"], True),
    "chosen": ("prompt,chosen,rejected,rater\np,x,y,ann\np,y,x,bo\n", ["ann", "bo"], False),
    "scored": ("a,b,score_a,score_b,voter\nx,y,1,2,ann\n", ["ann"], True),
    "cut rankings": ("a,b,rank_a,rank_b,ranking_id,judgeID\nx,y,1,2,5,bo\n", ["bo", "bo"], True),
    "ratings": ("annotator,model,score\nann,x,1\nbo,x,2\nann,y,3\n", ["ann", "ann", "bo"], True),
    "two rankings by one": (
        "ranking_id,worker,model,rank\n1,ann,x,1\n1,ann,y,2\n2,ann,y,1\n2,ann,x,2\n",
        ["ann"] * 4,
        True,
    ),
    "a ranking is no one": ("ranking_id,model,rank\n1,x,1\n1,y,2\n", [None, None], True),
    "annotators": ("a,b,rater1,rater2\nx,y,a,b\n", ["rater1", "rater2"], True),
}


@pytest.mark.parametrize(("text", "names", "a_first"), TABLES.values(), ids=TABLES)
def test_every_layout_keeps_its_labellers(save, text, names, a_first):
    batch = read(save(text))
    assert (who(batch), batch.a_first) == (names, a_first)


def test_the_column_is_read_only_on_request_and_may_be_named(save):
    path = save("a,b,winner,person,worker\nx,y,a,ann,1\n")
    assert read(path, keeps_labellers=False).votes.labeller is None
    assert who(read(path, columns={"labeller": "person"})) == ["ann"]
    assert read(path, columns={"labeller": "person"}, keeps_labellers=False).votes.labeller is None


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_nested_verdict_takes_the_labeller_beside_it(tmp_path, suffix):
    said = [{"completed_by": i, "result": [{"pick": x}]} for i, x in ((4, "left"), (9, "right"))]
    frame, path = pl.DataFrame([{"a": "x", "b": "y", "notes": said}]), tmp_path / f"in.{suffix}"
    (frame.write_ndjson if suffix == "jsonl" else frame.write_parquet)(path)
    batch = read(path, columns={"winner": "notes.result.pick"})
    assert (who(batch), batch.votes.share.tolist()) == (["4", "9"], [1, 0])


def test_lengths_are_those_of_texts_and_never_of_names(save):
    texts = read(save("prompt,response_a,response_b,winner\np,été,,a\n"))
    assert texts.response_lengths.tolist() == [3, 0]
    assert np.isnan(read(save("model_a,model_b,winner\nx,y,a\n")).response_lengths).all()
    given = from_json({"rankings": [["x", "y"]], "lengths": [7, 2]}, {"texts": ["four"]})
    assert given.response_lengths.tolist() == [7, 2, 4]


@pytest.mark.parametrize("parse", [from_json, from_arrow])
def test_a_request_names_labellers(parse):
    vote = {"a": "x", "b": "y", "winner": "a"}
    batch = parse(
        {"comparisons": [vote | {"labeller": "bo"}, vote]},
        {"rankings": [[], [["x"], ["y"]], [["y"]]], "labellers": ["cy", "ann", None]},
        {"rankings": [[["x"]]]},
        {"scores": [[1, None], [2, 3]], "labellers": ["bo", "di"]},
    )
    assert who(batch) == ["bo", None, "ann", "ann", None, None, "bo", "di", "di"]
    names, codes = number_labellers(batch)
    assert names.tolist() == ["bo", "ann", "di"]
    assert np.concatenate(codes).tolist() == [0, -1, 1, 1, -1, -1, 0, 2, 2]
    assert who(without_labellers(batch, {"bo", "ann"})) == [None, None, None, "di", "di"]
    joined = Batch.concatenate([parse({"comparisons": [vote]}), batch.select(np.array([0, 3]))])
    assert who(joined) == [None, "bo", None, "bo", "di", "di"]
    with pytest.raises(InputError, match="has 1 names for 2 lists"):
        parse({"scores": [[1, 2], [2, 1]], "labellers": ["bo"]})
    with pytest.raises(InputError, match="a comparison names its own"):
        parse({"comparisons": [vote], "labellers": ["bo"]})


def test_anonymous_votes_may_come_before_named_ones():
    vote = {"a": "x", "b": "y", "winner": "a"}
    votes = [vote], [], [vote | {"labeller": 7}], [vote]
    assert who(from_json(*({"comparisons": x, "responses": ["x", "y"]} for x in votes))) == [
        None,
        "7",
        None,
    ]


def test_leaving_labellers_out_is_deleting_their_rows(save):
    path = save("prompt,a,b,winner,worker\np,x,y,a,ann\np,x,z,b,bo\nq,x,y,b,bo\n")
    source = Input(path, dropped_labellers=["bo"]).open()
    batch = source.whole(False).batch
    assert (batch.ids.tolist(), batch.responses.values.tolist()) == (["p"], ["x", "y"])
    assert source.left_out == 2


def for_a_judge(data, **options):
    given = replace(Input(data, **options), purpose="judge")
    return Source(given.shards.blocks(given.reading), by_text=True).whole(False).batch


def test_a_judge_gets_each_prompts_rubric_and_reference(save):
    rows = [
        {"prompt": "p", "response": "x", "rubric": ["Short.", "Kind."], "gold": 4},
        {"prompt": "p", "response": "y"},
        {"prompt": "q", "response": "x", "gold": 5},
    ]
    for data in (save("\n".join(map(json.dumps, rows)), "in.jsonl"), pl.DataFrame(rows)):
        batch = for_a_judge(data, columns={"reference_answer": "gold"})
        assert batch.texts["rubric"].values.tolist() == ["Short.\nKind."]
        assert batch.has_text("rubric").tolist() == [True, False]
        assert batch.texts["reference_answer"].values.tolist() == ["4", "5"]
    with pytest.raises(InputError, match=r"row 3.*'rubric' differs within this prompt"):
        for_a_judge(save("prompt,response,rubric\np,x,Short.\np,y,Long.\n"))
    for parse in (from_json, from_arrow):
        batch = parse({"texts": ["x"]}, {"texts": ["y"], "rubric": "Short."})
        assert batch.has_text("rubric").tolist() == [False, True]


def test_votes_beside_texts_name_them_by_index_or_by_text():
    for ranking in ([2, 0], ["owl", "cat"]):
        batch = from_json({"texts": ["cat", "cat", "owl"], "rankings": [ranking]})
        assert batch.ballots[0].response.tolist() == [2, 0]
    with pytest.raises(InputError, match="could be indices or texts"):
        from_json({"texts": ["1", "0"], "rankings": [[0, 1]]})
    with pytest.raises(InputError, match="neither indices nor texts"):
        from_json({"texts": ["cat", "owl"], "rankings": [["a", "b"]]})
