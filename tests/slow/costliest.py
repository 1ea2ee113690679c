"""The costliest request that each operation admits fits 4 GiB, and stops when its caller leaves.

`make costliest` sends each request twice at once and waits for the answers. It then sends the pair
again and leaves. Arguments select the requests whose names contain them.
"""

import asyncio
import json
import sys
import time
from contextlib import suppress
from functools import partial
from math import ceil
from pathlib import Path

import numpy as np

from nashduel_service.limits import MAX_RESPONSES
from nashduel_service.schemas.settings import Limits
from servers import metric, serving
from slow.soak import MEMORY_LIMIT, Request, exchange

LIMITS = Limits()
STOP_SECONDS, REFUSAL_SECONDS = 2, 10


def request(path, prompts=None, **options):
    body = options if prompts is None else {"prompts": prompts, **options}
    return Request(f"/v1/{path}", json.dumps(body, separators=(",", ":")).encode())


def ranked(random, responses, rankings, length=None):
    """A prompt with the vectors that any operation may need."""
    orders = random.random((rankings, responses)).argsort()[:, :length]
    vectors = {"counts": [1] * responses, "rewards": random.integers(9, size=responses).tolist()}
    return {"responses": list(range(responses)), "rankings": orders.tolist(), **vectors}


def requests():
    random = np.random.default_rng(0)
    widest = ranked(random, MAX_RESPONSES, 40, 300)
    wide = [widest] * (LIMITS.matrix_cells // MAX_RESPONSES**2)
    many = [ranked(random, 17, 5)] * LIMITS.prompts
    for name in ("tournaments", "nash", "bradley-terry", "preferences", "diversity"):
        yield f"{name}, widest", request(name, wide)
    yield "targets, widest", request("targets", wide, objective="nash")
    yield "analyze, widest", request("analyze", wide, uncertainty=True)
    yield "rewards, widest", request("rewards", wide, objective="nash_rs")
    yield "nash, another payoff", request("nash", [widest], psi="logit")
    steps = {"method": "nash_ema", "max_steps": 700}
    yield "nash, mirror descent", request("nash", [widest], **steps)
    yield "analyze, most prompts", request("analyze", many, uncertainty=True)
    yield "preferences, most prompts", request("preferences", many)
    yield "targets, learnt prior", request("targets", many, learn_prior=True)
    scores = {"scores": random.integers(9, size=(3700, 8)).tolist()}
    yield "analyze, most values", request("analyze", [scores] * 1000)
    yield "analyze, misfit", request("analyze", [ranked(random, 8, 40)] * 1900, misfit=True)
    yield "samples, most draws", request("samples", [ranked(random, 8, 5)] * 45, count=100_000)

    yield "leaderboard, rankings", request("leaderboard", [ranked(random, 50, 26_000)])
    yield (
        "leaderboard, most items",
        request("leaderboard", [ranked(random, MAX_RESPONSES, 22, 300)]),
    )
    duel = [{"wins": [[0, 3, 2], [2, 0, 4], [3, 1, 0]]}]
    bootstrap = {"intervals": "bootstrap", "resamples": 100_000}
    yield "leaderboard, bootstrap", request("leaderboard", duel, **bootstrap)
    yield "simulations, matrices", request("simulations", responses=128, labellers=5, trials=1900)
    yield "simulations, winners", request("simulations", responses=10**6, labellers=5, trials=50)

    # These are cut down until the service admits them.
    texts = [" ".join(f"w{x}" for x in random.integers(30_000, size=200)) for _ in range(2000)]
    yield "diversity, most samples", partial(cut, "diversity", [{"texts": texts[:8]}] * 5000)
    yield "diversity, widest samples", request("diversity", [{"texts": [x[:370] for x in texts]}])
    yield "diversity, longest samples", request("diversity", [{"texts": ["a b " * 2**18] * 8}] * 7)
    judges = [{"name": str(number)} for number in range(32)]
    scored = [{"judge_scores": random.integers(9, size=(32, 1000)).tolist()}] * 32
    yield (
        "rewards, largest panel",
        partial(cut, "rewards", scored, panel=judges, objective="win_rate"),
    )
    named = [{"responses": ["a" * 6000, "b" * 6000]}]
    yield "plans, longest answer", request("plans", named, budget=10_000)
    crowd = [
        {"rankings": ranked(random, 8, 10)["rankings"], "labellers": people.tolist()}
        for people in random.integers(10_000, size=(5000, 10))
    ]
    yield "labellers, most votes", partial(cut, "labellers", crowd)
    yield "analyze, drop_flagged", partial(cut, "analyze", crowd, drop_flagged=True)
    yield (
        "plans, most prompts",
        partial(cut, "plans", [ranked(random, 8, 2)] * 100_000, budget=10**5),
    )
    yield "plans, widest", partial(cut, "plans", [ranked(random, 256, 2)] * 100, budget=3000)


def cut(path, prompts, share, **options):
    return request(path, prompts[: ceil(share * len(prompts))], **options)


async def largest_admitted(server, make):
    """A refusal comes at once, so a request that is still running has been admitted."""
    for share in 0.8 ** np.arange(20):
        sent = make(share)
        with suppress(TimeoutError):
            async with asyncio.timeout(REFUSAL_SECONDS):
                if (await exchange(server.address, sent))[0] in (413, 422):
                    continue
        return sent
    raise AssertionError("nothing was admitted")


async def answer_pair(server, sent):
    """The statuses, and the most memory while they were computed."""
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # resets the peak
    answers = await asyncio.gather(*(exchange(server.address, sent) for _ in range(2)))
    assert all(status in (200, 504) for status, _ in answers), answers[0][1][:300]
    return [status for status, _ in answers], server.memory()


async def abandon_pair(server, sent, after):
    """The seconds for which the service kept working once both callers had left."""
    with suppress(TimeoutError):
        async with asyncio.timeout(after):
            await asyncio.gather(*(exchange(server.address, sent) for _ in range(2)))
    left = time.monotonic()
    while await asyncio.to_thread(metric, server.client, "busy_workers"):
        await asyncio.sleep(0.02)
    return time.monotonic() - left


async def main(chosen):
    failures = []
    print("| Request | Statuses | Seconds | Peak MiB | Seconds to stop |")
    print("| --- | --- | ---: | ---: | ---: |")
    with serving() as server:
        for name, sent in requests():
            if chosen and not any(part in name for part in chosen):
                continue
            if callable(sent):
                sent = await largest_admitted(server, sent)
            started = time.monotonic()
            statuses, peak = await answer_pair(server, sent)
            seconds = time.monotonic() - started
            stopping = await abandon_pair(server, sent, min(seconds / 4, 3))
            print(
                f"| {name} | {statuses} | {seconds:.0f} | {peak >> 20:,} | {stopping:.1f} |",
                flush=True,
            )
            failures += [name] * (peak > MEMORY_LIMIT or stopping > STOP_SECONDS)
    assert not failures, failures


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
