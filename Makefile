PYTHON ?= python3
BIN = .venv/bin
TOO_OLD = archspec needs Python 3.11 or later, but $(PYTHON) is %d.%d; name a newer one, as in `make PYTHON=python3.12`
DEBIAN = chromium fonts-liberation poppler-utils qemu-user binutils-aarch64-linux-gnu dataset-fashion-mnist

# Containers often set this, and then each process of the tests would compile torch's modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test mypy pytest gpu pages docs

demo: .venv/.installed
	$(BIN)/archspec compile specs/skip2net50.yaml
	$(BIN)/archspec draw specs/inception_v1.yaml

# pip and mypy each use one core, so apt and pytest run beside them.
test:
	$(MAKE) --no-print-directory --jobs 2 .venv/.installed-browser
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(MAKE) --no-print-directory --jobs 2 mypy pytest

mypy: .venv/.installed-dev
	$(BIN)/mypy

pytest: .venv/.installed-browser
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -q

# Every test and benchmark that needs a GPU, with a table of the results. It installs nothing, so it works offline: it
# takes the Python that was named, as in `make gpu PYTHON=python3.12`, or else that of .venv, or else python3.
gpu:
	$(if $(filter file,$(origin PYTHON)),$(or $(wildcard $(BIN)/python),$(PYTHON)),$(PYTHON)) -m benchmarks.gpu $(OPTIONS)

# Rewrites the pages under docs/ that are generated from the code.
pages: .venv/.installed-dev
	$(BIN)/python -m tools.pages

# Builds the manual as a site, and fails on a broken link. To read it: python3 -m http.server --directory build/site
docs: .venv/.installed-dev
	$(BIN)/python -m tools.pages.site

# The version is checked first, since a .venv of an older Python would stay, and never work.
$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("$(TOO_OLD)" % sys.version_info[:2] if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q archspec
	touch $@

# pip would compile every module, and the tests import fewer than half. Python compiles those on their first import.
.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@ .venv/.installed

# What the tests run besides Python. Root on Debian, as in a container, gets it all. Anyone else gets a browser, and the
# few tests of the other programs run where those are installed.
.venv/.installed-programs: | $(BIN)/python
	if [ "$$(id -u)" = 0 ] && grep -qsx ID=debian /etc/os-release; then \
		apt-get update -qq && apt-get install -qqy --no-install-recommends $(DEBIAN) > /dev/null; \
	fi
	touch $@

.venv/.installed-browser: .venv/.installed-dev .venv/.installed-programs
	command -v chromium || $(BIN)/playwright install chromium
	touch $@
