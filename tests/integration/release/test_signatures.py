import json
import os
import shutil

import pytest

from drydock.errors import CheckError, HostError, InputError
from drydock.oci.cosign import Signer, Trust
from drydock.records.attachments import documents
from drydock.records.attachments.signing import signer_from, trust_from, with_trust
from drydock.release.promote import PromoteOptions, promote
from drydock.release.push import attach_smoke, push
from drydock.release.rollback import RollbackOptions, rollback
from drydock.release.verify import VerifyOptions, verify
from drydock.schema import fingerprint
from drydock.settings import Settings
from tests.support import candidates as made
from tests.support import measured
from tests.support.candidates import digest_of, discovered, pushed, result, tool
from tests.support.gateway import gateway


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return made.key_pair(folder, "ours"), made.key_pair(folder, "theirs")


@pytest.fixture(autouse=True)
def outside(registry, monkeypatch):
    """Any request for another host would arrive here, and none may."""
    with gateway(registry) as proxy:
        proxy.on("", lambda exchange: exchange.reply(403))
        for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, f"http://{proxy.host}")
        monkeypatch.setenv("COSIGN_PASSWORD", made.KEY_PASSWORD)
        yield
        assert not proxy.seen


@pytest.fixture
def repo(registry):
    return made.new_repository(registry)


def cosign_accepts(reference, public):
    return not tool("cosign", "verify", f"--key={public}", "--insecure-ignore-tlog", reference, check=False).returncode


def failing(ws, reference, *keys):
    found = verify(with_trust(ws, keys), reference, VerifyOptions())
    return {check.name for check in found.checks if check.status == "fail"}


def test_cosign_accepts_a_release_and_never_a_candidate(drydock, ws, repo, keys, tmp_path):
    (key, public), (_, other) = keys
    made.built(ws)
    reference = drydock.json("push", "--image", "gpu", "--repo", repo, "--key", key)["reference"]
    assert not cosign_accepts(reference, public)
    assert failing(ws, reference, public) == {"signature"}

    done = drydock("promote", "--image", reference, "--key", key, "--trust-key", other, "--trust-key", public)
    assert "write access" not in done.stderr
    assert made.KEY_PASSWORD not in done.stdout + done.stderr
    assert cosign_accepts(f"{repo}:gpu", public)
    assert not cosign_accepts(f"{repo}:gpu", other)
    verified = drydock.json("verify", "--image", f"{repo}:gpu", "--trust-key", public)
    assert {check["status"] for check in verified["checks"]} == {"pass"}
    assert failing(ws, f"{repo}:gpu", other) == {"build-info", "provenance", "sbom", "signature"}

    attached = discovered(reference)
    (sbom,) = [entry for entry in attached if entry["artifactType"] == documents.SBOM.artifact_type]
    tool("oras", "pull", "--plain-http", f"{repo}@{sbom['digest']}", cwd=tmp_path)
    by_key = [f"--key={public}", "--insecure-ignore-tlog"]
    tool("cosign", "verify-blob", *by_key, "--bundle=sbom.sigstore.json", "sbom.json", cwd=tmp_path)

    promote(with_trust(ws, [other, public]), reference, PromoteOptions(signer=Signer(key)))
    assert discovered(reference) == attached


def test_verify_names_the_key_that_signed_each_thing(ws, repo, keys, tmp_path):
    (key, public), (release_key, release_public) = keys
    reference = measured.candidate(ws, repo, "one", Signer(key))
    promote(with_trust(ws, [public]), reference, PromoteOptions(signer=Signer(release_key)))
    found = verify(with_trust(ws, [release_public, public]), reference, VerifyOptions())
    assert {check.name: check.detail for check in found.checks if "signed by" in check.detail} == {
        **dict.fromkeys(["build-info", "provenance", "sbom", "smoke"], "signed by the key ours.pub"),
        "release record": "signed by the key theirs.pub",
        "signature": "the image is signed by the key theirs.pub",
    }
    namesake = shutil.copy(release_public, tmp_path / "ours.pub")
    bundle = Signer(release_key).sign_file(b"one")
    assert Trust([public, str(namesake)]).signed_file(b"one", bundle) == f"the key {namesake}"


def test_only_trusted_signatures_count(ws, repo, keys):
    (key, public), (their_key, _) = keys
    trusting = with_trust(ws, [public])
    reference = pushed(ws, repo, level="checked")
    digest = digest_of(reference)
    with pytest.raises(CheckError, match="no build-info signed by the key ours"):
        promote(trusting, reference, PromoteOptions())

    push(ws, "gpu", repo, Signer(key))
    attach_smoke(ws, reference, result(digest, minute=1))
    attach_smoke(ws, reference, result(digest, minute=2), their_key)
    with pytest.raises(CheckError, match="never served"):
        promote(trusting, reference, PromoteOptions())

    # Unsigned build-info names an easier recipe, which has a signed pass.
    pushed(ws, repo, level="checked", recipes={"gemma": fingerprint("easier")})
    attach_smoke(ws, reference, result(digest, edition="easier", minute=3), key)
    with pytest.raises(CheckError, match="never served"):
        promote(trusting, reference, PromoteOptions())

    attach_smoke(ws, reference, result(digest, minute=4), key)
    assert promote(trusting, reference, PromoteOptions()).changed
    made.released(ws, repo, "two")
    with pytest.raises(CheckError, match=r"record .* is not signed"):
        rollback(trusting, "gpu", RollbackOptions(repo))


