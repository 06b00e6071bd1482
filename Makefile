# Every target sets up what it needs. Requires Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# As installing does. Where Python may not write bytecode, each start would compile the sources again.
COMPILE := $(BIN)/python -m compileall -q scheduler plugins/moorage_plugins queue
# Each worker has a control plane of its own, and takes a file at a time.
PARALLEL_PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo sandbox test test-fast test-faults test-page differential lint format bench soak lock

demo: $(READY)  ## Watch Moorage place pods on a real, local control plane
	@$(BIN)/python -m moorage.testing.demo

sandbox: $(READY)  ## Keep a local control plane and Moorage running, for kubectl
	@$(BIN)/python -m moorage.testing.sandbox $(ARGS)

KUBERNETES ?= 1.34
test: $(READY)  ## All tests, the end-to-end ones against that version's API server
	@$(COMPILE)
	MOORAGE_TEST_KUBERNETES=$(KUBERNETES) $(PARALLEL_PYTEST) $(ARGS)

test-fast: $(READY)  ## The tests that need no cluster
	$(PARALLEL_PYTEST) --ignore tests/e2e $(ARGS)

test-page: $(READY)  ## The page of `simulate --html`, in headless Chromium, which must be on PATH
	@if [ "$$CI" = true ] && ! command -v chromium >/dev/null; then \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update -qq && $$sudo apt-get install -y -qq --no-install-recommends chromium; \
	fi
	$(BIN)/pytest tests/whatif/page_in_chromium.py $(ARGS)

test-faults: $(READY)  ## The fault and failover tests, with the real time-outs
	FAULT_TIMEOUTS=real $(BIN)/pytest tests/e2e/daemon/test_crowded_faults.py tests/e2e/daemon/test_failover.py $(ARGS)

PROBES ?= 1000
SEED ?= 0
differential: $(READY)  ## Compare decisions with the real kube-scheduler's, on random clusters
	DIFFERENTIAL_PROBES=$(PROBES) DIFFERENTIAL_SEED=$(SEED) $(BIN)/pytest -s tests/e2e/differential $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

bench: $(READY)  ## Moorage beside kube-scheduler; see docs/operating/performance.md
	@$(COMPILE)
	$(BIN)/python -m benchmarks $(if $(TRACE),--trace "$(TRACE)") $(ARGS)
	$(if $(ARGS),,for part in latency engine whatif shared awkward 'awkward --engine'; do $(BIN)/python -m benchmarks.$$part || exit; done)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.packing $(if $(TRACE),--trace "$(TRACE)"))

soak: $(READY)  ## 20 minutes of churn; fails if the daemon grows or its state goes wrong
	$(BIN)/python -m benchmarks.soak $(ARGS)

lock: $(READY)  ## Pin the dependencies anew after editing pyproject.toml
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras \
		--no-header --no-annotate pyproject.toml -o requirements.lock

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit("Moorage needs Python 3.11 or later: set PYTHON." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	@touch $@
