"""Takes the client's steps, with threads or with asyncio."""

import asyncio
import os
import threading
from collections import deque
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, Self

import httpx

from nashduel_service.client.settings import Settings
from nashduel_service.client.steps import Pause, Send, Steps, T, Together


class Blocking(Settings):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()

    def _pool(self) -> httpx.Client:
        # A forked process must not speak on its parent's connections.
        process = os.getpid()
        pool: httpx.Client = self._pools.get(process) or self._pools.setdefault(
            process, httpx.Client(**self._http_arguments())
        )
        return pool

    def _run(self, steps: Steps[T], abandoned: threading.Event | None = None) -> T:
        abandoned = abandoned or threading.Event()
        outcome: Any = None
        while not abandoned.is_set():
            try:
                step = steps.send(outcome)
            except StopIteration as finished:
                value: T = finished.value
                return value
            match step:
                case Send(method, path, body, timeout):
                    try:
                        outcome = self._pool().request(method, path, content=body, timeout=timeout)
                    except httpx.RequestError as error:
                        outcome = error
                case Pause(seconds):
                    abandoned.wait(seconds)
                case Together():
                    outcome = self._run_together(step)
        raise CancelledError

    def _run_together(self, together: Together) -> list[Any]:
        values, abandoned = [], threading.Event()
        running: deque[Future[Any]] = deque()
        threads = ThreadPoolExecutor(self.concurrency, thread_name_prefix="nashduel-client")
        try:
            for part in together.parts:
                if len(running) == self.concurrency:
                    values.append(running.popleft().result())
                running.append(threads.submit(self._run, part, abandoned))
            return values + [future.result() for future in running]
        finally:
            abandoned.set()
            threads.shutdown(wait=False)


class Awaiting(Settings):
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        if pool := self._pools.pop(asyncio.get_running_loop(), None):
            await pool.aclose()

    def _pool(self) -> httpx.AsyncClient:
        # Connections belong to the loop that opened them, and each `asyncio.run` has a new one.
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            self._pools = {loop: httpx.AsyncClient(**self._http_arguments())}
        pool: httpx.AsyncClient = self._pools[loop]
        return pool

    async def _run(self, steps: Steps[T]) -> T:
        outcome: Any = None
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as finished:
                value: T = finished.value
                return value
            match step:
                case Send(method, path, body, timeout):
                    sent = self._pool().request(method, path, content=body, timeout=timeout)
                    try:
                        outcome = await sent
                    except httpx.RequestError as error:
                        outcome = error
                case Pause(seconds):
                    await asyncio.sleep(seconds)
                case Together():
                    outcome = await self._run_together(step)

    async def _run_together(self, together: Together) -> list[Any]:
        values = []
        running: deque[asyncio.Task[Any]] = deque()
        try:
            for part in together.parts:
                if len(running) == self.concurrency:
                    values.append(await running.popleft())
                running.append(asyncio.create_task(self._run(part)))
            return values + [await task for task in running]
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
