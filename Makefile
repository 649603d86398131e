PYTHON ?= python3
OLDEST ?= .venv-oldest
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# On Linux, PyPI's PyTorch brings several GB of libraries for GPUs. `make demo TORCH=cpu` takes the build without them.
ifeq ($(TORCH),cpu)
INSTALL_TORCH := $(PIP) --no-deps --index-url https://download.pytorch.org/whl/cpu torch torchvision
endif

.PHONY: demo test test-oldest lint wheel
demo: .venv/installed
	@$(BIN)/thetakit demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 $(PYTEST_ARGS)

# The tests, with every dependency at the lower bound that pyproject.toml gives it.
test-oldest: $(OLDEST)/installed
	OMP_NUM_THREADS=1 $(OLDEST)/bin/pytest -n auto --maxprocesses 4 $(PYTEST_ARGS)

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
	$(INSTALL_TORCH)
	$(PIP) -e .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL_TORCH)
	$(PIP) -e '.[dev]'
	@touch $@ .venv/installed

$(OLDEST)/installed: pyproject.toml tests/lower_bounds.py
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python tests/lower_bounds.py > $(OLDEST)/pins.txt
	$(OLDEST)/bin/python -m pip install --quiet --disable-pip-version-check -c $(OLDEST)/pins.txt -e '.[dev]'
	@touch $@