def test_a_signature_covers_one_content(keys):
    (key, public), _ = keys
    signer, trust = Signer(key), Trust([public])
    of_file, of_image = signer.sign_file(b"one"), signer.sign_image(b"one")
    assert trust.signed_file(b"one", of_file)
    assert trust.signed_image(b"one", of_image)
    assert not trust.signed_file(b"two", of_file)
    assert not trust.signed_image(b"two", of_image)
    assert not trust.signed_image(b"one", of_file)
    assert not trust.signed_file(b"one", b"not a bundle")


def test_a_key_that_cannot_work_is_refused_at_once(keys, monkeypatch, tmp_path):
    (key, public), _ = keys
    for attempt, said in [
        (lambda: signer_from(Settings(), public), "not a private key"),
        (lambda: trust_from(Settings(), [key]), "not a public key"),
        (lambda: trust_from(Settings(), [""]), "no name"),
        (lambda: signer_from(Settings(), "-----BEGIN\nplanted"), "in place of its name"),
        (lambda: signer_from(Settings(), key, keyless=True), "not both"),
        (lambda: trust_from(Settings(), identity="me"), "needs its issuer"),
    ]:
        with pytest.raises(InputError, match=said):
            attempt()
    bundle = Signer(key).sign_file(b"one")
    (tmp_path / "broken.pub").write_text("-----BEGIN PUBLIC KEY-----\n")
    with pytest.raises(HostError):
        Trust([str(tmp_path / "broken.pub")]).signed_file(b"one", bundle)
    monkeypatch.setenv("COSIGN_PASSWORD", "wrong")
    with pytest.raises(HostError, match="COSIGN_PASSWORD"):
        Signer(key)


def test_the_arguments_of_keyless_signing(tmp_path, monkeypatch):
    """Keyless needs Sigstore's public services, so a fake records what cosign would have been asked."""
    manual = {name: tool("cosign", name, "--help").stdout for name in ("sign-blob", "verify-blob")}
    bundle = json.dumps({"verificationMaterial": {"certificate": {}, "tlogEntries": [{}]}, "messageSignature": {}})
    source = f"""import sys
print(*sys.argv[1:], file=open({str(tmp_path / "calls")!r}, "a"))
if sys.argv[1] == "sign-blob":
    open(sys.argv[-2].removeprefix("--bundle="), "w").write({bundle!r})
"""
    made.program(tmp_path / "bin", "cosign", source)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    signed = signer_from(Settings(), keyless=True).sign_file(b"one")
    assert trust_from(Settings(), identity="https://ci.test/job", issuer="https://issuer.test").signed_file(
        b"one", signed
    )

    sign, verify = (line.split() for line in (tmp_path / "calls").read_text().splitlines()[-2:])
    assert sign[:-2] == ["sign-blob", "--yes"]
    assert verify[1:-2] == [
        "--certificate-identity=https://ci.test/job",
        "--certificate-oidc-issuer=https://issuer.test",
    ]
    assert all(flag.partition("=")[0] + "=" in manual[call[0]] for call in (sign, verify) for flag in call[1:-1])


def test_another_tools_keyless_bundle_with_no_log_entry_counts_as_unsigned():
    bundle = json.dumps({"verificationMaterial": {"certificate": {}}, "dsseEnvelope": {}}).encode()
    trust = trust_from(Settings(), identity="https://ci.test/job", issuer="https://issuer.test")
    assert trust.signed_image(b"{}", bundle) is None


def test_the_run_that_a_release_was_judged_on_outlives_its_key_and_no_forged_one_joins_it(ws, repo, keys):
    (old_key, old_public), (key, public) = keys
    first = measured.candidate(ws, repo, "one", Signer(old_key))
    promote(with_trust(ws, [old_public]), first, PromoteOptions())
    attach_smoke(ws, first, measured.run(digest_of(first), minute=1, shift=5))
    rotated = with_trust(ws, [public])
    with pytest.raises(CheckError, match="drift: 5"):
        promote(rotated, measured.candidate(ws, repo, "damaged", Signer(key), shift=5), PromoteOptions())
    assert promote(rotated, measured.candidate(ws, repo, "sound", Signer(key)), PromoteOptions()).changed


KEYLESS = """import json, os, sys
given = dict(word.partition("=")[::2] for word in sys.argv)
form = "dsseEnvelope" if sys.argv[1] == "attest-blob" else "messageSignature"
if sys.argv[1] in ("sign-blob", "attest-blob"):
    material = {"certificate": os.environ["JOB"], "tlogEntries": [{}]}
    json.dump({"verificationMaterial": material, form: {}}, open(given["--bundle"], "w"))
elif "--certificate-identity" in given:
    if json.load(open(given["--bundle"]))["verificationMaterial"]["certificate"] != given["--certificate-identity"]:
        sys.exit("failed to verify certificate identity")
"""


def test_a_workflow_is_trusted_for_its_releases_at_earlier_tags(ws, repo, tmp_path, monkeypatch):
    """Keyless needs Sigstore's public services, so a fake signs with the job's name."""
    made.program(tmp_path / "bin", "cosign", KEYLESS)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")

    def job(name):
        monkeypatch.setenv("JOB", identity := f"https://ci.test/{name}")
        return with_trust(ws, identity=identity, issuer="https://issuer.test")

    signer, options = Signer(None), PromoteOptions(signer=Signer(None))
    promote(job("release.yml@refs/tags/v1"), first := measured.candidate(ws, repo, "one", signer), options)
    second = job("release.yml@refs/tags/v2")
    with pytest.raises(CheckError, match="drift: 5"):
        promote(second, measured.candidate(ws, repo, "damaged", signer, shift=5), options)
    assert verify(second, first, VerifyOptions()).ok
    assert not verify(job("other.yml@refs/tags/v2"), first, VerifyOptions()).ok
