"""The service that one would write without nashduel: FastAPI, and a solver call for each prompt.

It is given every advantage: it checks nothing, logs nothing, parses with msgspec, never changes
thread, and returns only the Nash policy, the rewards with their target, and the Smith set.
"""

import msgspec
import numpy as np
from fastapi import FastAPI, Request, Response

import peers

app = FastAPI()


def analyze_prompt(prompt):
    rankings = prompt["rankings"]
    names = rankings[0]
    number = {name: index for index, name in enumerate(names)}
    places = np.argsort([[number[name] for name in ranking] for ranking in rankings])
    wins = (places[:, :, None] < places[:, None, :]).sum(axis=0, dtype=float)
    p = wins / len(rankings)
    np.fill_diagonal(p, 0.5)
    rewards = peers.rewards_evalica(wins)
    weights = np.exp(rewards)
    return {
        "id": prompt["id"],
        "responses": names,
        "tournament": {"smith_set": [names[i] for i in peers.smith_set_scipy(p).nonzero()[0]]},
        "nash": {"policy": peers.nash_highspy(p).tolist()},
        "bradley_terry": {"rewards": rewards.tolist()},
        "target": (weights / weights.sum()).tolist(),
    }


@app.post("/v1/analyze")
async def analyze(request: Request):
    prompts = msgspec.json.decode(await request.body())["prompts"]
    answer = {"results": [analyze_prompt(prompt) for prompt in prompts]}
    return Response(msgspec.json.encode(answer), media_type="application/json")


@app.get("/health/ready")
async def ready():
    return {"status": "ok"}
