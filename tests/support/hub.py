"""A Hub on loopback, which can be told to misbehave, and tiny models to put on it."""

import hashlib
import json
import math
import random
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.support.index import Request, Server, _Handler

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 256,
    "max_position_embeddings": 2048,
    "torch_dtype": "bfloat16",
}


def safetensors_file(shapes, seed=0):
    """BF16 tensors of these shapes, full of noise."""
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, shape in shapes.items():
        begin, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": list(shape), "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + random.Random(seed).randbytes(end)


def shard_name(number, count=2):
    return f"model-{number:05}-of-{count:05}.safetensors"


def tiny_model(shards=2, rows=64):
    """Each file's content, by name."""
    index = {f"model.layers.{number}.mlp.up_proj.weight": shard_name(number + 1, shards) for number in range(shards)}
    files = {shard: safetensors_file({tensor: (rows, 64)}, seed=shard) for tensor, shard in index.items()}
    texts = {
        "config.json": CONFIG,
        "tokenizer.json": {"version": "1.0"},
        "tokenizer_config.json": {"chat_template": "{{ messages }}"},
        "model.safetensors.index.json": {"weight_map": index},
    }
    return files | {name: json.dumps(value).encode() for name, value in texts.items()}


def write_model(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def _git_hash(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def _entry(name, content):
    entry = {"type": "file", "path": name, "size": len(content), "oid": _git_hash(content)}
    if name.endswith((".safetensors", ".bin")):
        large = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
        entry |= {"oid": _git_hash(b"a pointer to " + content), "lfs": large}
    return entry


@dataclass
class MockHub(Server):
    """`fail` matches the paths /api/..., /<id>/resolve/... and, for a large file's bytes, /cdn/<hash>/<name>."""

    home: Path | None = None
    details: tuple = ("info", "tree")
    """Which listings give sizes and hashes."""
    gated: dict = field(default_factory=dict)
    """The token that may read each gated repository."""
    commits: dict = field(default_factory=dict)

    def __enter__(self):
        super().__enter__()
        self._http.RequestHandlerClass = _HubHandler
        self.cdn = Server(content=self.content, stalled=self.stalled, _faults=self._faults).__enter__()
        return self

    def __exit__(self, *_):
        self.cdn.__exit__()
        super().__exit__()

    @property
    def env(self):
        places = {"HF_ENDPOINT": self.origin, "HF_HOME": str(self.home), "HF_HUB_CACHE": str(self.home / "hub")}
        return places | {"HF_HUB_OFFLINE": "0", "HF_TOKEN": "", "HF_HUB_DISABLE_TELEMETRY": "1"}

    def publish(self, repository, files, branch="main"):
        """Returns the commit."""
        entries = {name: _entry(name, content) for name, content in files.items()}
        commit = _git_hash(json.dumps(entries).encode())
        self.commits[repository, branch] = self.commits[repository, commit] = commit, files, entries
        return commit

    def snapshot(self, repository, revision="main"):
        commit = self.commits[repository, revision][0]
        return self.home / "hub" / f"models--{repository.replace('/', '--')}" / "snapshots" / commit


class _HubHandler(_Handler):
    def do_GET(self):
        hub, path = self.server.owner, unquote(self.path.partition("?")[0])
        hub.requests.append(Request(path, self.headers["Range"], self.headers["Authorization"]))
        if isinstance(fault := hub._fault(path), int):
            return self._head(fault, {"Retry-After": "0"})
        found = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)/(revision|tree|resolve)/([^/]+)/?(.*)", path)
        repository, kind, revision, name = found.groups() if found else [None] * 4
        if (repository, revision) not in hub.commits:
            known = any(repository == other for other, _ in hub.commits)
            return self._head(404, {"X-Error-Code": "RevisionNotFound" if known else "RepoNotFound"})
        commit, files, entries = hub.commits[repository, revision]
        if kind == "resolve":
            if repository in hub.gated and self.headers["Authorization"] != f"Bearer {hub.gated[repository]}":
                return self._head(403 if self.headers["Authorization"] else 401, {"X-Error-Code": "GatedRepo"})
            if name not in files:
                return self._head(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
            return self._file(commit, entries[name], files[name], fault)
        if kind == "tree" and "tree" not in hub.details:
            return self._head(404)
        siblings = [_sibling(entry, "info" in hub.details) for entry in entries.values()]
        answer = list(entries.values()) if kind == "tree" else {"id": repository, "sha": commit, "siblings": siblings}
        return self._send(json.dumps(answer).encode(), "application/json", fault)

    do_HEAD = do_GET
    _more = {}

    def _file(self, commit, entry, content, fault):
        hub = self.server.owner
        if large := entry.get("lfs"):
            # As the Hub does, send a large file's reader on to a signed URL on another host.
            hub.content[path := f"/cdn/{large['oid']}/{entry['path']}"] = content
            location = f"{hub.cdn.origin.replace('127.0.0.1', 'localhost')}{path}?Signature=signed-secret"
            linked = {"X-Linked-Etag": f'"{large["oid"]}"', "X-Linked-Size": len(content)}
            return self._head(302, {"Location": location, "X-Repo-Commit": commit} | linked)
        self._more = {"ETag": f'"{entry["oid"]}"', "X-Repo-Commit": commit}
        return self._send(content, "application/octet-stream", fault)

    def _head(self, status, headers=None):
        super()._head(status, self._more | (headers or {}))


def _sibling(entry, detailed):
    sibling = {"rfilename": entry["path"]}
    if detailed:
        sibling |= {"size": entry["size"], "blobId": entry["oid"]}
    if detailed and (large := entry.get("lfs")):
        sibling["lfs"] = large | {"sha256": large["oid"]}
    return sibling


def use_in_process(hub, monkeypatch):
    """The library read its settings when it was imported."""
    from huggingface_hub import constants

    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.origin)
    settings = {"ENDPOINT": hub.origin, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(hub.home / "hub")}
    settings |= {"HF_TOKEN_PATH": str(hub.home / "token"), "HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True}
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    for name, value in hub.env.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty Hub and an empty HF_HOME, for steps called directly and for the processes that the test starts."""
    with MockHub(home=tmp_path / "hf home") as server:
        use_in_process(server, monkeypatch)
        yield server
