# One target's way from wheels to release tags. release.yml calls it once for each, so none waits for another.
name: Release one target

on:
  workflow_call:
    inputs:
      plan:
        description: One target of `drydock ci-plan`, as JSON.
        type: string
        required: true
      vllm-repo:
        type: string
      vllm-ref:
        type: string
      source-network:
        type: boolean
      release:
        type: boolean
      reason:
        type: string
      release-repository:
        type: string
    secrets:
      HF_TOKEN: {}
      KUBE_CONFIG: {}
      REGISTRY_PASSWORD: {}
      RELEASE_REGISTRY_PASSWORD: {}
      RELEASE_REGISTRY_PULL_PASSWORD: {}
      COSIGN_KEY: {}
      COSIGN_PASSWORD: {}

permissions: {}

defaults:
  run:
    shell: bash

env:
  TARGET: ${{ fromJSON(inputs.plan).target }}
  REPO: ${{ fromJSON(inputs.plan).repository }}
  DRYDOCK_KEY: ${{ secrets.COSIGN_KEY && 'env://COSIGN_KEY' }}
  DRYDOCK_KEYLESS: ${{ vars.DRYDOCK_KEYLESS }}
  # Image checks the registry's runtime stage against these, and Promote the evidence.
  DRYDOCK_TRUST_KEY: ${{ vars.DRYDOCK_TRUST_KEY }}
  DRYDOCK_TRUST_ISSUER: https://token.actions.githubusercontent.com
  DRYDOCK_TRUST_IDENTITY: >-
    ${{ vars.DRYDOCK_TRUST_IDENTITY || (contains(fromJSON('["1", "true", "yes", "on", "y", "t"]'), vars.DRYDOCK_KEYLESS)
    && format(
    '{0}/{1}/.github/workflows/release-target.yml@{2}', github.server_url, github.repository, github.ref)) || '' }}

