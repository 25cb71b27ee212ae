PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
MYPY_ROOT := .mypy_cache/root

.PHONY: install demo test lint types gpu-check

install: .venv/.installed

.venv/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "newkind needs Python 3.11 or newer: run make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[train,s3,dev]'
	touch $@

demo: install
	$(BIN)/newkind demo

test: lint types
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow the package-dir mapping, so links rebuild the installed layout for it.
types: install
	rm -rf $(MYPY_ROOT) && mkdir -p $(MYPY_ROOT)/newkind
	ln -s $(addprefix $(CURDIR)/,kernels serving trainer) $(CURDIR)/newkind/*.py $(MYPY_ROOT)/newkind
	cd $(MYPY_ROOT) && $(BIN)/mypy --config-file ../../pyproject.toml --cache-dir .. -p newkind

# Uses .venv where it exists, and otherwise whatever the machine's Python already has.
gpu-check:
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m benchmarks.gpu_check
