# Each target works alone in a fresh clone. It needs Python 3.11 or later, and installs into .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable
# llama.cpp slows badly beside another busy process.
ALONE := tests/providers/test_default_model.py

# Tests start many processes, and each would otherwise compile the SDKs afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint

demo: .venv/installed-local
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal -m "not slow"

test-slow: .venv/installed-dev
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal -m slow --ignore $(ALONE)
	$(BIN)/pytest -q $(ALONE)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
