"""Traced kernels on disk, as a second process finds them."""

import os
import subprocess
import sys

import numpy as np
import pytest

import nashduel as nd
from nashduel_service.engine import programs
from nashduel_service.engine.device import HOST

# τ > 0 calls LAPACK, which nothing else in that process has loaded.
SECOND_PROCESS = """
import os, pathlib, nashduel_service
from nashduel_service.engine import compilation, programs
compilation.cache_on_disk(pathlib.Path(os.environ["NASHDUEL_CACHE_DIR"]))
programs.export.export = None
prompts = pathlib.Path(os.environ["PROMPTS"])
print(nashduel_service.analyze(prompts, tau=0.1).results["nash"][0]["policy"][0])
"""


def test_a_second_process_traces_nothing(nashduel, save):
    prompts = save('{"prompts": [{"wins": [[0, 60], [40, 0]]}]}', "prompts.json")
    assert nashduel("analyze", prompts).status == 0
    environment = os.environ | {"PROMPTS": str(prompts)}
    printed = subprocess.check_output([sys.executable, "-c", SECOND_PROCESS], env=environment)
    assert float(printed) == pytest.approx(1 / (1 + np.exp(-1)))


def test_a_damaged_program_is_traced_again(tmp_path, monkeypatch):
    def stored_after_a_run():
        monkeypatch.setattr(programs, "_programs", {})
        cycle = programs.run(nd.shortest_cycle, HOST, np.roll(np.eye(3), 1, axis=1)[None])
        assert cycle.tolist() == [[0, 1, 2]]
        (stored,) = tmp_path.iterdir()
        return stored

    monkeypatch.setattr(programs, "_directory", tmp_path)
    stored = stored_after_a_run()
    stored.write_bytes(stored.read_bytes()[:100])
    assert programs._read(stored) is None
    assert programs._read(stored_after_a_run())
