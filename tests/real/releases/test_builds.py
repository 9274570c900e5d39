"""What `new` writes for the oldest release, the newest and one between builds, and passes smoke with no GPU."""

import pytest

from tests.support.layers import having, smoke


@pytest.mark.parametrize("vllm", ["0.11", "0.19", "latest"])
def test_a_new_target_builds_and_is_checked(drydock, vllm):
    drydock("init", "--target", "none")
    try:
        print(drydock.json("new", "--name", "made", "--gpu", "h100", "--vllm", vllm), flush=True)
        print(drydock("build", "--target", "made").stdout, flush=True)
        checks = smoke(drydock, "made", "--model", "smollm2")
    finally:
        drydock("prune", "--all")  # Its cache is its own. Each image takes about 20 GB.
    print(*(f"{check.status} {check.name}: {check.detail}" for check in checks.values()), sep="\n")
    assert having(checks, "pass") >= {
        "pins",
        "dependencies",
        "extensions",
        "flashinfer-jit",
        "model-config",
        "model-build",
    }
    # FlashAttention 2 comes with only PTX for an H100.
    assert having(checks, "warn") == {"kernels"}
