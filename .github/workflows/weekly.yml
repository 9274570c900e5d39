# drydock's own tests on real vLLM stacks. Only these meet the private parts of vLLM that the probes call.
name: Weekly

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions: {}

concurrency:
  group: weekly
  cancel-in-progress: false

jobs:
  list:
    name: List the stacks
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      contents: read
    outputs:
      stacks: ${{ steps.list.outputs.stacks }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - id: list
        name: Run scripts/test --stacks
        run: echo "stacks=$(scripts/test --stacks)" >> "$GITHUB_OUTPUT"

  stack:
    name: ${{ matrix.stack }}
    needs: list
    runs-on: ubuntu-latest
    timeout-minutes: 180
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(needs.list.outputs.stacks) }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      # A CUDA stack takes about 30 GB, and the runner's other toolchains are in the way.
      - name: Make room on the disk
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /usr/share/swift /opt/hostedtoolcache
      - name: Run scripts/test --real
        env:
          STACK: ${{ matrix.stack }}
        run: sudo --preserve-env=CI scripts/test --real "$STACK"
