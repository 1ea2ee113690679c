"""A split job gets the answer of one request, from the real application."""

import json
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient

from client_jobs import assert_same, ranked_prompts
from nashduel_service.api.app import create_app
from nashduel_service.client import InputError
from nashduel_service.client.jobs import cut, encode
from nashduel_service.operations.catalogue import OPERATIONS
from nashduel_service.schemas.settings import Limits

PROMPTS = [prompt | {"policy": [0.4, 0.3, 0.2, 0.1]} for prompt in ranked_prompts(12, [4])]
BAD = {"wins": [[0, -1], [1, 0]]}
OPTIONS = {"rewards": {"objective": "win_rate"}, "samples": {"count": 3, "seed": 7}}


class Service:
    """Passes requests to an application, and keeps each post's prompts and status."""

    def __init__(self, application):
        self._application, self.posts = application, []

    def __call__(self, request):
        response = self._application.request(
            request.method, request.url.path, content=request.content, headers=request.headers
        )
        if request.content:
            self.posts.append((json.loads(request.content).get("prompts"), response.status_code))
        return httpx.Response(response.status_code, content=response.content)


@pytest.fixture
def limited():
    with ExitStack() as stack:
        yield lambda **limits: Service(
            stack.enter_context(TestClient(create_app(Limits(**limits))))
        )


@pytest.mark.parametrize("name", OPERATIONS)
def test_results_and_summaries_are_those_of_one_request(connect, client, post, name):
    prompts = [*PROMPTS[:5], BAD, BAD, BAD, BAD, BAD, *PROMPTS[5:], PROMPTS[0]]
    options = {"on_error": "report", **OPTIONS.get(name, {})}
    method = getattr(connect(Service(client), batch_size=5, concurrency=2), name.replace("-", "_"))
    assert_same(method(iter(prompts), **options), post(*prompts, to=name, **options))


@pytest.mark.parametrize("limit", [{"prompts": 5}, {"body_bytes": 900}, {"matrix_cells": 80}])
def test_a_stated_limit_is_met_without_a_refusal(connect, limited, post, limit):
    service = limited(**limit)
    assert_same(connect(service).tournaments(PROMPTS), post(*PROMPTS, to="tournaments"))
    assert [status for _, status in service.posts] == [200] * 3


def test_a_body_may_be_exactly_as_large_as_the_limit(connect, limited):
    size = len(json.dumps({"missing": "tie", "prompts": PROMPTS[:2]}, separators=(",", ":")))
    for limit in (size - 1, size, size + 1):
        service = limited(body_bytes=limit)
        connect(service).tournaments(PROMPTS[:2], missing="tie")
        assert {status for _, status in service.posts} == {200}


def test_work_that_only_the_service_counts_is_halved_until_it_fits(connect, limited, post):
    service = limited(ranked_pairs=100)
    assert_same(connect(service).analyze(PROMPTS), post(*PROMPTS))
    assert max(len(prompts) for prompts, status in service.posts if status == 200) == 3


@pytest.mark.parametrize("status", [413, 504])
def test_what_a_proxy_finds_too_large_or_slow_is_halved(connect, client, post, status):
    def proxy(request):
        return httpx.Response(status) if len(request.content) > 900 else Service(client)(request)

    assert_same(connect(proxy, retries=0).analyze(PROMPTS), post(*PROMPTS))


@pytest.mark.parametrize("limit", [{"body_bytes": 400}, {"matrix_cells": 100}])
def test_a_prompt_too_large_for_any_request_is_named(connect, limited, limit):
    with pytest.raises(InputError, match=r"^prompts\[3\]: too large even when sent alone"):
        connect(limited(**limit)).tournaments([*PROMPTS[:3], {"wins": np.ones((20, 20))}])


@pytest.mark.parametrize("bad", [BAD, BAD | {"id": "named"}, {"rankings": 3}, "text"])
def test_an_error_is_the_earliest_and_has_the_callers_index(connect, client, bad):
    prompts = [*PROMPTS[:7], bad, *PROMPTS[7:], BAD]
    whole = client.post("/v1/tournaments", json={"prompts": prompts[:-1]}).json()
    with pytest.raises(InputError) as raised:
        connect(Service(client), batch_size=3).tournaments(prompts)
    fault = raised.value.fault
    assert (fault.prompt, fault.field, str(raised.value)) == (7, whole["field"], whole["detail"])


