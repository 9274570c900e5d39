from __future__ import annotations

from typing import TYPE_CHECKING

from drydock.cli.command import Outcome, command

if TYPE_CHECKING:
    from drydock.project.workspace import Workspace


@command(
    "build",
    mirror="A Debian mirror (DRYDOCK_DEBIAN_MIRROR).",
    platform="linux/amd64 or linux/arm64. Default: the host's.",
)
def base(ws: Workspace, mirror: str = "", platform: str = "") -> Outcome:
    """Bootstrap a Debian base, for a host that reaches no image registry.

    Needs mmdebstrap and a Debian mirror. Targets on the default base then use it, unless their lock fixes a digest.

        drydock base --mirror https://mirror.example.com/debian
    """
    from drydock.build.runtime.bootstrap import bootstrap

    image = bootstrap(ws, mirror or ws.settings.debian_mirror, platform)
    ws.report.info("A target that was built on an earlier bootstrap moves to this one with `lock --upgrade base`.")
    return Outcome({"image": image}, [image])
