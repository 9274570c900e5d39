"""One description of a server's container, and each engine's arguments for it."""

import grp
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from drydock.engine import Mount, RunSpec
from drydock.hardware.run_settings import FamilySettings, run_settings
from drydock.serving.placement import Placement

PORT = 8000
LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Address:
    """Where the host's users reach the server."""

    host: str = LOOPBACK
    port: int = PORT

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Launch:
    image: str
    placement: Placement
    entrypoint: Sequence[str] = ()
    """Replaces the image's own, where that does not start vLLM."""
    arguments: Sequence[str] = ()
    """The model and its flags, without the address."""
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Sequence[str] = ()
    """Variables that the engine copies from its own environment, so that no command line shows their values."""
    mounts: Sequence[Mount] = ()
    user: str | None = None
    network: str | None = None
    """`none`, `host`, or None for the engine's default."""
    address: Address = Address()
    gpus: Sequence[str] = ()
    """Stands in for the placement's devices when the settings are printed for another host."""

    @property
    def settings(self) -> FamilySettings:
        return run_settings().family[self.placement.family]

    @property
    def listens_on(self) -> Address:
        """Behind a published port, the server must listen on the container's outward interface."""
        return self.address if self.network else Address("0.0.0.0")

    def command(self) -> list[str]:
        return [*self.arguments, "--host", self.listens_on.host, "--port", str(self.listens_on.port)]

    def device_names(self) -> list[str]:
        return [str(device.index) for device in self.placement.accelerators] or list(self.gpus)

    def nodes(self) -> list[str]:
        found = [str(node) for device in self.placement.accelerators for node in device.nodes]
        return list(dict.fromkeys(found)) or self.settings.nodes

    def groups(self) -> list[str]:
        """By number where the devices are this host's: the image's `render` group, if any, has another number."""
        if not self.placement.accelerators:
            return self.settings.groups
        numbers = {group.gr_name: group.gr_gid for group in grp.getgrall()} if self.settings.groups else {}
        return [str(numbers[name]) for name in self.settings.groups if name in numbers]


def run_spec(launch: Launch, engine: str, rootless: bool) -> RunSpec:
    options = device_options(launch, engine, rootless) + [f"--env={name}" for name in launch.secrets]
    if launch.network is None:
        options.append(f"--publish={launch.address}:{launch.listens_on.port}")
    return RunSpec(
        image=launch.image,
        entrypoint=launch.entrypoint[0] if launch.entrypoint else None,
        command=[*launch.entrypoint[1:], *launch.command()],
        env=launch.env,
        mounts=launch.mounts,
        user=launch.user,
        network=launch.network,
        options=options,
    )


def device_options(launch: Launch, engine: str, rootless: bool) -> list[str]:
    """Only the chosen devices enter the container, so there they number from 0."""
    settings = launch.settings
    # SELinux would keep the container from the devices and the weights, unless they were relabelled.
    options = ["--security-opt=label=disable", f"--shm-size={settings.shm_gib}g"]
    if engine == "podman":
        options.append("--pids-limit=-1")  # Its default is 2,048 tasks, and vLLM starts threads for every core.
    if settings.privileged:
        options.append("--privileged")
    elif not settings.cdi_kind:
        options += [f"--device={node}" for node in launch.nodes()]
    elif engine == "podman":
        options += [f"--device={settings.cdi_kind}={name}" for name in launch.device_names()]
    elif launch.device_names() == ["all"]:
        options.append("--gpus=all")
    else:
        # Docker reads the value as CSV, so a list needs quotes of its own.
        options.append(f'--gpus="device={",".join(launch.device_names())}"')
    if settings.groups and engine == "podman" and rootless:
        options.append("--group-add=keep-groups")
    else:
        options += [f"--group-add={group}" for group in launch.groups()]
    if settings.lock_memory and not rootless:
        options.append("--ulimit=memlock=-1:-1")
    return options
