name: perfpar

on:
  push:
    branches: [main, master]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  # perfpar is not on a package index: it comes from a git+https URL, best pinned to a commit.
  PERFPAR_SOURCE: ${{ vars.PERFPAR_SOURCE || '@SOURCE@' }}
  # Such as "[tokenizers]" or "[torch]", for the tokenizer and decoder suites.
  PERFPAR_EXTRAS: ""

defaults:
  run:
    shell: bash

jobs:
  measure:
    if: github.event_name != 'pull_request'
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-latest, macos-latest]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install perfpar
        run: pip install "perfpar$PERFPAR_EXTRAS @ ${PERFPAR_SOURCE:?set this repository variable}"
      - name: Measure
        env:
          MACHINE: ${{ matrix.runner }}
        run: perfpar run --machine "$MACHINE"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results-${{ matrix.runner }}
          path: "@RESULTS@"
          include-hidden-files: true

  merge:
    needs: measure
    if: ${{ !cancelled() && github.event_name != 'pull_request' }}
    runs-on: ubuntu-latest
    concurrency: perfpar-history
    steps:
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install perfpar
        run: pip install "perfpar @ ${PERFPAR_SOURCE:?set this repository variable}"
      # GitHub drops a cache after a week without use. The artifact below is the copy to keep.
      - uses: actions/cache@v4
        with:
          path: history
          key: perfpar-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: perfpar-history-
      - uses: actions/download-artifact@v4
        with:
          pattern: results-*
          path: handed-in
      - name: Merge
        run: |
          mkdir -p history
          find handed-in -name benchmarks.json | while read -r index; do
            cp -R "$(dirname "$index")/." history
          done
          perfpar changes history
      - uses: actions/upload-artifact@v4
        with:
          name: history
          path: history

  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install perfpar
        run: pip install "perfpar$PERFPAR_EXTRAS @ ${PERFPAR_SOURCE:?set this repository variable}"
      - name: Compare
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: perfpar compare "$BASE" HEAD --run --strict --format markdown >> "$GITHUB_STEP_SUMMARY"
