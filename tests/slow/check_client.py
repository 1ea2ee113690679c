"""Installs `nashduel-client` as a trainer would, and calls a service: `make check-client`.

The git URL names this clone, so that case installs its last commit.
"""

import socket
import subprocess
import sys
import venv

import pytest

from docs.manual import ROOT

CALLS = """
import sys
from nashduel_service.client import Client
from nashduel_service.integrations.fixed_reference import FixedReferenceReward
from nashduel_service.integrations import trl, tunix
from nashduel_service.integrations.verl import reward

prompts = [{"rankings": [["a", "b", "c"], ["b", "c", "a"], ["c", "a", "b"]]}] * 3
answer = Client(sys.argv[1], batch_size=2).tournaments(prompts)
assert answer["summary"]["with_cycle"] == 3

def length(completions):
    return list(map(len, completions))

winning = trl.GroupReward(Client(sys.argv[1]), objective="win_rate", judges=length, group_size=2)
short, long = winning(["q", "q"], ["a", "bb"], [[0], [0]])
assert short < long
"""


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = "from nashduel_service.cli import main; main()", "serve", "--port", str(port)
    with subprocess.Popen([sys.executable, "-c", *serve, "--warm-responses", "0"]) as server:
        yield f"http://127.0.0.1:{port}"
        server.terminate()


@pytest.mark.parametrize(
    "source",
    [ROOT / "packages" / "client", f"git+{ROOT.as_uri()}#subdirectory=packages/client"],
    ids=["clone", "git"],
)
def test_it_is_small_and_calls_a_service(source, url, tmp_path):
    def size():
        return sum(path.stat().st_size for path in tmp_path.rglob("*") if not path.is_symlink())

    venv.create(tmp_path, with_pip=True, symlinks=True)
    python, before = [tmp_path / "bin" / "python", "-I"], size()
    subprocess.run([*python, "-m", "pip", "install", "--quiet", source], check=True)
    print(f"{(added := size() - before) / 1e6:.1f} MB")
    assert added < 20e6
    subprocess.run([*python, "-c", CALLS, url], check=True)
