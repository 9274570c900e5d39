"""`run.toml`: what a server's container needs on each accelerator family."""

from functools import cache

from drydock.schema import Document, Environment, EnvName, Family, Model
from drydock.util.files import load_data


class FamilySettings(Model):
    shm_gib: int
    visible_devices: list[list[EnvName]] = []
    """Each step narrows the host's devices, by the first of its variables that is set."""
    whole_host: bool = False
    """The runtime takes every chip of the host, so none can be chosen."""
    cdi_kind: str | None = None
    """Set where a vendor's toolkit injects the devices. Otherwise their nodes are passed."""
    nodes: list[str] = []
    """What to pass when the settings are printed on a host that has no such device."""
    groups: list[str] = []
    usual_gids: list[int] = []
    """A guess at their numbers, for a pod whose node nobody has asked."""
    privileged: bool = False
    host_network: bool = False
    lock_memory: bool = False
    compile_cache_env: EnvName | None = None
    """The variable that names a folder worth keeping between runs."""
    kubernetes_resource: str | None = None


class RunSettings(Document):
    env: Environment
    loopback_env: Environment
    family: dict[Family, FamilySettings]


@cache
def run_settings() -> RunSettings:
    return load_data(RunSettings, "run.toml")
