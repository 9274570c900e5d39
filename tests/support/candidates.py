"""Tiny images with build-info and smoke results, made with no engine, and other clients to look at them with."""

import io
import json
import os
import random
import secrets
import subprocess
import sys
import tarfile
from datetime import UTC, datetime, timedelta

from drydock.oci.registry import resolve_digest
from drydock.records import build_records
from drydock.records.build_info import BuildInfo
from drydock.records.evidence import Check, ModelUsed, SmokeResult
from drydock.records.measurements import Measurements
from drydock.release.promote import PromoteOptions, promote
from drydock.release.push import push
from drydock.schema import fingerprint
from drydock.settings import Settings

START = datetime(2025, 1, 1, tzinfo=UTC)
KEY_PASSWORD = "planted-key-password"


def layer(store, name, size=2000, compression="gzip", content=None):
    content = content or random.Random(name).randbytes(size)
    with store.new_layer(compression) as writer, tarfile.open(fileobj=writer, mode="w|") as tar:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))
    return writer.blob


def image(store, *layers, platform="linux/amd64"):
    return store.put_image({"os": "linux", "architecture": platform.removeprefix("linux/"), "config": {}}, layers)


def build_info(digest, **changes):
    inventory = {
        "python": "3.12.11",
        "os": "Debian GNU/Linux 12 (bookworm)",
        "os_packages": {"libstdc++6": "12.2.0-14+deb12u1", "zlib1g": "1:1.2.13.dfsg-1"},
        "toolchain": {"cuda-nvcc-impl": "12.9.86"},
        "packages": {"vllm": "0.19.1", "torch": "2.10.0+cu129"},
    }
    fields = {
        "target": "gpu",
        "digest": digest,
        "image": f"localhost/drydock/gpu:{digest[7:19]}",
        "platform": "linux/amd64",
        "vllm_version": "0.19.1",
        "pins": {"vllm": "0.19.1"},
        "recipes": {"gemma": fingerprint("gemma")},
        "lock_sha256": fingerprint("lock"),
        "base": {"reference": "localhost/base:1"},
        "builder": "pack",
        "drydock_version": "0",
        "layers": [],
        "inventory": inventory,
        "built_at": datetime.now(UTC),
    }
    return BuildInfo.model_validate(fields | changes)


def result(digest, level="served", recipe="gemma", hardware="a100-80gb", minute=0, edition=None):
    model = recipe and ModelUsed(
        recipe=recipe, recipe_sha256=fingerprint(edition or recipe), repository=f"acme/{recipe}", revision="c" * 40
    )
    return SmokeResult(
        digest=digest,
        level=level,
        checks=[Check(name="imports", status="pass"), Check(name="chat", status=_CHAT[level])],
        model=model,
        hardware=None if level == "checked" else hardware,
        finished_at=START + timedelta(minutes=minute),
        measurements=_SOUND if level == "served" and model else None,
    )


_SOUND = Measurements(drift={"prose": {"kind": "logprobs", "text": "x", "tokens": "t", "values": [-1, -2]}})
_CHAT = {"served": "pass", "checked": "skip", "failed": "fail"}


def built(ws, name="one", level="served", size=2000, **changes):
    """The latest build of the target `gpu`: a layer that all share, and one of its own."""
    target = ws.project.target_folder(changes.get("target", "gpu")) / "target.toml"
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text('format = 1\naccelerator = "cpu"\nas_of = 2025-01-01\n[pins]\nvllm = "0.19.1"\n')
    digest = image(ws.store, layer(ws.store, "base"), layer(ws.store, name, size)).digest
    return build_records.save(ws, build_info(digest, smoke=[result(digest, level)] if level else [], **changes))


def pushed(ws, repo, name="one", level="served", signer=None, **changes):
    """A candidate's reference, by digest."""
    return str(push(ws, built(ws, name, level, **changes).target, repo, signer).reference)


def released(ws, repo, name, **changes):
    return promote(ws, pushed(ws, repo, name, **changes), PromoteOptions()).reference.name


def new_repository(host):
    return f"{host}/team/{secrets.token_hex(6)}"


def digest_of(reference):
    return reference.partition("@")[2]


def pointed(repo, *tags):
    return [resolve_digest(f"{repo}:{tag}", Settings.from_environment()) for tag in tags]


def tool(*argv, env=None, check=True, **options):
    argv = [str(word) for word in argv]
    done = subprocess.run(argv, env=os.environ | (env or {}), capture_output=True, text=True, timeout=120, **options)
    assert not (check and done.returncode), f"{argv}\n{done.stdout}\n{done.stderr}"
    return done


def tags_in(repo):
    """As crane lists them, without those that hold attachments and records."""
    return {tag for tag in tool("crane", "ls", repo).stdout.split() if not tag.startswith(("sha256-", "_"))}


def discovered(reference):
    """What oras finds attached."""
    found = json.loads(tool("oras", "discover", "--plain-http", "--format=json", reference).stdout)
    return found.get("manifests") or found.get("referrers") or []


def key_pair(folder, name):
    prefix = folder / name
    tool("cosign", "generate-key-pair", f"--output-key-prefix={prefix}", env={"COSIGN_PASSWORD": KEY_PASSWORD})
    return f"{prefix}.key", f"{prefix}.pub"


def program(folder, name, source):
    """A fake for another program. Put `folder` on PATH."""
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!{sys.executable}\n{source}")
    (folder / name).chmod(0o755)
