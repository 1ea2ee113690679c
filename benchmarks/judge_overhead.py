"""Print the time that the service adds to a group of 16, beyond the calls to its judges.

`make bench-judges` runs it. A real service answers over loopback. Only its HTTP exchanges with the
judges are replaced, by answers that are ready at once. What is left of a call is to write its
message and read its answer, and that is timed apart. No two groups share a text.
"""

import json
import sys
import time
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import servers
from nashduel_service import cli
from nashduel_service.judges.judge import Context, JudgeInput
from nashduel_service.judges.settings import open_judge
from nashduel_service.schemas.pairing import ordered_pairs
from nashduel_service.schemas.settings import JudgeSettings
from nashduel_service.upstream import Upstream

WARM, TIMED = 800, 400
PROMPT = "Tell me a story."


def completion(p):
    top = [{"token": "A", "logprob": np.log(p)}, {"token": "B", "logprob": np.log(1 - p)}]
    return json.dumps({"choices": [{"logprobs": {"content": [{"top_logprobs": top}]}}]}).encode()


COMPLETIONS = list(map(completion, np.linspace(0.02, 0.98, 97)))


def at_once(server, path, content, timeout):
    if path == "predict":
        inputs = json.loads(content)["inputs"]
        scores = (zlib.crc32((server.url + text).encode()) / 2**30 for _, text in inputs)
        return json.dumps([[{"score": score}] for score in scores]).encode()
    return COMPLETIONS[zlib.crc32(content) % len(COMPLETIONS)]


def texts_of(group):
    return [f"{group} {place} " + "word " * 200 for place in range(16)]


def milliseconds(run, inputs):
    times = []
    for given in inputs:
        start = time.perf_counter()
        run(given)
        times.append(time.perf_counter() - start)
    return np.median(times[-TIMED:]) * 1000


def request_time(variables, budget):
    def body(group):
        prompts = [{"prompt": PROMPT, "texts": texts_of(group)}]
        return json.dumps(
            {"prompts": prompts, "objective": "win_rate", "calls_per_response": budget}
        )

    with servers.serving(**variables, idle_warm_responses=0) as server:

        def post(content):
            return server.client.post("/v1/rewards", content=content).raise_for_status()

        assert None not in post(body(-1)).json()["results"][0]["rewards"]
        return milliseconds(post, map(body, range(WARM + TIMED)))


def calls_alone(settings, budget):
    item = JudgeInput(Context(PROMPT), texts_of(0), np.array(ordered_pairs(16, 0, budget)))
    asked = [(x.judge, list(x.judge.queries(item))) for x in open_judge(settings).members]
    took = milliseconds(lambda _: [judge.answer(own) for judge, own in asked], range(TIMED))
    return sum(len(own) for _, own in asked), took


def main(folder):
    url, panel = "http://localhost", folder / "judges.toml"
    tables = (f'[[judge]]\nname = "{x}"\napi = "tei"\nurl = "{url}/{x}"\n' for x in "abc")
    panel.write_text("".join(tables))
    servers.COMMAND = folder / "nashduel"
    servers.COMMAND.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{__file__}" "$@"\n')
    servers.COMMAND.chmod(0o700)
    chat = {"judge_url": url, "judge_model": "any"}, JudgeSettings(url=url, name="any")
    scorer = {"judge_url": url, "judge_api": "tei"}, JudgeSettings(url=url, api="tei")

    print("| Judge | Calls | Request, ms | Calls alone, ms | Added, ms |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, variables, settings, budget in [
        ("chat, 4 calls a response", *chat, 4),
        ("a reward model", *scorer, None),
        ("a panel of three reward models", {"judges": panel}, JudgeSettings(panel=panel), None),
        ("chat, all pairs", *chat, None),
    ]:
        whole, (calls, alone) = request_time(variables, budget), calls_alone(settings, budget)
        print(f"| {name} | {calls} | {whole:.1f} | {alone:.1f} | {whole - alone:.1f} |", flush=True)


if __name__ == "__main__":
    Upstream._attempt = at_once
    if sys.argv[1:]:
        cli.main()
    else:
        with TemporaryDirectory() as temporary:
            main(Path(temporary))
