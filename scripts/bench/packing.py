"""The parts that measure drydock."""

import os
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import patch

from drydock import images
from drydock.oci.cosign import Signer
from drydock.oci.reference import Repository
from drydock.oci.registry import Remote, push_image
from drydock.project.workspace import Workspace
from drydock.records import build_records
from drydock.records.attachments.runtime_cache import push_stage
from drydock.release.report.diff import layers_to_pull
from drydock.util.cache import Cache


def packed(run):
    run.bytes["packed"] = _size(_cold(run, "pack", "--no-load").layers)


def gzip(run):
    run.bytes["gzip"] = _size(_cold(run, "gzip", "--no-load", compression="gzip").layers)


def slim(run):
    _cold(run, "slim", "--no-load", "--slim")


def runnable(run):
    _cold(run, "runnable")
    ws = run.workspace(run.new)
    with run.timed("pack_noop"):
        _build(run, ws)
    run.forget_images()


def bump(run):
    old, new = run.workspace(run.old), run.workspace(run.new)
    first, before = _build(run, new, "--no-load"), _build(run, old, "--no-load")
    for digest in {layer.digest for layer in first.layers} - {layer.digest for layer in before.layers}:
        new.store.blobs.path(digest).unlink()
    with run.registry() as repo, run.scratch() as folder:
        _push(old, before, repo)
        with run.timed("pack_bump"):
            after = _build(run, new, "--no-load", "--upload", "--repo", repo)
            _push(new, after, repo)
        empty = Cache(folder / "cache")
        run.link("files", into=empty)
        with _signed_stage(old, before, repo, folder):
            fresh = _build(run, Workspace(run.new, empty), "--no-load", "--repo", repo)
    run.bytes["packed"] = _size(first.layers)
    for name, build in (("bump_pull", after), ("bump_pull_empty_cache", fresh)):
        run.bytes[name] = _size(layers_to_pull(before.layers, build.layers))
    run.facts["reproducible"] = first.digest == after.digest == fresh.digest


def slim_size(run):
    """Untimed, so it takes the layers that are packed already."""
    build = _build(run, run.workspace(run.new), "--no-load", "--slim")
    run.bytes["slim"] = _size(build.layers)
    return build


def slim_bump(run):
    after, before = slim_size(run), _build(run, run.workspace(run.old), "--no-load", "--slim")
    run.bytes["slim_bump_pull"] = _size(layers_to_pull(before.layers, after.layers))


def _cold(run, name, *flags, compression="zstd"):
    ws = run.workspace(run.new, cold=True, compression=compression)
    with run.registry() as repo:
        with run.timed(f"{name}_build"):
            build = _build(run, ws, "--upload", "--repo", repo, "--compression", compression, *flags)
        with run.timed(f"{name}_push"):
            _push(ws, build, repo)
    return build


def _build(run, ws, *flags):
    """Also notes the peak memory of the largest process, which bounds that of each worker."""
    words = [sys.executable, "-m", "drydock", "build", "--target", run.target, "--cache", ws.cache.root, *flags]
    with subprocess.Popen(words, cwd=ws.project.root, stdout=sys.stderr) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(os.waitstatus_to_exitcode(status))
    run.bytes["worker_memory"] = max(run.bytes.get("worker_memory", 0), usage.ru_maxrss << 10)
    return build_records.latest(ws, run.target)


def _push(ws, build, repo):
    """The transfer alone: `drydock push` would want a smoke result first."""
    push_image(ws.store, images.stored(ws, build), repo, [build.vllm_version], ws.settings, ws.report)
    push_image(ws.store, ws.store.image(build.runtime.digest), repo, [build.runtime.tag], ws.settings, ws.report)


@contextmanager
def _signed_stage(ws, build, repo, folder):
    """A build takes a registry's runtime stage only on a trusted signature."""
    with patch.dict(os.environ, COSIGN_PASSWORD="", DRYDOCK_TRUST_KEY=str(folder / "cosign.pub")):
        subprocess.run(["cosign", "generate-key-pair"], cwd=folder, check=True)
        with Remote(Repository.parse(repo), ws.settings, ws.report, write=True) as remote:
            push_stage(ws, remote, build, Signer(str(folder / "cosign.key")), None)
        yield


def _size(layers):
    return sum(layer.size for layer in layers)
