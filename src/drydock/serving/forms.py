"""A server's settings as text for podman, Docker, compose or Kubernetes. Users' values stay text in each."""

import math
import re
import shlex
from dataclasses import replace
from typing import Any

import yaml

from drydock.engine import run_arguments
from drydock.serving.launch import Launch
from drydock.serving.run_spec import run_spec

_PROBE_SECONDS = 10
_NON_ROOT = 2000


def shell(launch: Launch, name: str, engine: str, rootless: bool) -> str:
    """No `--rm`: a container that crashed keeps its log."""
    spec = run_spec(launch, engine, rootless)
    lines = [[engine, "run", "--detach", f"--name={name}"]]
    lines += [[word] for word in run_arguments(replace(spec, command=()), engine)]
    for position, word in enumerate(spec.command):
        if word.startswith("--") or not position:
            lines.append([])
        lines[-1].append(word)
    return " \\\n  ".join(shlex.join(line) for line in lines) + "\n"


def compose(launch: Launch, name: str) -> str:
    settings = launch.settings
    names = launch.device_names()
    gpus = {"count": "all"} if names == ["all"] else {"device_ids": names}
    reservation = {"devices": [{"driver": "nvidia", **gpus, "capabilities": ["gpu"]}]}
    service = {
        "image": launch.image,
        "entrypoint": list(launch.entrypoint),
        "command": launch.command(),
        "user": launch.user,
        "environment": dict(launch.env) | dict.fromkeys(launch.secrets),
        "volumes": [
            {"type": "bind", "source": str(mount.source), "target": mount.target, "read_only": mount.read_only}
            for mount in launch.mounts
        ],
        "network_mode": launch.network,
        "ports": not launch.network and [f"{launch.address}:{launch.listens_on.port}"],
        "shm_size": f"{settings.shm_gib}g",
        "pids_limit": -1,
        "security_opt": ["label=disable"],
        "privileged": settings.privileged,
        "ulimits": settings.lock_memory and {"memlock": -1},
        "devices": not settings.privileged and [f"{node}:{node}" for node in launch.nodes()],
        "group_add": launch.groups(),
        "deploy": settings.cdi_kind and {"resources": {"reservations": reservation}},
    }
    return _yaml(_dollars_doubled({"services": {name: _filled(service)}}))


def kubernetes(launch: Launch, name: str, *, image_user: str, ready_seconds: int, weights: dict[str, Any]) -> str:
    """A Deployment and its Service. `weights` is the volume source for the model, where not a path on the node."""
    settings, listens_on = launch.settings, launch.listens_on
    labels = {"app.kubernetes.io/name": name}
    volumes: list[dict[str, Any]] = [
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": f"{settings.shm_gib}Gi"}}
    ]
    mounts: list[dict[str, Any]] = [{"name": "shm", "mountPath": "/dev/shm"}]
    for number, mount in enumerate(launch.mounts):
        on_node = {"hostPath": {"path": str(mount.source), "type": "Directory"}}
        source: dict[str, Any] = (weights or on_node) if mount.read_only else {"emptyDir": {}}
        volume = f"{'weights' if mount.read_only else 'cache'}-{number}"
        volumes.append({"name": volume, **source})
        mounts.append({"name": volume, "mountPath": mount.target, "readOnly": mount.read_only})
    # The kubelet can check runAsNonRoot only for a user given by number.
    numbered = re.fullmatch(r"[1-9]\d*(:.*)?", image_user)
    env = ({} if numbered else {"HOME": "/tmp", "USER": "vllm"}) | dict(launch.env)
    health = {"path": "/health", "port": "http"}
    if listens_on.host not in ("0.0.0.0", "::"):
        health["host"] = listens_on.host
    probe = {"httpGet": health, "periodSeconds": _PROBE_SECONDS, "timeoutSeconds": _PROBE_SECONDS}
    count = launch.placement.serving.device_count()
    container = {
        "name": "vllm",
        "image": launch.image,
        "command": _dollars_doubled(list(launch.entrypoint)),
        "args": _dollars_doubled(launch.command()),
        "env": [{"name": key, "value": _dollars_doubled(value)} for key, value in env.items()]
        + [{"name": key, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}} for key in launch.secrets],
        "ports": [{"name": "http", "containerPort": listens_on.port}],
        "resources": settings.kubernetes_resource and {"limits": {settings.kubernetes_resource: count}},
        "volumeMounts": mounts,
        "startupProbe": probe | {"failureThreshold": math.ceil(ready_seconds / _PROBE_SECONDS)},
        "readinessProbe": probe,
        "livenessProbe": probe | {"failureThreshold": 6},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        # A Service called vllm would otherwise set VLLM_PORT to a URL, on which vLLM fails.
        "enableServiceLinks": False,
        "automountServiceAccountToken": False,
        **({"hostNetwork": True} if launch.network else {}),
        "securityContext": {
            "runAsNonRoot": True,
            **({} if numbered else {"runAsUser": _NON_ROOT}),
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [_filled(container)],
        "volumes": volumes,
    }
    metadata = {"name": name, "labels": labels}
    deployment = {
        "replicas": 1,
        "strategy": {"type": "Recreate"},  # A rolling update would wait for devices that the old pod holds.
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    service = {"selector": labels, "ports": [{"name": "http", "port": launch.address.port, "targetPort": "http"}]}
    return _yaml(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
    )


def service_name(recipe: str) -> str:
    """A DNS label, which every form accepts."""
    return re.sub(r"[^a-z0-9]+", "-", f"vllm-{recipe.lower()}")[:63].rstrip("-")


def _filled(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value}


def _dollars_doubled(value: Any) -> Any:
    """compose expands `$NAME` and Kubernetes `$(NAME)`. Both read `$$` as one `$`."""
    if isinstance(value, dict):
        return {key: _dollars_doubled(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_dollars_doubled(item) for item in value]
    return value.replace("$", "$$") if isinstance(value, str) else value


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # PyYAML leaves `1e3` and `y` bare, which Go's parsers read as a number and as true.
    plain = re.fullmatch(r"(--)?[A-Za-z/][\w./:@=-]+", text, re.ASCII)
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=None if plain else '"')


_Dumper.add_representer(str, _text)


def _yaml(*documents: dict[str, Any]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=1 << 16)
