"""A workload as a pod that passes the `restricted` Pod Security level."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from drydock.hardware.run_settings import run_settings
from drydock.oci import Json
from drydock.project.cluster import PodSettings
from drydock.serving.workload import Workload

MAIN = "vllm"
_NON_ROOT = 2000
_OWN_ADDRESS = "VLLM_HOST_IP"
_DISK = "ephemeral-storage"
_GIB = 1 << 30


@dataclass
class Storage:
    """A pod's volumes, and the init containers that fill them."""

    volumes: list[Json] = field(default_factory=list)
    mounts: list[Json] = field(default_factory=list)
    """Every container gets them all."""
    steps: list[Json] = field(default_factory=list)
    disk: int = 0
    """The bytes that will be put in its empty folders."""

    def add(self, name: str, path: str, source: Json | None = None) -> None:
        """With no source, it is an empty folder that the pod may write to."""
        self.volumes.append({"name": name, **(source or {"emptyDir": {}})})
        self.mounts.append({"name": name, "mountPath": path, "readOnly": bool(source)})


def container(name: str, image: str, command: Sequence[str], env: Mapping[str, str] = {}) -> Json:
    variables = [{"name": key, "value": value} for key, value in env.items()]
    return {"name": name, "image": image, **dollars_doubled({"command": list(command), "env": variables})}


def pod_spec(workload: Workload, settings: PodSettings, storage: Storage, image_user: str) -> Json:
    identity, home = _identity(workload.user, image_user, settings.assigned_uid)
    shm = {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": f"{workload.settings.shm_gib}Gi"}}
    shared = {
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}, *storage.mounts],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    main = container(MAIN, workload.image, workload.entrypoint, {**home, **workload.env})
    main |= {"args": dollars_doubled(workload.command()), "resources": _resources(settings, workload)}
    if workload.placement.nodes > 1 and _OWN_ADDRESS not in workload.env:
        # vLLM guesses it from the route to the internet. With no such route, the ranks wait for each other for ever.
        main["env"].append({"name": _OWN_ADDRESS, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}})
    if storage.disk and _DISK not in settings.requests | settings.limits:
        # Without it, the scheduler may choose a node that then evicts the pod. The spare GiB is for logs and caches.
        main["resources"].setdefault("requests", {})[_DISK] = f"{math.ceil(storage.disk * 1.1 / _GIB) + 1}Gi"
    groups = {"supplementalGroups": _groups(workload, settings)}
    pod = {
        "nodeSelector": settings.node_selector,
        "tolerations": settings.toleration_tables(),
        "runtimeClassName": settings.runtime_class,
        "serviceAccountName": settings.service_account,
        "imagePullSecrets": [{"name": name} for name in settings.pull_secrets],
        "securityContext": {
            "runAsNonRoot": True,
            **identity,
            **filled(groups),
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "initContainers": [filled(step | {"resources": _resources(settings)} | shared) for step in storage.steps],
        "containers": [filled(main | shared)],
        "volumes": [shm, *storage.volumes],
    }
    # A Service called vllm would otherwise set VLLM_PORT to a URL, on which vLLM fails.
    return {"enableServiceLinks": False, "automountServiceAccountToken": False, **filled(pod)}


def _identity(user: str | None, image_user: str, assigned: bool) -> tuple[Json, dict[str, str]]:
    """Who the pod runs as, and the variables that make up for an account that it then lacks."""
    # The kubelet can check runAsNonRoot only for a user given by number.
    numbered = r"([1-9]\d*)(?::(\d+))?(?::.*)?"
    if found := re.fullmatch(numbered, user or ""):
        return {} if assigned else {"runAsUser": int(found[1]), "runAsGroup": int(found[2] or 0)}, {}
    if re.fullmatch(numbered, image_user):
        return {}, {}
    return {} if assigned else {"runAsUser": _NON_ROOT}, {"HOME": "/tmp", "USER": "vllm"}


def _groups(workload: Workload, settings: PodSettings) -> list[int]:
    """A device plugin passes AMD's nodes with the host's owners, and a pod can name groups only by number."""
    if settings.groups or not workload.settings.groups:
        return settings.groups
    seen = {gid for device in workload.placement.accelerators for gid in device.gids}
    return sorted(seen) or workload.settings.usual_gids


def _resources(settings: PodSettings, workload: Workload | None = None) -> Json:
    """Only a workload that was placed on devices holds any. A limit of the user's outranks the recipe's count."""
    devices = {family.kubernetes_resource for family in run_settings().family.values()}
    requests, limits = (
        {name: amount for name, amount in table.items() if name not in devices}
        for table in (settings.requests, settings.limits)
    )
    if workload and (name := workload.settings.kubernetes_resource):
        count = settings.limits.get(name) or settings.requests.get(name) or workload.placement.devices_per_node
        return filled({"requests": requests, "limits": {**limits, name: count}})
    return filled({"requests": requests, "limits": limits})


def filled(table: Json) -> Json:
    return {key: value for key, value in table.items() if value}


def dollars_doubled(value: Any) -> Any:
    """compose expands `$NAME` and Kubernetes `$(NAME)`. Both read `$$` as one `$`."""
    if isinstance(value, dict):
        return {key: dollars_doubled(item) for key, item in value.items()}
    if isinstance(value, list):
        return [dollars_doubled(item) for item in value]
    return value.replace("$", "$$") if isinstance(value, str) else value
