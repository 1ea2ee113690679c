"""Requests that wait for the judge at the same time."""

import asyncio

import httpx
import numpy as np

from judge_server import Raw
from nashduel_service.engine.interruption import abandoned
from nashduel_service.judges import queries
from nashduel_service.judges.stores import Cache
from servers import metric

PAIR = {"texts": ["x", "yy"]}
LARGE = {"texts": list("abcde")}


def run(scenario, app):
    async def main():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://service.test") as http:

            def ask(prompt):
                return asyncio.create_task(http.post("/v1/preferences", json={"prompts": [prompt]}))

            await asyncio.wait_for(scenario(ask, http), 60)

    asyncio.run(main())


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


def test_calls_are_shared_and_outlive_the_request_that_began_them(serve, server):
    service = serve(concurrency=1)

    async def scenario(ask, http):
        server.open.clear()
        first = ask(PAIR)
        await until(lambda: server.asked)
        second = ask({"texts": ["yy", "x"]})
        await until(lambda: metric(service, "judge_calls_total", outcome="shared") == 2)
        first.cancel()
        await asyncio.wait([first])
        server.open.set()
        assert (await second).json()["results"][0]["coverage"] == 1

    run(scenario, service.app)
    assert len(server.asked) == 2


def test_an_abandoned_request_stops_asking_and_retrying(serve, server):
    service = serve(concurrency=2)
    server.behave = lambda _: Raw(429)

    async def scenario(ask, http):
        server.open.clear()
        request = ask(LARGE)
        await until(lambda: len(server.asked) == 2)
        request.cancel()
        await until(lambda: metric(service, "judge_calls_in_flight") == 2)
        server.open.set()
        await until(lambda: metric(service, "judge_calls_in_flight") == 0)

    run(scenario, service.app)
    assert (len(server.asked), metric(service, "judge_calls_total", outcome="abandoned")) == (2, 20)


def test_waiting_holds_up_no_other_work_and_is_bounded(serve, server):
    service = serve({"judge_calls_in_flight": 40}, concurrency=3)
    service.result(PAIR)

    async def scenario(ask, http):
        server.open.clear()
        # More than all the lanes have threads.
        waiting = [ask(PAIR | {"prompt": str(number)}) for number in range(20)]
        await until(lambda: metric(service, "judge_calls_in_flight") == 40)
        refused = await ask(LARGE)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        for needs_no_call in (ask(PAIR), ask({"wins": [[0]]}), http.get("/health/ready")):
            assert (await needs_no_call).status_code == 200
        await until(lambda: len(server.asked) >= 2 + 3)
        assert len(server.asked) == 2 + 3
        server.open.set()
        assert {response.status_code for response in await asyncio.gather(*waiting)} == {200}

    run(scenario, service.app)


def test_a_small_request_does_not_wait_for_a_large_one(serve, server):
    service = serve(concurrency=1)

    async def scenario(ask, http):
        server.open.clear()
        large = ask(LARGE)
        await until(lambda: server.asked)
        small = ask(PAIR)
        await until(lambda: metric(service, "judge_calls_in_flight") == 22)
        server.open.set()
        await asyncio.gather(large, small)

    run(scenario, service.app)
    assert [index for index, asked in enumerate(server.asked) if "x" in asked] == [2, 4]


def test_a_caller_who_left_while_the_pairs_were_chosen_costs_no_call(serve, server, monkeypatch):
    service, make = serve(), queries.pairs_to_ask

    def leave_meanwhile(*arguments):
        abandoned.set(lambda: True)
        return make(*arguments)

    monkeypatch.setattr(queries, "pairs_to_ask", leave_meanwhile)
    assert not service.ask(LARGE).is_success
    assert not server.asked


def test_the_cache_forgets_what_is_least_used():
    cache = Cache(3000)
    for key in (b"a", b"b", b"a", b"c"):
        if cache.get(key) is None:
            cache.put(key, np.zeros(100))
    assert [cache.get(key) is not None for key in (b"a", b"b", b"c")] == [True, False, True]
