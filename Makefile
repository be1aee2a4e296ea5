PYTHON ?= python3
# A constraints file to install by. CI gives constraints.txt; without one, pip picks what suits your Python.
PINS ?=
BIN := .venv/bin
# Without --only-final, a dependency of statsmodels lets pip pick a development release of wrapt.
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --only-final :all: $(PINS:%=--constraint %)

.PHONY: help demo test check bench cluster install-all constraints

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1:/p' Makefile | awk -F: '{printf "make %-12s %s\n", $$1, $$2}'

demo: .venv/has-base ## Install into .venv and serve a synthetic catalog (ARGS="--port 8001")
	$(BIN)/evenrank demo $(ARGS)

test: .venv/has-dev ## Run the tests (ARGS="-k paging")
	$(BIN)/python deploy/warm_up.py
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

check: .venv/has-dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench ## Run the benchmarks (ARGS=--help)
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/python -m evenrank.loadtest.bench $(ARGS)

cluster: ## Start a Redis Cluster from local processes (ARGS=stop, status or destroy)
	@deploy/cluster.sh $(or $(ARGS),start)

install-all: | $(BIN)/pip ## Install every extra, PyTorch included
	$(INSTALL) --no-compile --editable '.[dev,embed]'
	@touch .venv/has-dev

constraints: | $(BIN)/pip ## Pin the newest versions that pyproject.toml allows, in constraints.txt
	$(BIN)/python deploy/pin.py constraints.txt --only-final :all: '.[dev,embed]'

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' || \
		{ echo "evenrank needs Python 3.15 or newer; name one, as in: make demo PYTHON=python3.15" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml $(PINS) | $(BIN)/pip
	@echo "Installing into .venv; the first time takes a minute or two." >&2
	$(INSTALL) --editable '.$(if $(filter base,$*),,[$*])'
	@touch $@
