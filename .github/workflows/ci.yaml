name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      # The runner comes with Docker's newest containerd, but the test cluster needs the setting
      # disable_cgroup, which containerd 2 dropped. Ubuntu keeps the version that 24.04 first had.
      - name: Install containerd 1.7
        run: |
          sudo apt-get update -qq
          sudo apt-get remove --yes docker-ce containerd.io
          sudo apt-get install --yes --no-install-recommends --allow-downgrades containerd=1.7.12-0ubuntu4
          containerd --version
      # It installs system packages, and the packet tests make network namespaces.
      - name: Run .ci/run as root
        run: sudo --preserve-env env "PATH=$PATH" .ci/run
