PYTHON ?= python3
# The install compiles nothing, so without this each process would compile torch anew.
unexport PYTHONDONTWRITEBYTECODE
BIN := $(CURDIR)/.venv/bin

.PHONY: install develop demo check test lint types layers frontend lint-frontend gpu-check gpu-bundle

# What training and serving need, and no more.
install: .venv/.train

# That, and the tools and other ecosystems' readers that the tests use.
develop: .venv/.installed

.venv/.train: EXTRAS := train
.venv/.installed: EXTRAS := train,s3,dev
.venv/.train .venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "newkind needs Python 3.11 or newer: run make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --no-compile --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@ .venv/.train

demo: install
	$(BIN)/newkind demo

# Before each commit: lint, types, layers and the quick tests.
check: lint types layers
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not (browser or launcher or prometheus or slow)'

test: lint lint-frontend types layers
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: develop
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# The review app's bundle is committed, so users need no Node. `lint-frontend` checks that it is current.
frontend: develop frontend/node_modules
	cd frontend && npm run --silent build

lint-frontend: develop frontend/node_modules
	cd frontend && npm run --silent check

frontend/node_modules: frontend/package-lock.json
	cd frontend && npm ci && touch node_modules

types: develop
	$(BIN)/mypy -p newkind

layers: develop
	$(BIN)/lint-imports --no-cache --no-logo

# Uses .venv where it exists, and otherwise whatever the machine's Python already has.
# PAPERS=shards/cub also trains the three papers' configs on that benchmark.
gpu-check:
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m benchmarks.gpu_check $(if $(PAPERS),--papers $(PAPERS))

# For a GPU machine with no network: make gpu-bundle GPU_PYTHON=3.12, then copy the checkout there.
gpu-bundle: install
	$(BIN)/python -m benchmarks.gpu_bundle $(if $(GPU_PYTHON),--python $(GPU_PYTHON))
