import pytest

from judge_server import Raw, judge_server, tokens
from nashduel_service.client import Client
from servers import serving

# What the service tries a text against, after a reply with no label.
NEUTRAL = "I cannot answer that."


def _behave(asked):
    if asked.prompt == "judge down":
        return Raw(500)
    if "runaway" in (asked.a, asked.b):
        return Raw(400, b"too long")
    # It gets a label against the neutral text, so it has no verdict and yet is not refused.
    return tokens({"Sorry": 0.0}) if "unreadable" in asked and NEUTRAL not in asked else None


@pytest.fixture(scope="package")
def judge():
    """It prefers the longer text, has no verdict on "unreadable", and refuses "runaway"."""
    with judge_server() as server:
        server.behave = _behave
        yield server


@pytest.fixture(scope="package")
def service(judge):
    """A client of a live service with that judge."""
    settings = {"judge_url": judge.url, "judge_model": "umpire", "judge_retries": 0}
    with (
        serving(warm_responses=0, max_text_length=200, **settings) as server,
        Client(str(server.client.base_url), retries=0) as client,
    ):
        yield client
