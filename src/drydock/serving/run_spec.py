"""A workload in the terms of podman and Docker."""

from drydock.engine import RunSpec
from drydock.serving.launch import Launch, Workload


def run_spec(workload: Workload, engine: str, rootless: bool) -> RunSpec:
    options = device_options(workload, engine, rootless) + [f"--env={name}" for name in workload.secrets]
    if isinstance(workload, Launch) and workload.network is None:
        options.append(f"--publish={workload.address}:{workload.listens_on.port}")
    return RunSpec(
        image=workload.image,
        entrypoint=workload.entrypoint[0] if workload.entrypoint else None,
        command=[*workload.entrypoint[1:], *workload.command()],
        env=workload.env,
        mounts=workload.mounts,
        user=workload.user,
        network=workload.network,
        options=options,
    )


def device_options(workload: Workload, engine: str, rootless: bool) -> list[str]:
    """Only the chosen devices enter the container, so there they number from 0."""
    settings = workload.settings
    # SELinux would keep the container from the devices and the weights, unless they were relabelled.
    options = ["--security-opt=label=disable", f"--shm-size={settings.shm_gib}g"]
    if engine == "podman":
        options.append("--pids-limit=-1")  # Its default is 2,048 tasks, and vLLM starts threads for every core.
    if settings.privileged:
        options.append("--privileged")
    elif not settings.cdi_kind:
        options += [f"--device={node}" for node in workload.nodes()]
    elif engine == "podman":
        options += [f"--device={settings.cdi_kind}={name}" for name in workload.device_names()]
    elif workload.device_names() == ["all"]:
        options.append("--gpus=all")
    else:
        # Docker reads the value as CSV, so a list needs quotes of its own.
        options.append(f'--gpus="device={",".join(workload.device_names())}"')
    if settings.groups and engine == "podman" and rootless:
        options.append("--group-add=keep-groups")
    else:
        options += [f"--group-add={group}" for group in workload.groups()]
    if settings.lock_memory and not rootless:
        options.append("--ulimit=memlock=-1:-1")
    return options
