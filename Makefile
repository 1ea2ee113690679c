PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints requirements-dev.txt
# With the outside programs at hand, in a network that has nothing but loopback. No process outlives it.
ON_LOOPBACK := PATH="$(abspath $(VENV))/tools/bin:$$PATH" bwrap --dev-bind / / --unshare-net \
	--unshare-pid --proc /proc --die-with-parent
# Ray then sends nothing, and takes 127.0.0.1 for its address without asking for a route.
RAY_LOCAL := RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
# Hypothesis draws constants from the modules loaded, so a seed holds only in a process of its own.
FUZZING := tests/service/test_fuzzing.py

.PHONY: serve test lint bench sweep misfit-level check-leaderboard check-report check-chart check-replicas check-ray openapi pin
.PHONY: check-encoder check-judge bench-service bench-shapes soak refusals fuzz costliest check-collapse check-trl
.PHONY: bench-start bench-estimates bench-export bench-plans bench-judges check-client check-docs check-workflow
.PHONY: bench-labellers bench-texts check-labellers check-tunix check-verl

serve: $(VENV)/.installed
	$(BIN)/nashduel serve

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --ignore $(FUZZING)
	$(BIN)/pytest $(FUZZING)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-workflow: $(VENV)/actionlint
	$(VENV)/actionlint/bin/actionlint

check-client: $(VENV)/.installed-dev
	$(BIN)/pytest -rP tests/slow/check_client.py

check-docs: $(VENV)/.installed-dev
	$(BIN)/pytest tests/slow/check_docs.py

bench: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/run.py

sweep: $(VENV)/.installed-dev
	$(BIN)/python tests/sweep.py

check-leaderboard: $(VENV)/.installed-dev
	$(BIN)/pytest tests/slow/check_leaderboard_data.py
	$(BIN)/python tests/interval_coverage.py

check-labellers: $(VENV)/.installed-dev
	$(BIN)/pytest tests/slow/check_labellers.py

check-report: $(VENV)/.installed-dev
	$(BIN)/pytest tests/slow/check_report.py

check-chart: $(VENV)/.installed-dev $(VENV)/tools
	PYTHONPATH=tests $(BIN)/python -m slow.deployment.image $(VENV)/image
	$(ON_LOOPBACK) $(BIN)/pytest tests/slow/deployment/check_chart.py tests/slow/deployment/check_pod.py \
		tests/slow/deployment/check_autoscaler.py
	$(ON_LOOPBACK) $(BIN)/pytest tests/slow/deployment/check_model_pod.py

check-replicas: $(VENV)/.installed-dev $(VENV)/tools
	$(ON_LOOPBACK) $(BIN)/pytest tests/slow/deployment/check_replicas.py

check-encoder: $(VENV)/.installed-dev
	$(BIN)/pytest tests/slow/check_encoder.py

misfit-level: $(VENV)/.installed-dev
	$(BIN)/python tests/misfit_level.py

check-ray: $(VENV)/ray/.installed $(VENV)/tools
	$(RAY_LOCAL) $(ON_LOOPBACK) $(VENV)/ray/bin/pytest tests/slow/ray/check_ray.py

check-collapse: $(VENV)/.installed-dev
	$(BIN)/python examples/collapse --seeds 20 --figure $(VENV)/collapse.png

check-trl: $(VENV)/.installed-dev $(VENV)/trl/.installed
	OMP_NUM_THREADS=1 SERVICE_COMMAND=$(abspath $(BIN))/nashduel \
		$(VENV)/trl/bin/pytest -rP tests/slow/trl/check_*.py

check-tunix: $(VENV)/.installed-dev $(VENV)/tunix/.installed
	SERVICE_COMMAND=$(abspath $(BIN))/nashduel \
		$(VENV)/tunix/bin/pytest -rP --noconftest tests/slow/tunix/check_tunix.py

check-verl: $(VENV)/.installed-dev $(VENV)/verl/.installed $(VENV)/tools
	OMP_NUM_THREADS=1 $(RAY_LOCAL) SERVICE_COMMAND=$(abspath $(BIN))/nashduel \
		$(ON_LOOPBACK) $(VENV)/verl/bin/pytest -rP --noconftest tests/slow/verl/check_verl.py

check-judge: $(VENV)/.installed-dev $(VENV)/llama/judge.gguf $(VENV)/llama/reranker.gguf
	LLAMA=$(abspath $(VENV))/llama $(BIN)/pytest tests/slow/judge/check_judge.py

bench-shapes: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/shapes.py

bench-start: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/start.py

bench-estimates: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python benchmarks/estimates.py

bench-plans: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python benchmarks/plans.py

bench-judges: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/judge_budget.py
	PYTHONPATH=tests $(BIN)/python benchmarks/judge_overhead.py

bench-labellers: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python benchmarks/labellers_accuracy.py
	PYTHONPATH=tests $(BIN)/python benchmarks/labellers.py

bench-texts: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/classes.py
	$(BIN)/python benchmarks/texts.py

bench-export: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/export.py

bench-service: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/service.py

soak: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m slow.soak $(if $(DURATION),--seconds $(DURATION))

refusals fuzz costliest: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m slow.$@

openapi: $(VENV)/.installed-dev
	$(BIN)/nashduel openapi > openapi.json
	$(BIN)/python scripts/generate_client.py

pin: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group dev --extra text pyproject.toml --output-file requirements-dev.txt

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/tools:
	micromamba create --yes --quiet --channel conda-forge --prefix $(abspath $@) bubblewrap etcd \
		kubernetes-client kubernetes-helm kubernetes-server nginx prometheus

$(VENV)/actionlint:
	micromamba create --yes --quiet --channel conda-forge --prefix $(abspath $@) actionlint

$(VENV)/llama:
	micromamba create --yes --quiet --channel conda-forge --prefix $(abspath $@) llama.cpp

$(VENV)/llama/%.gguf: | $(VENV)/llama $(VENV)/.installed-dev
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target $(@D)/python --no-deps gguf==0.19.0
	PYTHONPATH=$(@D)/python $(BIN)/python tests/slow/judge/convert.py $@

# Ray is large, so it has an environment of its own.
$(VENV)/ray/.installed: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --constraints requirements-dev.txt \
		--editable ".[ray]" pytest
	touch $@

# So has TRL. PyTorch goes first and by pip, so that a CPU build is taken where pip is set up for one.
$(VENV)/trl/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --seed --allow-existing --python $(BIN)/python $(@D)
	$(@D)/bin/pip install --quiet torch==2.13.0
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python \
		--editable . "trl==1.21.*" peft pytest
	touch $@

# Tunix and verl get the client alone, as a user's trainer would.
$(VENV)/tunix/.installed: $(shell find service -name '*.py') | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --reinstall-package nashduel-client \
		./packages/client google-tunix==0.1.7 pytest
	touch $@

$(VENV)/verl/.installed: $(shell find service -name '*.py') | $(BIN)/uv
	$(BIN)/uv venv --quiet --seed --allow-existing --python $(BIN)/python $(@D)
	$(@D)/bin/pip install --quiet torch==2.13.0
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --reinstall-package nashduel-client \
		./packages/client verl==0.9.1 TransferQueue==0.1.11 cachetools fastapi uvicorn pytest
	touch $@

$(VENV)/.installed: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) --editable ".[text]" --group dev
	touch $@