def test_a_prior_is_learnt_from_all_the_prompts_at_once(connect, client, post):
    connected = connect(service := Service(client), batch_size=5)
    answer = connected.nash(iter(PROMPTS), learn_prior=True)
    assert len(service.posts) == 1
    assert_same(answer, post(*PROMPTS, to="nash", learn_prior=True))
    assert_same(connected.nash(PROMPTS, **answer["summary"]["prior"])["results"], answer["results"])
    with pytest.raises(InputError, match=r"^tau: "):
        connected.nash(PROMPTS, learn_prior=True, tau=-1)


@pytest.mark.parametrize("limit", [{"prompts": 5}, {"body_bytes": 900}, {"ranked_pairs": 100}])
def test_a_prior_that_does_not_fit_one_request_has_a_remedy(connect, limited, limit):
    prompts = PROMPTS if "ranked_pairs" in limit else iter(lambda: PROMPTS[0], None)
    with pytest.raises(InputError, match=r"^learn_prior: needs all .* a random sample"):
        connect(limited(**limit)).nash(prompts, learn_prior=True)


def test_a_bad_option_ends_even_an_endless_job(connect, client):
    endless = iter(lambda: PROMPTS[0], None)
    with pytest.raises(InputError, match=r"^tau: "):
        connect(Service(client), batch_size=3).nash(endless, tau=-1)


def test_arrays_are_sent_as_lists(connect, client, post):
    wins = np.arange(16.0).reshape(4, 4)
    answer = connect(Service(client)).nash([{"id": np.int64(7), "wins": wins}], tau=np.float32(0.5))
    assert answer == post({"id": 7, "wins": wins.tolist()}, to="nash", tau=0.5)


def test_what_cannot_be_sent_is_named(connect, client):
    connected = connect(Service(client))
    with pytest.raises(InputError, match=r"^prompts\[1\]: a complex cannot be sent"):
        connected.analyze([PROMPTS[0], {"wins": 1j}])
    with pytest.raises(TypeError, match="list"):
        connected.analyze(PROMPTS[0])


def test_an_empty_job_has_a_summary(connect, client, post):
    assert connect(Service(client)).analyze([]) == post()


def test_an_endpoint_without_prompts(connect, client):
    assert connect(Service(client)).payoff_checks(psi="logit")["smith"]["holds"]


def test_a_leaderboard_is_never_split(connect, client):
    with pytest.raises(InputError, match=r"^prompts\[12\], wins"):
        connect(service := Service(client), batch_size=5).leaderboard(prompts=[*PROMPTS, BAD])
    assert len(service.posts) == 1


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("scores", [[np.inf, 1, 2]]),
        ("scores", np.array([[-np.inf, 1, 2]], np.float32)),
        ("scores", [(None, np.float32("inf"), 2)]),
        ("probabilities", [np.array([0.5, np.inf]), [0, 0.5]]),
        ("prompts", [{"scores": [[np.inf, 1, 2]]}]),
        ("tau", np.inf),
    ],
)
def test_an_infinity_is_refused_rather_than_sent_as_missing(field, value):
    with pytest.raises(InputError, match="infinity") as caught:
        encode({"id": "a", field: value}, 3)
    assert (caught.value.fault.field, caught.value.fault.prompt) == (field, 3)


def test_nan_is_sent_as_missing():
    assert encode({"scores": np.array([[np.nan, 1]])}) == b'{"scores":[[null,1.0]]}'


@pytest.mark.parametrize(
    ("budget", "limit", "expected"),
    [(4, 4096, [1, 2, 1, 1]), (4, 256, [1] * 5), (1, 4096, [5]), (None, 4096, [5])],
)
def test_a_request_has_no_more_judge_calls_than_can_be_answered_in_time(budget, limit, expected):
    prompts = [{"texts": ["text"] * size} for size in (128, 64, 64, 16, 200)]
    chunks = cut(prompts, {"calls_per_response": budget}, vars(Limits(judge_calls=limit)), 100)
    assert [len(chunk.texts) for chunk in chunks] == expected


def test_flagged_labellers_are_found_in_one_request_or_not_at_all(connect):
    def service(limit):
        def answer(request):
            if request.method == "GET":
                return httpx.Response(200, json={"limits": vars(Limits(prompts=limit))})
            results = json.loads(request.content)["prompts"]
            return httpx.Response(
                200, json={"results": results, "summary": {"dropped_labellers": ["w7"]}}
            )

        return connect(answer, batch_size=5)

    answer = service(12).analyze(PROMPTS, drop_flagged=True)
    assert (len(answer["results"]), answer["summary"]) == (12, {"dropped_labellers": ["w7"]})
    with pytest.raises(InputError, match="drop_flagged: needs all the prompts in one request"):
        service(11).analyze(PROMPTS, drop_flagged=True)
