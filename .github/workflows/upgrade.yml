# Opens a pull request for each target that has a newer vLLM. It does nothing until the repository variable
# DRYDOCK_UPGRADE_TARGETS names the targets to watch.
name: Upgrade vLLM

on:
  schedule:
    - cron: "41 4 * * 2"
  workflow_dispatch:

permissions: {}

concurrency:
  group: upgrade
  cancel-in-progress: false

defaults:
  run:
    shell: bash

jobs:
  outdated:
    name: Find the outdated targets
    if: vars.DRYDOCK_UPGRADE_TARGETS
    runs-on: ${{ vars.DRYDOCK_CONTROL_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      targets: ${{ steps.outdated.outputs.to_bump }}
    steps:
      - &checkout
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - &uv
        uses: astral-sh/setup-uv@c18668ad3cf93ea998bef934396af7bb5c839dc7 # v10.2.0
        with:
          python-version: "3.12"
          activate-environment: true
          enable-cache: false
      - &install
        name: Install drydock
        env:
          REQUIREMENT: ${{ vars.DRYDOCK_REQUIREMENT || '.' }}
          UV_CONSTRAINT: ${{ vars.DRYDOCK_CONSTRAINTS || (!vars.DRYDOCK_REQUIREMENT && 'requirements-dev.txt') || '' }}
        run: uv pip install -- "$REQUIREMENT"
      - name: Ask the index
        id: outdated
        env:
          TARGETS: ${{ vars.DRYDOCK_UPGRADE_TARGETS }}
        run: drydock outdated --target="$TARGETS" --json | drydock ci-output

  propose:
    name: ${{ matrix.target }}
    needs: outdated
    if: needs.outdated.outputs.targets != '[]'
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(needs.outdated.outputs.targets) }}
    runs-on: ${{ fromJSON(vars.DRYDOCK_UPGRADE_RUNNER || '["self-hosted", "build"]') }}
    timeout-minutes: 180
    permissions:
      contents: read
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - *checkout
      - *uv
      - *install
      - name: Bump
        id: bump
        run: drydock bump --target="$TARGET" --json | tee "$RUNNER_TEMP/bump.json" | drydock ci-output
      - name: Build
        run: drydock build --target="$TARGET"
      - name: Run the checks that need no accelerator
        run: drydock smoke --image="$TARGET" --json > "$RUNNER_TEMP/smoke.json"
      # Also when the image failed, since that is worth knowing before anyone upgrades by hand.
      - name: Open the pull request
        if: ${{ !cancelled() && steps.bump.outputs.files }}
        env:
          DRYDOCK_GIT_TOKEN: ${{ secrets.DRYDOCK_UPGRADE_TOKEN }}
        run: drydock ci-propose --bump="$RUNNER_TEMP/bump.json" --smoke="$RUNNER_TEMP/smoke.json"
