# Releases each target through release-target.yml. Set-up: docs/guides/github-actions.md in drydock's repository.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:
    inputs: &inputs
      targets:
        description: A target, a comma list or `all`. Default is the variable DRYDOCK_TARGETS, or all.
        type: string
      repository:
        description: Where to push. Default is the variable DRYDOCK_REPO, or this repository's name on ghcr.io.
        type: string
      release-repository:
        description: Copy releases to this repository. Default is the variable DRYDOCK_RELEASE_REPO, or no copy.
        type: string
      vllm-repo:
        description: Build vLLM from this git repository.
        type: string
      vllm-ref:
        description: Its branch, tag or commit.
        type: string
      source-network:
        description: Give that build a network, which compiling vLLM's kernels needs.
        type: boolean
        default: false
      wheel-run:
        description: The id of an earlier run whose wheels to reuse.
        type: string
      build-runner:
        description: Labels of the runner that builds, as a comma list. Default is `self-hosted,build`.
        type: string
      smoke-runner:
        description: Labels of the runner with the accelerator, or `none`. Default is `self-hosted,{hardware}`.
        type: string
      runner-flags:
        description: Where smoke runs, such as `--on kubernetes --namespace ci`. Default is the variable DRYDOCK_RUNNER_FLAGS.
        type: string
      timeout-minutes:
        description: The limit for each build and smoke job. Default is 360.
        type: string
      release:
        description: Move the release tags. Otherwise stop at a tested candidate.
        type: boolean
        default: false
      reason:
        description: Why to release although evidence is lacking. It is recorded, and must name anything else that it accepts.
        type: string
  workflow_call:
    inputs: *inputs
    secrets:
      HF_TOKEN:
        description: Reads gated models.
      KUBE_CONFIG:
        description: The text of a kubeconfig, where the smoke runner has no credentials for the cluster.
      REGISTRY_PASSWORD:
        description: For a registry other than ghcr.io, with the variable REGISTRY_USERNAME.
      RELEASE_REGISTRY_PASSWORD:
        description: For the release repository's registry, with the variable RELEASE_REGISTRY_USERNAME.
      RELEASE_REGISTRY_PULL_PASSWORD:
        description: Lets the smoke jobs pull from it, with the variable RELEASE_REGISTRY_PULL_USERNAME.
      COSIGN_KEY:
        description: The private key that signs evidence and releases.
      COSIGN_PASSWORD:
        description: That key's password.

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  plan:
    name: Plan
    runs-on: ${{ vars.DRYDOCK_CONTROL_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 10
    permissions:
      contents: read
    env: &repositories
      REPO: ${{ inputs.repository || vars.DRYDOCK_REPO }}
      TO: ${{ inputs.release-repository || vars.DRYDOCK_RELEASE_REPO }}
      # A version tag has no inputs, and releases.
      RELEASING: ${{ toJSON(inputs.release) != 'false' || '' }}
    outputs:
      targets: ${{ steps.plan.outputs.targets }}
    steps:
      - &checkout
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Ask where drydock comes from
        if: ${{ !vars.DRYDOCK_REQUIREMENT && !hashFiles('src/drydock/__init__.py') }}
        run: echo "::error::Set the repository variable DRYDOCK_REQUIREMENT to what pip installs drydock from." && false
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
      - name: Check the inputs, and plan each target
        id: plan
        env:
          TARGETS: ${{ inputs.targets || vars.DRYDOCK_TARGETS || 'all' }}
          DRYDOCK_SCAN: ${{ env.RELEASING && vars.DRYDOCK_SCAN }}
          DRYDOCK_SEVERITY: ${{ vars.DRYDOCK_SEVERITY }}
          DRYDOCK_ALLOW_LIST: ${{ vars.DRYDOCK_ALLOW_LIST }}
          VLLM_REPO: ${{ inputs.vllm-repo }}
          VLLM_REF: ${{ inputs.vllm-ref }}
          WHEEL_RUN: ${{ inputs.wheel-run }}
          BUILD_RUNNER: ${{ inputs.build-runner || vars.DRYDOCK_BUILD_RUNNER }}
          SMOKE_RUNNER: ${{ inputs.smoke-runner || vars.DRYDOCK_SMOKE_RUNNER }}
          RUNNER_FLAGS: ${{ inputs.runner-flags || vars.DRYDOCK_RUNNER_FLAGS }}
          MINUTES: ${{ inputs.timeout-minutes || vars.DRYDOCK_TIMEOUT_MINUTES }}
        run: >-
          drydock ci-plan --target="$TARGETS" --repo="$REPO"
          --vllm-repo="$VLLM_REPO" --vllm-ref="$VLLM_REF" --wheel-run="$WHEEL_RUN"
          --build-runner="$BUILD_RUNNER" --smoke-runner="$SMOKE_RUNNER" --timeout-minutes="$MINUTES"
          --runner-flags="$RUNNER_FLAGS" --json | drydock ci-output

  # Apart from Plan. A password that is a JSON key makes `{` a secret, and GitHub drops any output that holds one.
  access:
    name: Access
    needs: plan
    runs-on: ${{ vars.DRYDOCK_CONTROL_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 10
    permissions:
      contents: read
      id-token: write # OIDC for the registry
      packages: write # only to prove that the later jobs can push
    env: *repositories
    steps:
      - *checkout
      - *uv
      - *install
      - if: vars.REGISTRY_GOOGLE_PROVIDER
        id: google
        uses: google-github-actions/auth@7c6bc770dae815cd3e89ee6cdf493a5fab2cc093 # v3.0.0
        with:
          workload_identity_provider: ${{ vars.REGISTRY_GOOGLE_PROVIDER }}
          service_account: ${{ vars.REGISTRY_GOOGLE_SERVICE_ACCOUNT }}
          export_environment_variables: false # Only the registry gets this identity.
      - name: Prove that the candidates can be pushed
        env:
          REGISTRY_USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
          REGISTRY_PASSWORD: >-
            ${{ secrets.REGISTRY_PASSWORD || ((!env.REPO || startsWith(env.REPO, 'ghcr.io/')) && github.token) || '' }}
          REGISTRY_OIDC: ${{ vars.REGISTRY_AWS_ROLE || vars.REGISTRY_GOOGLE_PROVIDER }}
          REGISTRY_AWS_ROLE: ${{ vars.REGISTRY_AWS_ROLE }}
          REGISTRY_GOOGLE_CREDENTIALS: ${{ steps.google.outputs.credentials_file_path }}
        # With no credentials and no release to make, this runner never needs the registry.
        run: >-
          NEEDED="${REGISTRY_PASSWORD:+yes}$REGISTRY_OIDC$RELEASING";
          drydock ci-login --repo="$REPO" ${NEEDED:+--check}
      - name: Log in to the registry that takes the releases
        if: env.TO && env.RELEASING
        env:
          REGISTRY_USERNAME: ${{ vars.RELEASE_REGISTRY_USERNAME || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.RELEASE_REGISTRY_PASSWORD || (startsWith(env.TO, 'ghcr.io/') && github.token) || '' }}
          REGISTRY_OIDC: ${{ vars.REGISTRY_AWS_ROLE || vars.REGISTRY_GOOGLE_PROVIDER }}
          REGISTRY_AWS_ROLE: ${{ vars.REGISTRY_AWS_ROLE }}
          REGISTRY_GOOGLE_CREDENTIALS: ${{ steps.google.outputs.credentials_file_path }}
        run: drydock ci-login --repo="$TO" --check

  target:
    name: ${{ matrix.plan.target }}
    needs: [plan, access]
    strategy:
      fail-fast: false
      matrix:
        plan: ${{ fromJSON(needs.plan.outputs.targets) }}
    # Held from the first build to the last tag, so an earlier run can't promote over a later one.
    concurrency:
      group: drydock-${{ matrix.plan.repository }}-${{ matrix.plan.target }}
      cancel-in-progress: false
    # The most that any job gets. Each asks for its own share.
    permissions:
      actions: read # an earlier run's wheels
      contents: read
      id-token: write # keyless signatures, and OIDC for the registry
      packages: write # ghcr.io
    uses: ./.github/workflows/release-target.yml # zizmor: ignore[self-repository] actionlint refuses the $/ form
    with:
      plan: ${{ toJSON(matrix.plan) }}
      vllm-repo: ${{ inputs.vllm-repo }}
      vllm-ref: ${{ inputs.vllm-ref }}
      source-network: ${{ inputs.source-network == true }}
      release: ${{ toJSON(inputs.release) != 'false' }}
      reason: ${{ inputs.reason }}
      release-repository: ${{ inputs.release-repository || vars.DRYDOCK_RELEASE_REPO }}
    secrets:
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
      KUBE_CONFIG: ${{ secrets.KUBE_CONFIG }}
      REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      RELEASE_REGISTRY_PASSWORD: ${{ secrets.RELEASE_REGISTRY_PASSWORD }}
      RELEASE_REGISTRY_PULL_PASSWORD: ${{ secrets.RELEASE_REGISTRY_PULL_PASSWORD }}
      COSIGN_KEY: ${{ secrets.COSIGN_KEY }}
      COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
