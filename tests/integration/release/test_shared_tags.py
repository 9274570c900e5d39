"""Two targets, each for one platform, that are released under one tag."""

import json
from itertools import count

import pytest

from drydock.errors import CheckError, DrydockError, InputError
from drydock.oci.cosign import Signer
from drydock.release.history import shared_tags
from drydock.release.verify import VerifyOptions, verify
from tests.support import candidates as made
from tests.support.channels import Channel

X86 = {"shared_tag": "both"}
ARM = {"shared_tag": "both", "target": "grace", "platform": "linux/arm64"}


def held(channel, name="both"):
    return {part["platform"]["architecture"]: part["digest"] for part in channel.remote.manifest(name).parts}


def failing(channel, name=":both"):
    checks = verify(channel.ws, channel.repo + name, VerifyOptions(released=True)).checks
    return {check.name for check in checks if check.status == "fail"}


@pytest.mark.engine
def test_other_tools_get_each_platforms_release_from_the_index(ws, drydock, registry):
    real = Channel(ws, made.new_repository(registry))
    x86, old, tag = real.release("x86", **X86), real.release("old", **ARM), f"{real.repo}:both"
    new = real.release("new", **ARM)
    made.tool("crane", "validate", "--remote", tag)
    digests = [made.tool("crane", "digest", f"--platform=linux/{it}", tag).stdout.strip() for it in ("amd64", "arm64")]
    assert digests == [x86, new]

    assert (
        "shared tag of gpu and grace" in drydock("rollback", "--target", "both", "--repo", real.repo, status=2).stderr
    )
    drydock("rollback", "--target", "grace", "--repo", real.repo)
    pulled = made.tool("podman", "pull", "-q", "--tls-verify=false", "--platform=linux/arm64", tag).stdout.strip()
    try:
        (found,) = json.loads(made.tool("podman", "image", "inspect", pulled).stdout)
        assert (found["Architecture"], f"{real.repo}@{old}" in found["RepoDigests"]) == ("arm64", True)
    finally:
        made.tool("podman", "rmi", "--force", pulled)

    listed = drydock.json("history", "--target", "both", "--repo", real.repo)["releases"]
    assert [(each["digest"], each["shared_tag"]) for each in listed if each["current"]] == [
        (x86, "both"),
        (old, "both"),
    ]
    every = drydock.json("verify", "--image", "all", "--repo", real.repo)["releases"]
    assert [each["tag"] for each in every] == ["gpu", "grace", "both"]


def test_an_index_is_signed_only_while_each_image_in_it_is(ws, registry, tmp_path, monkeypatch):
    monkeypatch.setenv("COSIGN_PASSWORD", made.KEY_PASSWORD)
    real, (key, public) = Channel(ws, made.new_repository(registry)), made.key_pair(tmp_path, "ours")

    def is_signed(name):
        check = ["cosign", "verify", "--key", public, "--insecure-ignore-tlog", real.repo + name]
        return not made.tool(*check, check=False).returncode

    def release(name, **changes):
        return real.promote(real.push(name, **changes), signer=Signer(key)).reference.name

    x86 = real.release("x86", **X86)
    with pytest.raises(CheckError, match="would vouch for the release of gpu"):
        release("good", **ARM)
    assert (held(real), real.tags("grace")) == ({"amd64": x86}, [None])
    real.promote(x86, signer=Signer(key))
    release("good", **ARM)
    release("bad", **ARM)
    (bad,) = real.tags("both")
    assert is_signed(f"@{bad}")
    real.roll_back("grace")
    assert (is_signed(":both"), is_signed(f"@{bad}")) == (True, False)
    assert failing(real, f"@{bad}") == {"linux/arm64 release"}


def test_verify_fails_a_tag_that_was_moved_by_hand(channel):
    x86 = channel.release("x86", **X86)
    (alone,) = channel.tags("both")
    channel.release("arm", **ARM)
    assert not failing(channel)
    for digest, fault in ((alone, "index"), (x86, "digest")):
        channel.remote.point("both", channel.remote.manifest(digest))
        assert failing(channel) == {fault}
    channel.promote(x86)
    assert not failing(channel)


def test_verify_fails_an_index_that_gives_a_node_the_wrong_processor(channel):
    channel.release("x86", **X86)
    (member,) = shared_tags.members(channel.remote, "both")
    channel.remote.point(
        "mine", shared_tags.index_of([shared_tags.Member(member.release, member.image, "linux/arm64")])
    )
    assert failing(channel, ":mine") == {"linux/arm64 platform"}


def test_a_target_stays_through_a_rollback_and_leaves_by_a_release(channel):
    before, arm = channel.release("before"), channel.release("arm", **ARM)
    channel.release("joined", **X86)
    channel.roll_back()
    assert held(channel) == {"amd64": before, "arm64": arm}
    channel.release("left")
    assert held(channel) == {"arm64": arm}


def test_a_tag_or_a_platform_that_is_taken_is_refused_before_anything_moves(channel):
    x86 = channel.release("x86", **X86)
    for changes, why in (
        (X86 | {"target": "other"}, "has gpu for linux/amd64 already"),
        (ARM | {"shared_tag": "gpu"}, "in use for something else"),
        ({"target": "both"}, "shared by other targets"),
    ):
        with pytest.raises(CheckError, match=why):
            channel.release(why, **changes)
    assert (held(channel), channel.tags("gpu", "other", "grace")) == ({"amd64": x86}, [x86, None, None])
    with pytest.raises(InputError, match="is an index"):
        channel.promote(*channel.tags("both"))


def test_the_index_is_made_again_across_an_air_gap(ws, registry, tmp_path):
    channel = Channel(ws, made.new_repository(registry))
    far, folder = channel.beside("far"), f"oci:{tmp_path / 'drive'}"
    for digest in (channel.release("x86", **X86), channel.release("arm", **ARM)):
        channel.promote(digest, to=folder)
        Channel(channel.ws, folder).promote(digest, to=far.repo)
    assert far.tags("both") == channel.tags("both")


@pytest.mark.slow
def test_a_release_of_the_other_platform_at_any_write_is_not_lost(channel, wire):
    for at in count():
        ours, writes = channel.beside(at), count()
        x86, arm = ours.push("x86", **X86), ours.push("arm", **ARM)

        def other_platform(method, path, ours=ours, arm=arm, writes=writes, at=at):
            if method == "PUT" and "/manifests/" in path and next(writes) == at:
                ours.on_another_host().promote(arm)

        wire.before = other_platform
        ours.promote(x86)
        wire.before = lambda *_: None
        if next(writes) <= at:
            break
        assert held(ours) == {"amd64": x86, "arm64": arm}
    assert at > 5


def test_a_rollback_that_could_not_write_the_index_is_finished_by_its_rerun(channel, wire):
    _, good, _ = (channel.release(name, **X86) for name in ("first", "good", "bad"))
    wire.before = lambda method, path: 500 if method == "PUT" and path.endswith("/both") else None
    with pytest.raises(DrydockError):
        channel.roll_back()
    wire.before = lambda *_: None
    channel.roll_back()
    assert held(channel) == {"amd64": good}
