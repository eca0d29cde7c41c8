PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test pages

demo: .venv/.installed
	$(BIN)/archspec compile specs/skip2net50.yaml
	$(BIN)/archspec draw specs/inception_v1.yaml

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -q

# Rewrites the pages under docs/ that are generated from the code.
pages: .venv/.installed-dev
	$(BIN)/python -m tests.pages

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q archspec
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/python -m compileall -q archspec
	touch $@ .venv/.installed
