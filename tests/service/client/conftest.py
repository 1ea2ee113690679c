import asyncio

import httpx
import pytest

from nashduel_service.client import AsyncClient, Client


class Awaited:
    """An `AsyncClient` with the manners of a `Client`, so that each test serves both."""

    def __init__(self, *arguments, **settings):
        self._client = AsyncClient(*arguments, **settings)

    def __getattr__(self, name):
        method = getattr(self._client, name)
        return lambda *arguments, **options: asyncio.run(method(*arguments, **options))


@pytest.fixture(params=[Client, Awaited])
def connect(request, monkeypatch):
    """Makes a client whose requests go to a function."""
    monkeypatch.delenv("NASHDUEL_API_KEY", raising=False)

    def connect(respond, url="http://service.test", **settings):
        return request.param(url, http={"transport": httpx.MockTransport(respond)}, **settings)

    return connect
