PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip --quiet --disable-pip-version-check

.PHONY: demo test quick lint hosts bench docs

demo: .venv/installed  ## Watch real agent processes talk, in a throwaway home
	@$(BIN)/tenfour demo

test: lint hosts  ## Every check and every test, real hosts included
	tests/offline $(BIN)/pytest -n 2

quick: lint  ## The same without real hosts or installs
	tests/offline $(BIN)/pytest -n 2 -m "not slow"

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	@$(BIN)/python -m benchmarks

docs: .venv/installed  ## Regenerate docs/reference.md
	$(BIN)/python docs/generate.py > docs/reference.md

hosts: .hosts/hermes/installed .hosts/wheels/built

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tenfour needs Python 3.11+. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) install --constraint requirements-dev.txt --editable .
	@touch $@

.venv/tools: .venv/installed requirements-dev.txt
	$(BIN)/python $(PIP) install --requirement requirements-dev.txt
	@touch $@

# Hermes 0.19.0 takes Python 3.11 to 3.13. On a later one this step fails, and its tests skip.
.hosts/hermes/installed:
	$(PYTHON) -m venv .hosts/hermes
	-.hosts/hermes/bin/python $(PIP) install hermes-agent==0.19.0 && touch $@

# The install tests have no network, so what they install is fetched beforehand.
.hosts/wheels/built: .venv/installed requirements-dev.txt
	$(BIN)/python $(PIP) wheel --constraint requirements-dev.txt --wheel-dir $(@D) hatchling .
	@rm $(@D)/tenfour-*.whl && touch $@
