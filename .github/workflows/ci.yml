name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
    - uses: actions/checkout@v4
      with:
        fetch-depth: 0 # The tests build the released commit.
    - uses: mamba-org/setup-micromamba@v2
      with:
        micromamba-binary-path: ${{ runner.temp }}/micromamba/micromamba
    - run: rustup toolchain install 1.95.0 --profile default && rustup default 1.95.0
    - run: sudo --preserve-env env "PATH=$RUNNER_TEMP/micromamba:$PATH" "HOME=$HOME" .ci/run

  action:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
    - uses: actions/checkout@v4
    - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
    - uses: ./
      with:
        flags: --clock virtual --nodes 3
    - run: kwokctl time advance 10m && kwokctl status
