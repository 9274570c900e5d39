"""Chooses and checks the base image."""

import re
from dataclasses import dataclass

from packaging.version import Version

from drydock.build.runtime.bootstrap import BOOTSTRAPPED, bootstrapped
from drydock.build.runtime.emulator import cannot_run, runnable
from drydock.build.runtime.package_managers import package_manager
from drydock.build.runtime.render import base_reference
from drydock.engine import RunSpec
from drydock.engine.client import SLOW
from drydock.errors import HostError, InputError
from drydock.hardware.platforms import Platform
from drydock.project.lock_file import Lock
from drydock.project.target import DEFAULT_BASE, ImageName, Target
from drydock.project.workspace import Workspace
from drydock.schema import Model, fingerprint
from drydock.settings import Settings
from drydock.util import files, process


@dataclass(frozen=True)
class ChosenBase:
    reference: str
    identity: str
    """What the runtime stage is keyed by."""

    @property
    def digest(self) -> str | None:
        return self.reference.partition("@")[2] or None


class _Flag(Model):
    base: ImageName


def override(settings: Settings) -> str | None:
    given = settings.base
    return files.parse(_Flag, {"base": given}, "--base").base if given else None


def choose(ws: Workspace, target: Target, lock: Lock) -> ChosenBase:
    reference = override(ws.settings) or base_reference(target, lock)
    own = bootstrapped(ws, target.platform)
    if reference == DEFAULT_BASE and not ws.engine.inspect(reference) and ws.engine.inspect(own):
        ws.report.info(f"The lock fixes no digest of {reference}, so {own} is used in its place.")
        reference = own
    # No two bootstraps give the same bytes, so like the OS packages a bootstrapped base counts by name.
    if reference in (BOOTSTRAPPED, own):
        return ChosenBase(own, BOOTSTRAPPED)
    return ChosenBase(reference, reference if "@" in reference else fingerprint(_fetch(ws, reference, target.platform)))


def check(ws: Workspace, target: Target, base: ChosenBase) -> None:
    """Have the base in the engine, and refuse one that the template can't build on."""
    _fetch(ws, base.reference, target.platform)
    manager = package_manager(target)
    spec = RunSpec(base.reference, ["--help"], entrypoint=manager.program, user="0")
    done = ws.engine.run(runnable(ws, target.platform, spec), timeout=120)
    if "exec format error" in done.stderr.lower():
        raise cannot_run(ws, target.platform)
    if done.returncode in (126, 127) and "not found" not in done.stderr and "no such file" not in done.stderr.lower():
        raise process.failure(done)
    if done.returncode:
        raise InputError(
            f"The base {base.reference} has no working {manager.program}.\n{process.tail(done, 3)}",
            'Name a base that has apt, dnf or microdnf, and say which in the target, as in package_manager = "dnf".',
        )
    # The default suits every current Debian and Ubuntu, but not Red Hat's 8 and 9.
    if manager.packages == "rpm":
        _check_glibc(ws, target, base)


def _check_glibc(ws: Workspace, target: Target, base: ChosenBase) -> None:
    spec = RunSpec(base.reference, ["GNU_LIBC_VERSION"], entrypoint="getconf", user="0")
    found = re.search(r"\d+\.\d+", ws.engine.run(runnable(ws, target.platform, spec), timeout=120).stdout)
    if found and Version(found[0]) < Version(target.glibc):
        raise InputError(
            f"The base {base.reference} has glibc {found[0]}, and {target.name} takes wheels for up to {target.glibc}.",
            f'Set glibc = "{found[0]}" in the target, and lock it again.',
        )


def _fetch(ws: Workspace, reference: str, platform: Platform) -> list[str]:
    found = ws.engine.inspect(reference)
    if not found and reference != bootstrapped(ws, platform):
        with ws.report.task(f"Pulling {reference}"):
            done = ws.engine.call("pull", f"--platform={platform}", "--", reference, timeout=SLOW, check=False)
        if not (found := ws.engine.inspect(reference)):
            raise HostError(
                f"Can't pull the base {reference}:\n{process.tail(done, 3)}",
                f"Log in, or name a mirror with --base. With no registry, run `drydock base` and use {BOOTSTRAPPED}.",
            )
    if not found:
        raise HostError(f"{ws.engine.name} has no {reference}.", f"Make it with `drydock base --platform {platform}`.")
    if found.platform != platform:
        raise InputError(f"The base {reference} is for {found.platform}, and the target for {platform}.")
    return found.diff_ids
