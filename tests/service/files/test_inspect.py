"""`nashduel inspect`."""

import gzip
import json
import shlex
import subprocess
import sys

from nashduel_service import inspect
from nashduel_service.readers import inspection
from nashduel_service.readers.formats import unpack

MAIN = """
import sys
from nashduel_service.cli import main
try:
    main()
finally:
    assert "jax" not in sys.modules
"""


def run(*arguments):
    command = [sys.executable, "-c", MAIN, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_command_for_a_refused_file_works_and_neither_loads_jax(save):
    path = save("Title\nprompt;a;b;choice;note\np;x;y;-1;\np;x;y;2;\np;x;y;it's, $even;ok\n")
    refused = run("inspect", path)
    assert refused.returncode == 2
    assert "say which of a, b, tie and skip" in refused.stderr
    _, *arguments = shlex.split(refused.stdout.splitlines()[-1])
    shown = run(*arguments, "--json")
    assert shown.returncode == 0
    found = json.loads(shown.stdout)
    assert [row["share_of_a"] for row in found["rows"]] == [1, 0, 0.5]
    assert found["input"]["unused_columns"] == ["note"]


def test_a_table_that_fits_no_layout_shows_its_values(save):
    found = inspect(save("one;other\nx;1\ny;1\n"))
    assert "no layout fits" in found.error
    assert found.values == {"one": ["x", "y"], "other": ["1"]}


def test_a_table_that_has_only_samples_is_shown_as_that(save):
    found = inspect(save("prompt,response,stars\np,x,1\np,x,2\nq,y,3\n"))
    assert (found.error, found.input.layout) == (None, "samples")
    assert [row["response"] for row in found.rows] == ["x", "x", "y"]
    assert "--column score=NAME" in found.input.warnings[0]


def test_only_the_start_of_a_large_file_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(inspection, "_SMALL_BYTES", 10)
    monkeypatch.setattr(inspection, "_BYTES_UNPACKED", 2**20)
    monkeypatch.setattr(unpack, "BLOCK_CHARACTERS", 600)
    path = tmp_path / "votes.csv.gz"
    path.write_bytes(gzip.compress(b"a,b,winner\n" + b"x,y,a\n" * 500_000)[:-9])
    found = inspect(path)
    assert not found.complete
    assert 100 < found.counts["votes"] <= 200
    assert "cut short" in inspect(path, whole=True).error
