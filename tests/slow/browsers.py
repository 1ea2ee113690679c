"""A page in Chromium or Firefox, behind the few calls that the checks of reports need.

Playwright drives only its own build of Firefox, so the system's is driven through WebDriver.
"""

import socket
import subprocess
import time
from contextlib import contextmanager

import httpx

_PATIENCE = 60


class ChromiumTab:
    def __init__(self, page):
        self._page = page

    def resize(self, width):
        self._page.set_viewport_size({"width": width, "height": 800})

    def run(self, expression):
        return self._page.evaluate(expression)

    def click(self, selector):
        self._page.locator(selector).first.click()

    def type(self, selector, text):
        self._page.fill(selector, text)


class FirefoxTab:
    """The page is in a frame, since Firefox has no window as narrow as a phone."""

    def __init__(self, session, frame_page):
        self._session = session
        self._post("url", url=frame_page.as_uri())
        self._post("frame", id=0)

    def resize(self, width):
        self._post("frame/parent")
        self.run(f"document.querySelector('iframe').width = {width}")
        self._post("frame", id=0)

    def run(self, expression):
        return self._post("execute/sync", script=f"return {expression.strip()}", args=[])

    def click(self, selector):
        self._post(f"element/{self._find(selector)}/click")

    def type(self, selector, text):
        self._post(f"element/{self._find(selector)}/clear")
        self._post(f"element/{self._find(selector)}/value", text=text)

    def _find(self, selector):
        (found,) = self._post("element", using="css selector", value=selector).values()
        return found

    def _post(self, command, **body):
        response = self._session.post(command, json=body)
        assert response.is_success, response.text
        return response.json()["value"]


@contextmanager
def firefox_session(geckodriver):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [geckodriver, "--port", str(port), "--websocket-port", "0"]
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=_PATIENCE, trust_env=False)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as driver, client:
        try:
            wait_until(lambda: _listens(port))
            wanted = {"moz:firefoxOptions": {"args": ["-headless", "-width=1400", "-height=1000"]}}
            answer = client.post("session", json={"capabilities": {"alwaysMatch": wanted}})
            assert answer.is_success, answer.text
            client.base_url = session = answer.url.join(
                f"session/{answer.json()['value']['sessionId']}"
            )
            try:
                yield client
            finally:
                client.delete(session)
        finally:
            driver.terminate()


def wait_until(holds):
    deadline = time.monotonic() + _PATIENCE
    while not holds():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
