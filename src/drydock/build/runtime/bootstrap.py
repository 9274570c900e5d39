"""Makes a minimal Debian from the package archive alone, for a host that reaches no registry."""

from pathlib import Path

from drydock.build.runtime.emulator import Emulator, emulator_for
from drydock.engine import transfer
from drydock.engine.client import SLOW
from drydock.errors import InputError, one_of
from drydock.hardware.platforms import PLATFORMS, Platform
from drydock.project.workspace import Workspace
from drydock.util import process
from drydock.util.redaction import holds_credentials

SUITE = "bookworm"
BOOTSTRAPPED = f"localhost/drydock-base:{SUITE}"

_PATH = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_HOSTS_FILES = 'rm -f "$1/etc/resolv.conf" "$1/etc/hostname"'
"""mmdebstrap copies these two in."""
_MINBASE = ["--variant=minbase", f"--customize-hook={_HOSTS_FILES}"]
_UNPACKED = [
    "--variant=extract",
    "--include=?or(?essential,?priority(required))",
    "--include=apt",
    "--skip=essential/unlink,cleanup/apt/cache",
    f"--extract-hook={_HOSTS_FILES}",
]
"""The same packages, with none of their scripts run."""
_INSTALL = f"""FROM scratch AS unpacked
ADD base.tar /
{_PATH}
RUN ln -s mawk /usr/bin/awk && cd /var/cache/apt/archives \\
 && DEBIAN_FRONTEND=noninteractive dpkg --install --force-depends base-passwd_*.deb *.deb && apt-get clean
FROM scratch
COPY --from=unpacked / /
{_PATH}
"""


def bootstrapped(ws: Workspace, platform: Platform) -> str:
    """An engine holds one image under a name."""
    return BOOTSTRAPPED if platform == ws.engine.platform else f"{BOOTSTRAPPED}-{platform.removeprefix('linux/')}"


def bootstrap(ws: Workspace, mirror: str = "", asked: str = "") -> str:
    if holds_credentials(mirror):
        raise InputError("The mirror's URL holds credentials, which would end up in the image.", "Use one without.")
    if mirror:
        ws.report.warn("With a mirror, only the main suite is used: the base gets no fixes between point releases.")
    platform = one_of("platform", asked or ws.engine.platform, PLATFORMS)
    emulator = emulator_for(ws, platform)
    program = process.require("mmdebstrap", "Install it: apt-get install mmdebstrap debian-archive-keyring")
    with ws.cache.scratch() as scratch, ws.report.task(f"Bootstrapping Debian {SUITE}"):
        options = [*(_UNPACKED if emulator else _MINBASE), f"--architectures={platform.removeprefix('linux/')}"]
        process.run([program, *options, "--", SUITE, "base.tar", *filter(None, [mirror])], timeout=SLOW, cwd=scratch)
        if emulator:
            _install(ws, emulator, scratch, platform)
        else:
            _import(ws, scratch, platform)
    return bootstrapped(ws, platform)


def _import(ws: Workspace, folder: Path, platform: Platform) -> None:
    engine = ws.engine
    foreign = [f"--arch={platform.removeprefix('linux/')}" if engine.name == "podman" else f"--platform={platform}"]
    options = [f"--change={_PATH}", *(foreign if platform != engine.platform else [])]
    process.run([engine.program, "import", *options, "base.tar", bootstrapped(ws, platform)], timeout=SLOW, cwd=folder)


def _install(ws: Workspace, emulator: Emulator, folder: Path, platform: Platform) -> None:
    """mmdebstrap runs foreign scripts only with a binfmt handler."""
    (folder / "Containerfile").write_text(emulator.in_build(_INSTALL, folder))
    if (done := transfer.build(ws.engine, folder, bootstrapped(ws, platform), platform, network=False)).returncode:
        raise process.failure(done)
