name: Test and publish

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make lint
      - run: make test

  # Triton and several of the libraries that the tests compare with have wheels only for Linux. Their tests are skipped here.
  macos-and-windows:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install '.[examples]' torch==2.13.0 opencv-python-headless mpmath hypothesis pytest pytest-xdist
      - run: python -m smallmat | grep 'NumPy calls *native entry'
      - run: >-
          python -m pytest --quiet --numprocesses=auto --dist=worksteal
          -m "not (slow or triton or gpu)" --ignore=tests/project --ignore=tests/cuda

  site:
    if: github.ref == 'refs/heads/main'
    needs: linux
    runs-on: ubuntu-latest
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # asv places each result in the history.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Restore the results of earlier commits
        uses: actions/cache@v4
        with:
          path: asv_bench/results
          key: asv-${{ github.run_id }}
          restore-keys: asv-
      - name: Give every runner one name, since asv draws a line for each
        run: sudo hostname github-runner
      - run: make docs dashboard
      - run: cp -r asv_bench/html site/dashboard
      - uses: actions/upload-pages-artifact@v4
        with:
          path: site

  publish:
    needs: site
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
