"""`nashduel-client` has every file that it imports. `make check-client` really installs it."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib

import pytest

from nashduel_service import installation

SCRIPT = """
import importlib, pkgutil, sys
sys.path[:0] = sys.argv[1:]
import nashduel_service
for module in pkgutil.walk_packages(nashduel_service.__path__, "nashduel_service."):
    if not module.name.endswith(("verl.trainer", "verl.__main__")):  # they import verl
        importlib.import_module(module.name)
assert not {"jax", "numpy", "polars", "fastapi", "typer"} & sys.modules.keys()
nashduel_service.analyze("votes.csv")
"""


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))


def test_its_files_import_alone_and_the_functions_name_the_full_package(request, tmp_path):
    folder = request.config.rootpath / "packages" / "client"
    shipped = project(folder)["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    for source, target in shipped.items():
        (tmp_path / target).parent.mkdir(parents=True, exist_ok=True)
        if (folder / source).is_dir():
            shutil.copytree(folder / source, tmp_path / target, dirs_exist_ok=True)
        else:
            shutil.copy(folder / source, tmp_path / target)
    command = [sys.executable, "-IS", "-c", SCRIPT, tmp_path, sysconfig.get_path("purelib")]
    error = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1]
    assert error.startswith("ImportError: the operation analyze computes in this process")


def test_its_requirements_are_among_the_full_packages(request):
    root = request.config.rootpath
    client, full = (project(x)["project"]["dependencies"] for x in (root / "packages/client", root))
    assert set(client) < set(full)


def test_two_versions_in_one_environment_are_refused(monkeypatch):
    monkeypatch.setattr(installation, "version", {"nashduel": "1", "nashduel-client": "2"}.get)
    with pytest.raises(ImportError, match="nashduel 1 and nashduel-client 2"):
        installation.require_full_package.__wrapped__("train()")
