#!/bin/sh
# The kernels' tests and benchmarks, with JAX, NumPy, SciPy and pytest alone and nothing installed.
set -eu
cd "$(dirname "$0")/.."
export PYTHONPATH=kernels
"${PYTHON:-python3}" -m pytest tests/kernels "$@"
"${PYTHON:-python3}" benchmarks/run.py devices alignment
