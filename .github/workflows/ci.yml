name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        target: [test, lint, test-system, sanitize, test-dist]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - if: matrix.target == 'test-system'
        uses: mamba-org/setup-micromamba@v2
      - run: make ${{ matrix.target }}
        shell: bash -el {0}
        env:
          # Set this repository variable to an index with torch's CPU build, or pip takes the CUDA one.
          PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX }}
