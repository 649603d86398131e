PYTHON ?= python3
OLDEST ?= .venv-oldest
LIGHT ?= .venv-light
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
PIP := $(BIN)/python $(INSTALL) -c constraints.txt
QUICK := $(addprefix tests/,data evaluation metrics readers linear)
PYTEST := pytest -n auto --maxprocesses 4

# On Linux, PyPI's PyTorch brings several GB of libraries for GPUs. `make test TORCH=cpu` takes the build without them.
ifeq ($(TORCH),cpu)
INSTALL_TORCH := $(PIP) --no-deps --index-url https://download.pytorch.org/whl/cpu torch torchvision
endif

.PHONY: demo test test-quick test-light test-oldest lint
# `make demo DATA=folder` trains on your own photos. The shell reads DATA, so that any folder name is safe.
export DATA
demo: .venv/installed
	@$(BIN)/thetakit demo $${DATA:+-- "$$DATA"}

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST) $(PYTEST_ARGS)

# The splits, the metrics, the table readers and the linear models: what to run after each edit.
test-quick: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST) -m "not realdata and not hub" $(QUICK) $(PYTEST_ARGS)

# The default jobs from the built wheel alone, with no PyTorch.
test-light: $(LIGHT)/installed
	rm -rf build
	$(LIGHT)/bin/python $(INSTALL) --no-deps --force-reinstall .
	$(LIGHT)/bin/pytest --noconftest tests/light_install.py $(PYTEST_ARGS)

# The tests, with every dependency at the lower bound that pyproject.toml gives it.
test-oldest: $(OLDEST)/installed
	OMP_NUM_THREADS=1 $(OLDEST)/bin/$(PYTEST) $(PYTEST_ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Compiling every module of every library would take longer than the demo does.
.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing thetakit into .venv"
	@$(PIP) --no-compile -e .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL_TORCH)
	$(PIP) -e '.[dev]'
	@touch $@ .venv/installed

$(LIGHT)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(LIGHT)
	$(LIGHT)/bin/python $(INSTALL) -c constraints.txt --no-compile . pytest
	@touch $@

$(OLDEST)/installed: pyproject.toml tests/lower_bounds.py
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python tests/lower_bounds.py > $(OLDEST)/pins.txt
	$(OLDEST)/bin/python $(INSTALL) -c $(OLDEST)/pins.txt -e '.[dev]'
	@touch $@
