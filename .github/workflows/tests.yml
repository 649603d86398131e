name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # For macOS and Windows, the build on PyPI has no CUDA in it.
      - name: Install the CPU build of PyTorch
        if: runner.os == 'Linux'
        run: >-
          python -m pip install -c constraints.txt --no-deps
          --index-url https://download.pytorch.org/whl/cpu torch torchvision
      - name: Install
        run: python -m pip install -c constraints.txt -e ".[dev]"
      - name: Run the demo in the system's own encoding
        run: thetakit demo
      - name: Test
        run: python -m pytest -n auto --maxprocesses 4
        env:
          OMP_NUM_THREADS: "1"
          # The tests read and write their own files as UTF-8.
          PYTHONUTF8: "1"

  make:
    strategy:
      fail-fast: false
      matrix:
        targets: [lint test-light TORCH=cpu, test-oldest]
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make ${{ matrix.targets }}
