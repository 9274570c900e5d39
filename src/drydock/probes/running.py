"""Looks at a server that someone else started. It is sent as one argument, so it imports nothing of drydock's."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

_MODULES = ("vllm.entrypoints.openai.api_server", "vllm.entrypoints.cli.main")


def _arguments(words: list[str]) -> list[str] | None:
    for at, word in enumerate(words[:4]):
        if word == _MODULES[0]:
            return words[at + 1 :]
        if word.rpartition("/")[2] in ("vllm", _MODULES[1]) and words[at + 1 : at + 2] == ["serve"]:
            return words[at + 2 :]
    return None


def server() -> dict[str, Any] | None:
    """As it runs, after every shell and wrapper has had its say."""
    for folder in sorted(Path("/proc").glob("[0-9]*"), key=lambda path: int(path.name)):
        with suppress(OSError):
            words = os.fsdecode((folder / "cmdline").read_bytes()).split("\0")[:-1]
            if (arguments := _arguments(words)) is not None:
                pairs = os.fsdecode((folder / "environ").read_bytes()).split("\0")
                env = dict(pair.partition("=")[::2] for pair in pairs if pair)
                return {"arguments": arguments, "env": env, "cwd": str((folder / "cwd").resolve())}
    return None


def machine() -> str:
    return os.uname().machine


def text(path: str) -> str:
    return Path(path).read_text(encoding="utf-8")


def model(name: str, revision: str, cache: str) -> dict[str, Any] | None:
    """Where a folder or a Hub id leads, with the names of the files there and the shards of each index."""
    folder, commit = Path(name), None
    if not folder.is_dir():
        home = Path(cache, "models--" + name.replace("/", "--"))
        commit = ref.read_text().strip() if (ref := home / "refs" / revision).is_file() else revision
        if not (folder := home / "snapshots" / commit).is_dir():
            return None
    names = [str(path.relative_to(folder)) for path in [*folder.glob("*"), *folder.glob("*/*")] if path.is_file()]
    indexes = {each: json.loads((folder / each).read_bytes()) for each in names if each.endswith(".index.json")}
    shards = {each: sorted(set(index.get("weight_map", {}).values())) for each, index in indexes.items()}
    return {"folder": str(folder), "commit": commit, "names": names, "shards": shards}


def hashes(folder: str, names: list[str]) -> dict[str, str]:
    os.nice(19)  # The pod is serving.
    found = {}
    for name in names:
        with suppress(OSError), Path(folder, name).open("rb") as file:
            digest = hashlib.sha256()
            while chunk := file.read(1 << 20):
                digest.update(chunk)
            found[name] = digest.hexdigest()
    return found


if __name__ == "__main__":
    question, *given = json.loads(sys.argv[1])
    json.dump(globals()[question](*given), sys.stdout)