jobs:
  wheel:
    name: Wheel
    if: fromJSON(inputs.plan).build_wheel
    runs-on: ${{ fromJSON(inputs.plan).build_runner }}
    timeout-minutes: ${{ fromJSON(inputs.plan).timeout_minutes }}
    permissions:
      contents: read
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
      - name: Build the wheels
        env:
          VLLM_REPO: ${{ inputs.vllm-repo }}
          VLLM_REF: ${{ inputs.vllm-ref }}
          NETWORK: ${{ inputs.source-network || '' }}
        run: >-
          drydock wheel --target="$TARGET" --vllm-repo="$VLLM_REPO" --vllm-ref="$VLLM_REF"
          ${NETWORK:+--source-network} --out="$RUNNER_TEMP/wheels"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: wheels-${{ env.TARGET }}
          path: ${{ runner.temp }}/wheels
          compression-level: 0
          if-no-files-found: error
          overwrite: true

  image:
    name: Image
    needs: wheel
    if: ${{ !cancelled() && contains(fromJSON('["success", "skipped"]'), needs.wheel.result) }}
    runs-on: ${{ fromJSON(inputs.plan).build_runner }}
    timeout-minutes: ${{ fromJSON(inputs.plan).timeout_minutes }}
    permissions:
      actions: read # an earlier run's wheels
      contents: read
      id-token: write # keyless signatures, and OIDC for the registry
      packages: write # the candidate
    outputs:
      reference: ${{ steps.push.outputs.reference }}
    steps:
      - *checkout
      - *uv
      - *install
      - &cosign-needs
        name: Look for envsubst, which cosign's installer needs
        id: cosign
        if: env.DRYDOCK_KEY || env.DRYDOCK_TRUST_KEY || env.DRYDOCK_TRUST_IDENTITY
        run: >-
          if command -v envsubst; then echo install=yes >>"$GITHUB_OUTPUT"; elif ! command -v cosign;
          then echo "::error::Add cosign 3, or envsubst from the package gettext-base, to this runner." && false; fi
      - &cosign
        if: steps.cosign.outputs.install
        uses: sigstore/cosign-installer@6f9f17788090df1f26f669e9d70d6ae9567deba6 # v4.1.2
      - &google
        if: vars.REGISTRY_GOOGLE_PROVIDER
        id: google
        uses: google-github-actions/auth@7c6bc770dae815cd3e89ee6cdf493a5fab2cc093 # v3.0.0
        with:
          workload_identity_provider: ${{ vars.REGISTRY_GOOGLE_PROVIDER }}
          service_account: ${{ vars.REGISTRY_GOOGLE_SERVICE_ACCOUNT }}
          export_environment_variables: false # Only the registry gets this identity.
      - &login
        name: Log in to the registry
        env:
          REGISTRY_USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || (startsWith(env.REPO, 'ghcr.io/') && github.token) || '' }}
          REGISTRY_OIDC: ${{ vars.REGISTRY_AWS_ROLE || vars.REGISTRY_GOOGLE_PROVIDER }}
          REGISTRY_AWS_ROLE: ${{ vars.REGISTRY_AWS_ROLE }}
          REGISTRY_GOOGLE_CREDENTIALS: ${{ steps.google.outputs.credentials_file_path }}
        run: drydock ci-login --repo="$REPO" --check
      - if: fromJSON(inputs.plan).wheel_run
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: wheels-${{ env.TARGET }}
          path: ${{ runner.temp }}/wheels
          run-id: ${{ fromJSON(inputs.plan).wheel_run }}
          github-token: ${{ github.token }}
      - name: Build
        env:
          WHEELS: ${{ fromJSON(inputs.plan).wheel_run && format('{0}/wheels', runner.temp) }}
        run: drydock build --target="$TARGET" --repo="$REPO" --wheel="$WHEELS"
      - name: Run the checks that need no accelerator
        run: drydock smoke --image="$TARGET"
      - name: Push the candidate
        id: push
        env:
          COSIGN_KEY: ${{ secrets.COSIGN_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
        run: drydock push --image="$TARGET" --repo="$REPO" --json | drydock ci-output
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: build-${{ env.TARGET }}
          path: manifests
          if-no-files-found: ignore
          overwrite: true

  smoke:
    name: Smoke
    needs: image
    if: ${{ !cancelled() && needs.image.result == 'success' && fromJSON(inputs.plan).recipes[0] }}
    strategy:
      fail-fast: false
      matrix:
        recipe: ${{ fromJSON(inputs.plan).recipes }}
    runs-on: ${{ fromJSON(inputs.plan).smoke_runner }}
    timeout-minutes: ${{ fromJSON(inputs.plan).timeout_minutes }}
    permissions:
      contents: read
      id-token: write # keyless signatures, and OIDC for the registry
      packages: write # the result is attached to the candidate
    env:
      TO: ${{ inputs.release-repository }}
    steps:
      - *checkout
      - *uv
      - *install
      - *cosign-needs
      - *cosign
      - *google
      # Before the other login, which must win where both repositories are on one host.
      - name: Log in to pull the current release
        if: env.TO
        env:
          REGISTRY_USERNAME: ${{ vars.RELEASE_REGISTRY_PULL_USERNAME || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.RELEASE_REGISTRY_PULL_PASSWORD || (startsWith(env.TO, 'ghcr.io/') && github.token) || '' }}
          REGISTRY_OIDC: ${{ vars.REGISTRY_AWS_ROLE || vars.REGISTRY_GOOGLE_PROVIDER }}
          REGISTRY_AWS_ROLE: ${{ vars.REGISTRY_AWS_ROLE }}
          REGISTRY_GOOGLE_CREDENTIALS: ${{ steps.google.outputs.credentials_file_path }}
        run: drydock ci-login --repo="$TO"
      - *login
      - name: Serve the model, compare it with the release, and attach the result
        env:
          IMAGE: ${{ needs.image.outputs.reference }}
          RECIPE: ${{ matrix.recipe }}
          RUNNER_FLAGS: ${{ fromJSON(inputs.plan).runner_flags }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          KUBE_CONFIG: ${{ secrets.KUBE_CONFIG }}
          COSIGN_KEY: ${{ secrets.COSIGN_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
        run: >-
          [ -z "$KUBE_CONFIG" ] || { export KUBECONFIG="$RUNNER_TEMP/kubeconfig"; (umask 077; printenv KUBE_CONFIG >"$KUBECONFIG"); };
          read -ra WHERE <<<"$RUNNER_FLAGS";
          exec drydock smoke --image="$IMAGE" --model="$RECIPE" "${WHERE[@]}" --require-hardware --attach
          --repo="$TO" --logs="$RUNNER_TEMP/smoke" --junit="$RUNNER_TEMP/smoke/junit.xml"
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: smoke-${{ env.TARGET }}-${{ matrix.recipe }}
          path: ${{ runner.temp }}/smoke
          if-no-files-found: ignore
          overwrite: true

  promote:
    name: Promote
    needs: [image, smoke]
    if: >-
      !cancelled() && inputs.release && needs.image.result == 'success'
      && contains(fromJSON('["success", "skipped"]'), needs.smoke.result)
    runs-on: ${{ vars.DRYDOCK_CONTROL_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: ${{ fromJSON(inputs.plan).timeout_minutes }}
    permissions:
      contents: read
      id-token: write # keyless signatures, and OIDC for the registry
      packages: write # the release tags
    env:
      IMAGE: ${{ needs.image.outputs.reference }}
      TO: ${{ inputs.release-repository }}
    steps:
      - *checkout
      - *uv
      - *install
      - *cosign-needs
      - *cosign
      - *google
      - *login
      - name: Log in to the registry that takes the releases
        if: env.TO
        env:
          REGISTRY_USERNAME: ${{ vars.RELEASE_REGISTRY_USERNAME || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.RELEASE_REGISTRY_PASSWORD || (startsWith(env.TO, 'ghcr.io/') && github.token) || '' }}
          REGISTRY_OIDC: ${{ vars.REGISTRY_AWS_ROLE || vars.REGISTRY_GOOGLE_PROVIDER }}
          REGISTRY_AWS_ROLE: ${{ vars.REGISTRY_AWS_ROLE }}
          REGISTRY_GOOGLE_CREDENTIALS: ${{ steps.google.outputs.credentials_file_path }}
        run: drydock ci-login --repo="$TO" --check
      - name: Move the release tags
        id: promote
        env:
          DRYDOCK_SCAN: ${{ vars.DRYDOCK_SCAN }}
          DRYDOCK_SEVERITY: ${{ vars.DRYDOCK_SEVERITY }}
          DRYDOCK_ALLOW_LIST: ${{ vars.DRYDOCK_ALLOW_LIST }}
          NAME: ${{ fromJSON(inputs.plan).release_name }}
          REASON: ${{ inputs.reason }}
          COSIGN_KEY: ${{ secrets.COSIGN_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
        run: drydock promote --image="$IMAGE" --to-repo="$TO" --tag="$NAME" --reason="$REASON" --json | drydock ci-output
      - name: Verify the release
        env:
          RELEASE: ${{ steps.promote.outputs.reference }}
        run: drydock verify --image="$RELEASE" --released
      - name: Report on the release, or on why there is none
        if: ${{ !cancelled() }}
        env:
          SUBJECT: ${{ steps.promote.outputs.reference || needs.image.outputs.reference }}
        run: drydock report --image="$SUBJECT" --releases="$TO" --out="$RUNNER_TEMP/report/report.html"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: report-${{ env.TARGET }}
          path: ${{ runner.temp }}/report
          if-no-files-found: ignore
          overwrite: true
