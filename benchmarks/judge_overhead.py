"""Print the time that the service adds to a group of 16, beyond the calls to its judge.

`make bench-judges` runs it. A real service answers over loopback. Only its HTTP exchanges with the
judge are replaced, by answers that are ready at once. No two groups share a text.
"""

import json
import sys
import time
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import servers

WARM, TIMED = 600, 400
SERVER = {"judge_url": "http://127.0.0.1:9", "judge_model": "instant"}
PANEL = "".join(
    f'[[judge]]\nname = "{x}"\napi = "tei"\nurl = "http://127.0.0.1:9/{x}"\n' for x in "abc"
)


def serve():
    from nashduel_service.cli import main
    from nashduel_service.upstream import Upstream

    def completion(p):
        top = [{"token": "A", "logprob": np.log(p)}, {"token": "B", "logprob": np.log(1 - p)}]
        return json.dumps(
            {"choices": [{"logprobs": {"content": [{"top_logprobs": top}]}}]}
        ).encode()

    completions = list(map(completion, np.linspace(0.02, 0.98, 97)))

    def at_once(self, path, content, timeout):
        if path == "predict":
            inputs = json.loads(content)["inputs"]
            scores = (zlib.crc32((self.url + text).encode()) / 2**30 for _, text in inputs)
            return json.dumps([[{"score": score}] for score in scores]).encode()
        return completions[zlib.crc32(content) % len(completions)]

    Upstream._attempt = at_once
    main()


def milliseconds(settings, options):
    with servers.serving(**settings, idle_warm_responses=0, log_level="info") as server:
        times = []
        for group in range(WARM + TIMED):
            texts = [f"{group} {place} " + "word " * 200 for place in range(16)]
            prompts = [{"prompt": "Tell me a story.", "texts": texts}]
            body = json.dumps({"prompts": prompts, "objective": "win_rate", **options})
            start = time.perf_counter()
            response = server.client.post("/v1/rewards", content=body)
            times.append(time.perf_counter() - start)
            assert None not in response.json()["results"][0]["rewards"]
        return np.percentile(times[WARM:], [50, 95]) * 1000


def main():
    print("| Judge | Calls | Median, ms | 95th percentile, ms |\n| --- | ---: | ---: | ---: |")
    with TemporaryDirectory() as folder:
        (panel := Path(folder, "judges.toml")).write_text(PANEL)
        servers.COMMAND = Path(folder, "nashduel")
        servers.COMMAND.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{__file__}" "$@"\n')
        servers.COMMAND.chmod(0o700)
        for name, calls, *case in [
            ("chat, 4 calls a response", 64, SERVER, {"calls_per_response": 4}),
            ("a reward model", 16, SERVER | {"judge_api": "tei"}, {}),
            ("a panel of three reward models", 48, {"judges": panel}, {}),
            ("chat, all pairs", 240, SERVER, {}),
        ]:
            median, slow = milliseconds(*case)
            print(f"| {name} | {calls} | {median:.1f} | {slow:.1f} |", flush=True)


if __name__ == "__main__":
    serve() if sys.argv[1:] else main()
