"""The manual's steps that install or compile much, in a fresh copy: `make check-docs`."""

import shutil
import venv

from docs.manual import ROOT
from docs.reader import follow


def test_the_manual(tmp_path, monkeypatch):
    clone, own = tmp_path / "clone", tmp_path / "venv"
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    venv.create(own, with_pip=True)
    monkeypatch.setenv("NASHDUEL_CACHE_DIR", str(tmp_path / "kernels"))
    # Or `make serve` would take the variables given to the make that runs this.
    for name in ("MAKEFLAGS", "VENV"):
        monkeypatch.delenv(name, raising=False)
    follow("check-docs", clone, programs=own / "bin")
    drawn = {"collapse.svg", "curves.svg", "report.html", "winner-decay.svg"}
    assert drawn <= {path.name for path in clone.iterdir()}
