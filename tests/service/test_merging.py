"""However a request is merged with others or cut into chunks, it gets its own answer."""

import gc
import json

import pytest

from nashduel_service.api.admission import Admission
from nashduel_service.api.formats import Envelope, Reply
from nashduel_service.api.intake import operation_intake
from nashduel_service.api.metrics import Metrics
from nashduel_service.api.scheduler import Task
from nashduel_service.engine.engine import shared_engine
from nashduel_service.errors import InputError
from nashduel_service.operations.catalogue import OPERATIONS
from nashduel_service.pipeline.job import Job
from nashduel_service.readers import chunks
from nashduel_service.readers import json_prompts as prompts_reader
from nashduel_service.schemas.settings import Limits

CYCLE = {"id": "cycle", "rankings": [["a", "b", "c"], ["b", "c", "a"], ["c", "a", "b"]]}
SELF = {"comparisons": [{"a": "x", "b": "x", "winner": "a"}, {"a": "x", "b": "y", "winner": "b"}]}
COUNTS = {"wins": [[0, 3, 1], [1, 0, 4], [2, 1, 0]], "policy": [0.2, 0.3, 0.5]}
BAD = {"id": "bad", "wins": [[0, -1], [1, 0]]}
REQUESTS = [
    [CYCLE | {"counts": [1, 2, 3]}],
    [COUNTS, BAD, {"rankings": 1}],
    [SELF | {"policy": [0.5, 0.5]}, COUNTS, CYCLE | {"policy": [1, 0, 0]}],
    [{"rewards": [1, 2]}],
    [{"responses": list(range(2000)), "rankings": [], "counts": [1] * 2000}],
    [COUNTS],
]


def close(value):
    """JSON text as values, with numbers rounded."""
    return json.loads(value, parse_float=lambda number: pytest.approx(float(number), abs=1e-9))


def tasks_for(name, requests, cells=10_000, **options):
    take = operation_intake(
        shared_engine(), OPERATIONS[name], Admission(Limits(matrix_cells=cells), Metrics())
    )
    bodies = (json.dumps({"prompts": prompts, **options}).encode() for prompts in requests)
    return [take(body, Envelope.of({}, b"")) for body in bodies]


def finish(outcome):
    """The JSON of a reply, or the fault of a refusal."""
    try:
        while isinstance(outcome, Task):
            (outcome,) = outcome.run([])
    except InputError as error:
        outcome = error
    return b"".join(outcome.parts) if isinstance(outcome, Reply) else outcome.fault


@pytest.mark.parametrize("on_error", ["fail", "report"])
@pytest.mark.parametrize(
    ("name", "options"), [("analyze", {}), ("samples", {"count": 9}), ("diversity", {})]
)
def test_merged_requests_get_what_they_would_alone(client, name, options, on_error):
    first, *others = tasks_for(name, REQUESTS, on_error=on_error, **options)
    assert {task.batch_key for task in others} == {first.batch_key}
    *merged, too_large, last = map(finish, first.run(others))
    assert "matrix cells" in too_large.message
    for prompts, found in zip([*REQUESTS[:-2], REQUESTS[-1]], [*merged, last], strict=True):
        # Spaces make it too long to be merged.
        body = json.dumps({"prompts": prompts, "on_error": on_error, **options}) + " " * 2**15
        alone = client.post(f"/v1/{name}", content=body)
        if alone.is_success:
            assert json.loads(found) == close(alone.content)
        else:
            assert (str(found), found.prompt) == (alone.json()["detail"], alone.json()["prompt"])


def test_other_options_are_not_merged_and_other_kernels_have_another_queue():
    take = operation_intake(shared_engine(), OPERATIONS["nash"], Admission(Limits(), Metrics()))
    cool, warm, descent = (
        take(json.dumps({"prompts": [CYCLE], **options}).encode(), Envelope.of({}, b""))
        for options in ({"tau": 0.1}, {"tau": 0.2}, {"tau": 0.1, "method": "magnetic"})
    )
    assert cool.batch_key != warm.batch_key
    assert cool.queue_key == warm.queue_key != descent.queue_key


def test_a_test_of_all_prompts_together_is_never_merged():
    first, second = tasks_for("analyze", [[{"wins": [[0]]}]] * 2, misfit=True, cells=10**6)
    assert first.batch_key is second.batch_key is None


@pytest.mark.parametrize("misfit", [False, True])
def test_learning_a_prior_is_large_work(misfit):
    (task,) = tasks_for("analyze", [[CYCLE]], learn_prior=True, misfit=misfit)
    assert task.pool == "large"


def test_a_bulk_requests_options_are_not_kept_after_it(post):
    means = {"x" * 2**15: 1.0}
    post(CYCLE, means=means)
    gc.collect()
    jobs = (x for x in gc.get_objects() if type(x) is Job)
    assert not any(getattr(job.options, "means", None) == means for job in jobs)


def test_the_misfit_test_does_not_depend_on_how_a_body_is_cut(post, monkeypatch):
    prompts = [{"wins": [[0, 9 + i, 2], [3, 0, 8], [7, 2, 0]]} for i in range(6)]
    whole = post(*prompts, misfit=True)
    monkeypatch.setattr(chunks, "_PROMPTS", 2)
    assert post(*prompts, misfit=True) == whole


def test_a_request_is_parsed_once_wherever_it_is_solved(post, monkeypatch):
    parsed, validate = [], prompts_reader.validate
    monkeypatch.setattr(prompts_reader, "validate", lambda *x: parsed.append(1) or validate(*x))
    post({"scores": [[1, 2] * 10]}, to="tournaments")
    post(CYCLE, BAD, on_error="report")
    post(CYCLE, to="leaderboard", misfit=False)
    assert len(parsed) == 3


def test_wide_and_heavy_requests_leave_the_common_queue():
    take = operation_intake(shared_engine(), OPERATIONS["analyze"], Admission(Limits(), Metrics()))
    common, *others = (
        take(b'{"prompts": [{"scores": [%a]}]}' % ([1] * size), Envelope.of({}, b""))
        for size in (2, 20, 100, 2000)
    )
    reply, wide, wider, widest = common.run(others)
    assert isinstance(reply, Reply)
    assert (wide.pool, wider.pool) == ("small", "medium")
    assert wide.queue_key != common.queue_key
    assert wide.run([wide]) == wide.run([]) * 2
    assert widest.pool == "large"


@pytest.mark.parametrize("values_kept", [0, 10**6])
def test_chunks_make_the_answer_of_the_whole(client, monkeypatch, values_kept):
    def answer(**options):
        body = {"prompts": [CYCLE, SELF, COUNTS] * 4 + [BAD] * 4 + [CYCLE], **options}
        return client.post("/v1/analyze", content=json.dumps(body) + " " * 2**15).content

    whole = answer(), answer(on_error="report")
    monkeypatch.setattr(chunks, "_PROMPTS", 2)
    monkeypatch.setattr("nashduel_service.pipeline.checks.VALUES_KEPT", values_kept)
    assert answer() == whole[0]
    assert json.loads(answer(on_error="report")) == close(whole[1])
