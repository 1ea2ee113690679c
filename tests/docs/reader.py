"""Follows the manual's steps as written, and holds what they give to what the page shows."""

import ast
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack, chdir, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from docs.manual import ROOT, pages
from slow.deployment.programs import running, wait_until_ready

_PROGRAMS = Path(sys.executable).parent
_ADDRESS = re.compile(r"(localhost|127\.0\.0\.1):8000")
_NUMBERS = re.compile(r"  # (-?\d[\d.]*(?:, -?\d[\d.]*)*)$")


def follow(target, folder, **settings):
    """Run all the steps of a slow target. Gives each page's reader."""
    readers = {}
    for page, steps in pages(target).items():
        readers[page] = Reader(folder, **settings)
        readers[page].follow(steps)
    return readers


class Reader:
    """One page's state: its variables in Python and in the shell, and its server.

    `url` stands for port 8000, until the page starts a server. `nashduel` runs that command in
    this process.
    """

    def __init__(self, folder, url=None, nashduel=None, environment=None, programs=_PROGRAMS):
        for name in ("examples", "deploy"):
            shutil.copytree(ROOT / name, folder / name, dirs_exist_ok=True)
        self._folder, self._url, self._nashduel = folder, url, nashduel
        self.environment = dict(environment or os.environ)
        self.environment["PATH"] = f"{programs}{os.pathsep}{self.environment['PATH']}"
        self.names = {}

    def follow(self, steps):
        with chdir(self._folder), ExitStack() as self._servers:
            for step in steps:
                try:
                    self._take(step)
                except Exception as error:
                    error.add_note(f"{step.place}\n{step.code}")
                    raise

    def _take(self, step):
        code = step.code
        if _ADDRESS.search(code.partition("  # ")[0] if step.language == "sh" else code):
            assert self._url, "no server of the test's is running"
            code = _ADDRESS.sub(self._url.removeprefix("http://").rstrip("/"), code)
        runners = {"sh": self._command, "python": self._python, "toml": tomllib.loads}
        output = runners[step.language](code)
        match step.shown:
            case "text", shown:
                parts = (re.escape(part.strip()) for part in _squeezed(shown).split("…"))
                assert re.fullmatch(".*".join(parts), _squeezed(output)), output
            case "json", shown:
                _assert_shows(json.loads(shown, parse_float=_rounded), json.loads(output))
            case () if code.startswith("curl"):  # which succeeds even when it is refused
                assert "detail" not in json.loads(output), output

    def _python(self, code):
        """A comment of numbers after an expression is its value."""
        lines = code.splitlines()
        with redirect_stdout(StringIO()) as output:
            for statement in ast.parse(code).body:
                source = ast.unparse(statement)
                if shown := _NUMBERS.search(lines[statement.end_lineno - 1]):
                    found = np.ravel(eval(source, self.names)).tolist()
                    assert found == list(map(_rounded, shown[1].split(", "))), (source, found)
                else:
                    exec(source, self.names)
        return output.getvalue()

    def _command(self, code):
        words = shlex.split(code.replace("\\\n", ""), comments=True)
        if re.search(r"(nashduel|make) serve\b", code):
            return self._serve(code)
        if words[:1] == ["make"]:
            # A target is its own check, so it only has to exist.
            status, out, err = self._bash(shlex.join([*words, "--dry-run", "-C", str(ROOT)]))
        elif words[:1] == ["nashduel"] and self._nashduel:
            status, out, err = self._in_process(words[1:])
        else:
            status, out, err = self._bash(code)
        expected = int(said[1]) if (said := re.search(r"# exits with (\d+)", code)) else 0
        assert status == expected, out + err
        return err if status else out

    def _in_process(self, arguments):
        if "<" not in arguments:
            return self._nashduel(*arguments)
        *arguments, _, source = arguments
        with Path(source).open() as file, patch("sys.stdin", file):
            return self._nashduel(*arguments)

    def _bash(self, code):
        kept = self._folder / ".environment"
        command = ["bash", "-euo", "pipefail", "-c", f'{code}\nenv -0 > "$0"', kept]
        ran = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        if not ran.returncode:
            self.environment = dict(x.split("=", 1) for x in kept.read_text().split("\0")[:-1])
        return ran.returncode, ran.stdout, ran.stderr

    def _serve(self, code):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self._url, log = f"http://127.0.0.1:{port}", self._folder / ".server.log"
        environment = self.environment | {"NASHDUEL_PORT": str(port)}
        started = running(["bash", "-c", code], log, env=environment, process_group=0)
        server = self._servers.enter_context(started)
        self._servers.callback(_stop, server.pid)
        wait_until_ready(f"{self._url}/health/ready", server, log)


def _stop(group):
    """The shell would leave its child running."""
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGTERM)


def _squeezed(text):
    return " ".join(text.split())


def _rounded(number):
    """Whatever rounds to a number as it is written."""
    return pytest.approx(float(number), abs=0.501 * 10 ** -len(number.partition(".")[2]))


def _assert_shows(shown, found):
    """A page may leave out fields, and write "…" for a value."""
    if isinstance(shown, dict):
        for key in shown:
            _assert_shows(shown[key], found[key])
    elif isinstance(shown, list):
        for pair in zip(shown, found, strict=True):
            _assert_shows(*pair)
    else:
        assert shown in ("…", found), (shown, found)
