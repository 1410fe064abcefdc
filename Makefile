PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
PYTEST := $(BIN)/pytest
PARALLEL ?= -n 2 --dist loadgroup
EXTERNAL := kubernetes or skypilot or gpu or soak or long or providers
LOWEST := .state/lowest
# Between them, these use every library that the source imports.
LOWEST_TESTS ?= tests/airflow/test_compat.py tests/airflow/test_sensors.py tests/airflow/ui/test_manual.py tests/balancer/test_access.py \
	tests/backends/kubernetes/test_credentials.py tests/backends/kubernetes/test_watching.py tests/cli/test_completion.py \
	tests/cli/test_job_commands.py tests/controller/test_monitoring.py tests/environments/test_cached_results.py \
	tests/services/test_gated_release.py tests/store

.PHONY: help demo airflow test test-slow test-long test-lowest test-providers test-kubernetes test-skypilot test-gpu simulate chaos soak bench bench-providers lint constraints clean

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1\t\2/p' Makefile | expand -t 18

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "Warmfleet needs Python 3.10 or newer: make PYTHON=python3.12 ...")'
	@echo "Installing Airflow and Warmfleet into $(VENV). This takes a minute or two, once."
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@$(BIN)/python -m compileall -q provider
	@touch $@

demo: $(READY) ## Index a folder of text on a pool, serve it and query it (INPUT=folder)
	@$(BIN)/python scripts/demo.py $${INPUT:+"$$INPUT"}

airflow: $(READY) ## Start Airflow with the example DAGs
	@$(BIN)/python scripts/airflow_standalone.py

test: $(READY) ## The tests that need only Python (COVERAGE=1 also reports coverage)
	$(PYTEST) $(PARALLEL) $(if $(COVERAGE),--cov) -m 'not (slow or $(EXTERNAL))'

test-slow: $(READY) ## The long tests, and those that need PostgreSQL, Chromium, a model or the git history
	$(PYTEST) $(PARALLEL) -m 'slow and not ($(EXTERNAL))'

test-long: $(READY) ## Whole deployments that take minutes each: the compose file's topology, and prewarming
	$(PYTEST) $(PARALLEL) -m long

test-lowest: $(READY) ## A cross-section of the tests, with the lowest version of each dependency (LOWEST_TESTS=tests for all)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --requirements pyproject.toml --extra kubernetes --extra postgres
	$(BIN)/uv pip freeze --quiet --python $(LOWEST) >$(LOWEST)/versions.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/versions.txt --editable . coverage hypothesis pip pytest pytest-timeout pytest-xdist
	$(LOWEST)/bin/pytest $(PARALLEL) -m 'not (slow or $(EXTERNAL))' $(LOWEST_TESTS)

test-providers: $(READY) ## In one Airflow with the Celery, Kubernetes, FAB and git providers, and two schedulers
	$(PYTEST) -m providers tests/providers

test-kubernetes: $(READY) ## Against a one-node cluster in a private network (as root, after .ci/kube-node install)
	.ci/kube-node with $(PYTEST) -m kubernetes tests/backends tests/deploy

test-skypilot: $(READY) ## Against a SkyPilot server on that cluster (as root, after .ci/sky-server install)
	.ci/sky-server with $(PYTEST) -m skypilot tests/backends

test-gpu: $(READY) ## On a real NVIDIA GPU (after .venv/bin/pip install torch)
	$(PYTEST) -m gpu tests/backends/test_real_gpu.py

simulate: $(READY) ## Many seeds of the simulation (SEED=7 replays one)
	SEED=$${SEED:-0-299} $(PYTEST) $(PARALLEL) tests/simulation -k seeds

chaos: $(READY) ## 200 random kills during 10,000 jobs and steady traffic
	CHAOS=full $(PYTEST) -s tests/chaos

soak: $(READY) ## 1,000 short tasks on the executor, under one scheduler and then under two
	SOAK=full $(PYTEST) tests/airflow/executor/test_many_tasks.py

bench: $(READY) ## Speed and memory beside their baselines (ONLY=scheduler for one module)
	$(BIN)/python -m benchmarks $(ONLY)

bench-providers: $(READY) ## Install the Celery and Kubernetes executors that the benchmarks compare with
	$(BIN)/python -c 'from tests.support.providers import install; install()'

lint: $(READY) ## ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

constraints: ## Pin the newest versions again, for every supported Python (needs uv)
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.10 --upgrade --quiet \
		--no-annotate --custom-compile-command 'make constraints' --output-file constraints.txt

clean: ## Remove the environment and the demo's state
	rm -rf $(VENV) .state
