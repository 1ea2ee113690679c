"""A stand-in for the image, made with no container engine: the Dockerfile's own COPY and RUN steps.

They run on a Python from conda-forge, in place of the base image's. Its prefix is the argument.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from slow.deployment.programs import ROOT

_DOCKERFILE = (ROOT / "deploy" / "Dockerfile").read_text().replace("\\\n", " ")
_STEPS = re.findall(r"^([A-Z]+) (.*)$", _DOCKERFILE, re.MULTILINE)


def _variables(instruction):
    pairs = (pair for name, text in _STEPS if name == instruction for pair in shlex.split(text))
    return dict(pair.split("=", 1) for pair in pairs)


ENVIRONMENT = _variables("ENV")
ENTRYPOINT = json.loads(dict(_STEPS)["ENTRYPOINT"])


def build(prefix):
    if not prefix.exists():
        version = re.fullmatch(r"python:([\d.]+)-slim", dict(_STEPS)["FROM"])[1]
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", prefix, f"python={version}", "pip"], check=True)
    path = f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, **_variables("ARG"), "PATH": path, "PIP_QUIET": "1"}
    with tempfile.TemporaryDirectory() as folder:
        for name, text in _STEPS:
            if name == "COPY":
                _copy(*text.split(), into=Path(folder))
            elif name == "RUN":
                subprocess.run(text, shell=True, cwd=folder, env=environment, check=True)


def _copy(*paths, into):
    *sources, target = paths
    context = (ROOT / ".dockerignore").read_text().split()
    for source in sources:
        assert f"!{source}" in context, f".dockerignore leaves out {source}"
        copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
        copy(ROOT / source, into / target)


if __name__ == "__main__":
    build(Path(sys.argv[1]).resolve())
