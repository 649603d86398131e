PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test lint wheel
demo: .venv/installed
	@$(BIN)/thetakit demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 $(PYTEST_ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the wheel, and runs the demo from it alone, read-only and away from the sources.
wheel: .venv/installed
	rm -rf build dist
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .
	place=$$(mktemp -d) && $(PIP) --no-deps --target $$place/site dist/*.whl && chmod -R a-w $$place/site && cd $$place \
		&& export PYTHONPATH=$$place/site && $(abspath $(BIN))/python -m thetakit demo \
		&& $(abspath $(BIN))/python -c 'import thetakit; assert "/site/" in thetakit.__file__' \
		&& test -f site/thetakit/py.typed && chmod -R u+w site && rm -rf $$place

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e '.[dev]'
	@touch $@ .venv/installed
