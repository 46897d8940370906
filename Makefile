PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: demo install test test-system conformance acceptance benchmark lint

demo: $(INSTALLED)
	$(BIN)/streamer demo

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# Needs only Python and Java.
test: $(INSTALLED)
	$(BIN)/pytest tests/unit tests/rules tests/dialects tests/spark -m 'not conformance' $(ARGS)

# Real processes, killed and restarted. Also needs PostgreSQL's server programs.
test-system: $(INSTALLED)
	$(BIN)/pytest tests/system $(ARGS)

# The scenario files that `make test` runs only on DuckDB, on Spark and Delta. ARGS=--stepwise resumes a run.
conformance: $(INSTALLED)
	$(BIN)/pytest tests/spark -m conformance $(ARGS)

# TPC-H at scale factor 1 under a running stream, and installs into fresh environments.
acceptance: $(INSTALLED)
	$(BIN)/pytest tests/acceptance $(ARGS)

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks.tpch $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
