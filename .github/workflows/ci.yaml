name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Keep Kubernetes, kustomize and Helm between runs
        uses: actions/cache@v4
        with:
          path: ~/.cache/kubefed-py
          key: programs-${{ hashFiles('kubefed_py/sandbox/binaries.py', 'e2e/harness/helm.py') }}
      - run: .ci/run
