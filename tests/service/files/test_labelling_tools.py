"""Plans as Mechanical Turk and Label Studio export them."""

import csv
import io
import json
from collections import Counter

import pytest

from nashduel_service import InputError
from nashduel_service.data.plan_keys import PROMPT_KEY_BYTES, keys_of
from nashduel_service.library import Input

SOURCE = "prompt_id,prompt,response_a,response_b,winner\n7,Sum?,=1+1,two,\n"
ID = "-".join(["te", *keys_of(["7"], PROMPT_KEY_BYTES), *keys_of(["=1+1", "two"])])
ROW = {"prompt_id": "7", "prompt": "Sum?", "a": "'=1+1", "b": "two", "winner": ""}
ROW |= {"nashduel_id": ID}


def votes(*paths, **options):
    """Each vote's prompt, labeller and winner."""
    batch = Input(list(paths), keeps_labellers=True, **options).open().whole(False).batch
    cast, names = batch.votes, batch.responses.values
    rows = zip(cast.prompt, cast.labellers, cast.a, cast.b, cast.share, cast.weight, strict=True)
    return Counter((batch.ids[p], who, names[a if s else b]) for p, who, a, b, s, w in rows if w)


def mturk(*assignments, answers=("Answer.category.label",), row=ROW):
    """As in a batch's results, the rows stop before the last two columns."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    own = ["HITId", "Title", "Reward", "WorkerId", "AssignmentStatus"]
    writer.writerow([*own, *(f"Input.{name}" for name in row), *answers, "Approve", "Reject"])
    for worker, status, *said in assignments:
        writer.writerow(["H1", "Pick one", "$0.05", worker, status, *row.values(), *said])
    return text.getvalue()


def test_mturk_results_count_each_worker_and_no_rejected_answer(save):
    done = ("W1", "Approved", "left"), ("W2", "Submitted", "Left"), ("W3", "Rejected", "right")
    results, source = save(mturk(*done, row=ROW | {"labeller": "ann"}), "r.csv"), save(SOURCE)
    expected = Counter([("7", "W1", "=1+1"), ("7", "W2", "=1+1")])
    assert votes(results) == votes(source, results) == expected


def test_one_of_several_mturk_answers_is_taken_by_its_name_or_a_flag(save):
    done, expected = ("W1", "Approved", "left", "right"), Counter([("7", "W1", "two")])
    named = save(mturk(done, answers=("Answer.shorter", "Answer.winner")), "results.csv")
    assert votes(named) == expected
    results = save(mturk(done, answers=("Answer.q1", "Answer.q2")), "results.csv")
    assert votes(save(SOURCE), results, columns={"winner": "Answer.q2"}) == expected
    with pytest.raises(InputError, match="add --column winner=NAME"):
        votes(save(SOURCE), results)


def test_mturk_results_keep_a_chat_and_its_tools(save):
    chat, tools = [{"role": "user", "content": "Sum?"}], [{"name": "add"}]
    row = ROW | {"messages": json.dumps(chat), "tools": json.dumps(tools)}
    results = save(mturk(("W1", "Approved", "left"), row=row))
    carried = Input(results, keeps_texts=True).open().whole(False).batch.carried
    assert json.loads(carried["prompt_messages"].values[0]) == chat
    assert json.loads(carried["tools"].values[0]) == tools


def annotation(user, cancelled=False, **values):
    result = [{"from_name": name, "to_name": "a", "value": x} for name, x in values.items()]
    return {"id": 1, "completed_by": user, "result": result, "was_cancelled": cancelled}


def label_studio(*tasks):
    return json.dumps([{"id": 1, "annotations": x, "drafts": [], "data": ROW} for x in tasks])


def test_label_studio_tasks_give_a_vote_for_each_annotation(save):
    first = annotation(1, pair={"selected": "left"}, why={"text": ["Exact."]})
    second = annotation({"id": 2, "email": "bo@example.org"}, pair={"selected": "right"})
    skipped = annotation(3, cancelled=True, pair={"selected": "left"})
    tasks = save(label_studio([], [first, second, skipped]), "tasks.json")
    expected = Counter([("7", "1", "=1+1"), ("7", "2", "two")])
    assert votes(tasks) == votes(save(SOURCE), tasks) == expected
    renamed, columns = save(SOURCE.replace("winner", "won")), {"winner": "won"}
    assert votes(renamed, tasks, columns=columns) == expected
    nested = {"a": "data.a", "b": "data.b", "winner": "annotations.result.value.selected"}
    assert votes(tasks, columns=nested) == expected


def test_one_of_several_label_studio_tags_must_be_chosen(save):
    both = annotation(1, safer={"choices": ["left"]}, better={"choices": ["right"]})
    tasks = save(label_studio([annotation(2, safer={"choices": ["a"]})], [both]), "tasks.json")
    with pytest.raises(InputError, match="'safer' and 'better' could each be"):
        votes(tasks)
    chosen = votes(save(SOURCE), tasks, columns={"winner": "better"})
    assert chosen == Counter([("7", "1", "two")])


def test_a_pairwise_tag_in_label_studios_flat_exports_is_named_by_its_field(save):
    row = ROW | {"annotator": 1, "annotation_id": 5, "pair": [{"selected": "right"}]}
    flat, columns = save(json.dumps([row]), "min.json"), {"winner": "pair.selected"}
    expected = Counter([("7", "1", "two")])
    assert votes(flat, columns=columns) == votes(save(SOURCE), flat, columns=columns) == expected
