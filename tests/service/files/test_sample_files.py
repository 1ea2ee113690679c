"""Files of samples: their shapes, their joins, and the refusal to pool two checkpoints."""

import json

import pandas as pd
import polars as pl
import pytest

from nashduel_service import InputError
from nashduel_service.data.join_samples import SampleTable
from nashduel_service.library import Input

DRAWS = {"Pick one.": ["cat", "", "cat", " owl\n"], "说一个": ["", ""]}
ROWS = [{"prompt": p, "completion": x} for p, texts in DRAWS.items() for x in texts]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def listed(name, **more):
    return [{"prompt": p, name: texts, **more} for p, texts in DRAWS.items()]


def read(data, **options):
    given = Input(data, **{"samples": True, **options})
    with given.named_in_errors():
        (chunk,) = given.open().chunks(lambda _: None)
        return chunk(False)


def drawn(prompts, field="texts"):
    texts = prompts.batch.texts[field]
    lists = (texts.values[own].tolist() for own in texts.segments.slices())
    return dict(zip(prompts.batch.prompt_keys, lists, strict=True))


SHAPES = {
    "rows": ROWS,
    "mixed rows": [
        row | {"id": i, "model": "m"} for i, row in enumerate(ROWS[:1] + ROWS[4:] + ROWS[1:4])
    ],
    "texts": listed("texts"),
    "texts and more": listed("texts", seed=1),
    "generations": [x | {"id": i} for i, x in enumerate(listed("generations", partition=[0, 1]))],
    "a trainer's log": listed("completions", rewards=[1.0, 2.0]),
}


@pytest.mark.parametrize("rows", SHAPES.values(), ids=SHAPES)
def test_every_shape_and_format_gives_the_same_draws(save, tmp_path, rows):
    frame = pl.DataFrame(rows)
    frame.write_parquet(tmp_path / "in.parquet")
    cells = pd.DataFrame(rows).map(lambda x: json.dumps(x) if isinstance(x, list) else x)
    inputs = [save(lines(rows), "in.jsonl"), tmp_path / "in.parquet", frame, pd.DataFrame(rows)]
    for data in [*inputs, save(cells.to_csv(index=False))]:
        prompts = read(data)
        assert drawn(prompts) == DRAWS
        assert prompts.unjudged.tolist() == [0, 1]
        assert prompts.batch.responses.values.tolist() == list("012301")


def test_chats_are_read_as_their_texts(save):
    def said(role, text):
        return [{"role": role, "content": text}]

    row = {"prompt": said("user", "Hi"), "completions": [said("assistant", x) for x in "xxy"]}
    assert drawn(read(save(lines([row]), "in.jsonl"))) == {"Hi": list("xxy")}


def test_lists_without_prompts_are_one_prompt_each(save):
    rows = [{"generations": ["x", "y"]}, {"generations": []}, {"generations": ["z"]}]
    assert drawn(read(save(lines(rows), "in.jsonl"))) == {"1": ["x", "y"], "3": ["z"]}
    with pytest.raises(InputError, match="--column prompt=id"):
        read(save("id,response\n1,x\n1,y\n2,x\n"))


def test_a_reward_stays_with_its_draw_and_a_policy_is_no_sample(save):
    batch = read(save("prompt,response,reward\np,x,1\nq,y,2\np,x,3\n")).batch
    assert batch.numbers["rewards"].values.tolist() == [1, 3, 2]
    assert not read(save("prompt,response,count\np,x,1\np,y,2\n")).batch.texts


@pytest.mark.parametrize("other", ["generated_text", "generations", "model_prediction"])
def test_a_data_sets_own_answer_never_passes_for_the_samples(save, other):
    path = save(f"instruction,output,{other},sample_id,num_samples\np,gold,x,1,2\np,gold,y,2,2\n")
    with pytest.raises(InputError, match=f"--column response={other}"):
        read(path)
    assert drawn(read(path, columns={"response": other})) == {"p": ["x", "y"]}
    assert drawn(read(path, columns={"ignore": other})) == {"p": ["gold", "gold"]}


def test_listed_objects_are_read_by_their_text(save):
    rows = [
        {"prompt": p, "outputs": [{"index": 0, "text": x} for x in texts]}
        for p, texts in DRAWS.items()
    ]
    assert drawn(read(save(lines(rows), "in.jsonl"))) == drawn(read(pl.DataFrame(rows))) == DRAWS


def test_a_null_is_no_sample(save):
    with pytest.raises(InputError, match=r"row 1.*holds a null"):
        read(save(lines([{"prompt": "p", "generations": ["x", None]}] * 2), "in.jsonl"))


@pytest.mark.parametrize("column", ["model", "checkpoint_name", "global_step"])
def test_a_column_of_checkpoints_is_not_pooled(save, column):
    path = save(f"prompt,response,{column}\np,x,1\np,y,2\n")
    with pytest.raises(InputError, match=r"row 3.*several checkpoints.*--baseline"):
        read(path)
    assert len(read(path, columns={"prompt": ["prompt", column]}).batch) == 2
    assert drawn(read(path, columns={"ignore": [column]})) == {"p": ["x", "y"]}


@pytest.mark.parametrize("rows", [ROWS, listed("texts"), listed("generations")])
def test_two_files_with_one_prompt_are_not_pooled(save, rows):
    def count(*paths, **options):
        given = Input(paths, samples=True, **options)
        with given.named_in_errors():
            chunks = given.open().chunks(lambda _: None)
            return sum(chunk(False).batch.sizes.sum() for chunk in chunks)

    old, new = (save(lines(rows), f"{name}.jsonl") for name in ("old", "new"))
    with pytest.raises(InputError, match=r"new.jsonl: row 1.*two checkpoints"):
        count(old, new)
    assert count(old, new, columns={"ignore": ["file"]}) == 12
    assert count(old, save(lines([rows[0] | {"prompt": "Other."}]), "shard.jsonl")) > 6


def join(current, baseline):
    table, warnings = SampleTable("baseline_texts", [read(pl.DataFrame(baseline)).batch]), []
    joined = table.join(read(pl.DataFrame(current)), report=False)
    table.warn_of_unused(warnings.append)
    return list(drawn(joined, "baseline_texts").values()), warnings


def test_a_baseline_is_joined_by_text_whatever_the_ids():
    current = [{"id": i, "prompt": p, "texts": ["new"]} for i, p in enumerate(["p", "q", "r"])]
    baseline = [{"id": i, "prompt": p, "texts": [p] * 2} for i, p in enumerate(["q", "p", "s"])]
    assert join(current, baseline) == (
        [["p", "p"], ["q", "q"], []],
        [
            "Prompts that the baseline lacks: 1 of 3",
            "Prompts of the baseline left unused: 1, such as '2'",
        ],
    )
    assert join(current[:1], [{"prompt_id": 0, "response": "old"}]) == ([["old"]], [])
    with pytest.raises(InputError, match="none of the prompts of the baseline"):
        join(current[2:], baseline)
    with pytest.raises(InputError, match="several prompts that match"):
        join(current[2:], [{"id": i, "prompt": "r", "texts": ["x"]} for i in (7, 8)])


def test_published_generations(public_data):
    batch = read(public_data / "generations" / "gemini-1.5-pro.jsonl.gz").batch
    assert (batch.sizes.tolist(), batch.ids[0]) == ([10] * 100, "curated-32")
