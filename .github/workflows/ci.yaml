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
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - run: .ci/run
  # The documented build, from a fresh checkout, with BuildKit and with the legacy builder.
  docker:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      matrix:
        buildkit: ["1", "0"]
    env:
      DOCKER_BUILDKIT: ${{ matrix.buildkit }}
    steps:
      - uses: actions/checkout@v4
      - run: docker build --platform linux/amd64 --tag tpuq . && docker run --rm tpuq --version
