"""Makes and checks Sigstore bundles with cosign. cosign sees only files, so it needs no registry credentials.

With a key it runs with no transparency log and reaches no service but the key's own KMS, if it has one.
"""

import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from drydock import oci
from drydock.errors import HostError, InputError
from drydock.util import process

BUNDLE = "application/vnd.dev.sigstore.bundle.v0.3+json"
IMAGE_SIGNATURE = "https://sigstore.dev/cosign/sign/v1"

_SECONDS = 300
_NO_SERVICES = {
    "signing-config": {"mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json"},
    "trusted-root": {"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"},
}
# Any other failure is the environment's, and must not pass for "unsigned": that would hide a signed failure.
_MISMATCH = re.compile(r"failed to verify (signature|certificate identity)|invalid signature|invalid predicate type")


@dataclass(frozen=True)
class Trust:
    """Whose signatures count."""

    keys: Sequence[str] = ()
    identity: str = ""
    issuer: str = ""
    earlier_identity: str = ""
    """The same workflow at the git tag of an earlier release."""

    def __post_init__(self) -> None:
        for key in self.keys:
            _check_key(key, "PUBLIC KEY", "Trust takes the public key, such as cosign.pub.")
        _program()

    def __str__(self) -> str:
        return " or ".join([*self._keys, *self._identities])

    @property
    def _keys(self) -> dict[str, str]:
        """By what they are called. Two files may both be named cosign.pub."""
        names = [Path(key).name for key in self.keys]
        return {
            f"the key {key if '://' in key or names.count(name) > 1 else name}": key
            for key, name in zip(self.keys, names, strict=True)
        }

    @property
    def _identities(self) -> dict[str, str]:
        return {f"{each} of {self.issuer}": each for each in (self.identity, self.earlier_identity) if each}

    def signed_file(self, content: bytes, bundle: bytes) -> str | None:
        """Which of the trusted signed it, if any did."""
        return self._verify(["verify-blob"], content, bundle, "messageSignature")

    def signed_image(self, manifest: bytes, bundle: bytes) -> str | None:
        return self._verify(["verify-blob-attestation", f"--type={IMAGE_SIGNATURE}"], manifest, bundle, "dsseEnvelope")

    def _verify(self, command: list[str], content: bytes, bundle: bytes, form: str) -> str | None:
        try:
            document = json.loads(bundle)
            by_key = "publicKey" in document["verificationMaterial"]
            # Without an entry in the log, a certificate proves nothing, and cosign's error would not say so.
            if form not in document or not (by_key or document["verificationMaterial"].get("tlogEntries")):
                return None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return None
        with _files(content=content, bundle=bundle) as folder:
            offline = ["--insecure-ignore-tlog", f"--trusted-root={folder / 'trusted-root'}"]
            issuer = f"--certificate-oidc-issuer={self.issuer}"
            for signer, name in (self._keys if by_key else self._identities).items():
                way = [f"--key={name}", *offline] if by_key else [f"--certificate-identity={name}", issuer]
                argv = [_program(), *command, *way, f"--bundle={folder / 'bundle'}", str(folder / "content")]
                done = process.run(argv, timeout=_SECONDS, check=False)
                if not done.returncode:
                    return signer
                if not _MISMATCH.search(done.stderr):
                    raise process.failure(done)
        return None


@dataclass(frozen=True)
class Signer:
    key: str | None
    """A file, `env://NAME` or a KMS URL. None signs keyless, with the CI job's identity."""

    def __post_init__(self) -> None:
        if self.key:
            _check_key(self.key, "PRIVATE KEY", "Signing takes the private key, such as cosign.key.")
            _ = self._public_key  # A wrong password shows before anything is uploaded.
        _program()

    def sign_file(self, content: bytes) -> bytes:
        with _files(content=content) as folder:
            return self._sign(["sign-blob"], folder)

    def sign_image(self, manifest: bytes) -> bytes:
        """The bundle that `cosign sign` would attach."""
        statement = {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"digest": {"sha256": oci.digest_of(manifest).removeprefix("sha256:")}}],
            "predicateType": IMAGE_SIGNATURE,
            "predicate": {},
        }
        with _files(content=manifest, statement=oci.encode(statement)) as folder:
            return self._sign(["attest-blob", f"--statement={folder / 'statement'}"], folder)

    @contextmanager
    def itself(self) -> Iterator[Trust | None]:
        """Trust in this signer alone, to see what it has signed already. A keyless one has no lasting key."""
        with _files(public=self._public_key if self.key else b"") as folder:
            yield Trust([str(folder / "public")]) if self.key else None

    @cached_property
    def _public_key(self) -> bytes:
        done = process.run([_program(), "public-key", f"--key={self.key}"], timeout=_SECONDS, check=False)
        if done.returncode:
            fix = "Check the key, and set COSIGN_PASSWORD to its password."
            raise HostError(f"cosign can't open the key {self.key}: {process.tail(done, 1)}", fix)
        return done.stdout.encode()

    def _sign(self, command: list[str], folder: Path) -> bytes:
        by_key = [f"--key={self.key}", *(f"--{name}={folder / name}" for name in _NO_SERVICES)] if self.key else []
        argv = [_program(), *command, "--yes", *by_key, f"--bundle={folder / 'bundle'}", str(folder / "content")]
        process.run(argv, timeout=_SECONDS)
        return (folder / "bundle").read_bytes()


def _program() -> str:
    fix = "Signatures need cosign 3 or later: https://docs.sigstore.dev/cosign/system_config/installation/"
    program = process.require("cosign", fix)
    if (major := _major_version(program)) is not None and major < 3:
        raise HostError(f"{program} is version {major}.", fix)
    return program


@cache
def _major_version(program: str) -> int | None:
    found = re.search(r"GitVersion:\s*v?(\d+)\.", process.run([program, "version"], timeout=_SECONDS).stdout)
    return int(found[1]) if found else None


def _check_key(key: str, kind: str, fix: str) -> None:
    if "\n" in key or "-----" in key:
        raise InputError("A key's text was given in place of its name.", "Give a file, or env://NAME for a variable.")
    if "://" not in key:
        try:
            text = Path(key).read_bytes()
        except OSError as error:
            raise InputError(f"Can't read the key {key}: {error.strerror}.") from None
        if kind.encode() not in text:
            raise InputError(f"{key} is not a {kind.lower()}.", fix)


@contextmanager
def _files(**contents: bytes) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="drydock-cosign-") as folder:
        for name, content in ({name: oci.encode(text) for name, text in _NO_SERVICES.items()} | contents).items():
            Path(folder, name).write_bytes(content)
        yield Path(folder)
