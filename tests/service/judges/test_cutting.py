"""A judged request gets the same answer, or the same error, however it is cut."""

import json

import pytest

from judge_server import Raw
from nashduel_service.readers import chunks

TEXTS, VOTES = {"texts": ["x", "yy", "zzz"]}, {"wins": [[0, 2], [1, 0]]}
REFUSED = {"prompt": "refuse", "texts": ["x", "yy"]}
BAD = {"texts": ["x"], "responses": ["a", "b"]}


@pytest.mark.parametrize("on_error", ["fail", "report"])
@pytest.mark.parametrize(
    "prompts",
    [
        [VOTES, TEXTS, REFUSED, REFUSED, TEXTS],
        [VOTES, VOTES, VOTES, REFUSED],
        [TEXTS, VOTES, REFUSED, BAD, BAD, BAD, TEXTS],
    ],
)
def test_chunks_change_no_verdict_and_no_index(serve, server, monkeypatch, prompts, on_error):
    server.behave = lambda asked: Raw(400) if asked.prompt == "refuse" else None
    service = serve()
    small = service.ask(*prompts, on_error=on_error)

    monkeypatch.setattr(chunks, "_PROMPTS", 2)
    monkeypatch.setattr("nashduel_service.pipeline.checks.VALUES_KEPT", 0)
    # Spaces make it too long to be batched.
    body = json.dumps({"prompts": prompts, "on_error": on_error}) + " " * 2**15
    assert service.post("/v1/preferences", content=body).json() == small.json()
    if on_error == "report":
        failed = ["error" in result for result in small.json()["results"]]
        assert failed == [prompt in (REFUSED, BAD) for prompt in prompts]
    else:
        assert small.json().get("prompt") == (None if prompts[-2:] == [REFUSED, TEXTS] else 3)
