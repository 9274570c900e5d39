"""A warm image's entrypoint: copies the shipped compile caches to where they can grow, and runs the next one."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path

LIVE_VARIABLE = "DRYDOCK_COMPILE_CACHES"


def cpu_flags(cpu_info: str) -> set[str]:
    lines = cpu_info.splitlines()
    return set(next((line for line in lines if line.startswith(("flags", "Features"))), "").partition(":")[2].split())


def seed(shipped: Path, live: Path) -> str:
    """Returns why the server must start cold, or nothing."""
    # torch compiles for a CPU with -march=native, and its cache key does not say what that meant.
    if missing := set((shipped / "cpu-flags").read_text().split()) - cpu_flags(Path("/proc/cpuinfo").read_text()):
        return f"this CPU lacks {min(missing)}"
    try:
        if not live.exists():
            # In one step, so that a container that is killed and restarted never finds half a file.
            with tempfile.TemporaryDirectory(dir=live.parent) as partial:
                shutil.copytree(shipped / "caches", Path(partial, "caches"))
                Path(partial, "caches").rename(live)
        return "" if live.stat().st_uid == os.getuid() else f"{live} belongs to another user"
    except OSError as error:
        return f"they can't be copied to {live}: {error.strerror or type(error).__name__}"


def main() -> None:
    live = os.environ[LIVE_VARIABLE]
    if reason := seed(Path(__file__).parent, Path(live)):
        print(f"drydock: starting without the image's compile caches, because {reason}.", file=sys.stderr, flush=True)
        for name in [name for name, value in os.environ.items() if value.startswith(live)]:
            del os.environ[name]
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
