"""Solves a conda environment for a Linux platform, whatever this host is."""

import asyncio
import re
import threading
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import rattler
from rattler import exceptions
from rattler.networking import AddHeadersMiddleware, Client

from drydock.errors import CheckError, InputError
from drydock.util.download import Web
from drydock.util.redaction import public_url
from drydock.util.retries import TransientError

_READ_FACTOR = 10


class PatientLoop(asyncio.SelectorEventLoop):
    """Closes only once rattler's thread has left it. Python crashes if it exits while that thread awaits the GIL."""

    def __init__(self) -> None:
        super().__init__()
        self._visited = threading.RLock()

    def call_soon_threadsafe(self, *arguments: Any, **options: Any) -> asyncio.Handle:  # type: ignore[override]
        with self._visited:
            return super().call_soon_threadsafe(*arguments, **options)

    def close(self) -> None:
        with self._visited:
            super().close()


def solve(
    channel: Web, specs: Sequence[str], subdir: str, glibc: str, before: datetime
) -> list[rattler.RepoDataRecord]:
    site, retries = channel.site, channel.retries
    system = {"__glibc": glibc, "__unix": "0", "__linux": "4.18"}
    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in system.items()
    ]
    host, headers = site.url.split("/")[2].rsplit(":", 1)[0], site.authorization(site.url)
    # rattler's limit is for a whole request, and a channel's listing may be tens of megabytes.
    seconds = max(int(retries.seconds * _READ_FACTOR), 1)
    client = Client([AddHeadersMiddleware(lambda to, _path: headers if to == host else None)], timeout=seconds)

    def attempt() -> list[rattler.RepoDataRecord]:
        gateway = rattler.Gateway(cache_dir=channel.cache.folder("repodata"), client=client)
        solving = rattler.solve(
            [rattler.Channel(site.url)],
            specs,
            gateway=gateway,
            platforms=[rattler.Subdir(subdir), rattler.Subdir("noarch")],
            virtual_packages=virtual,
            exclude_newer=before,
            channel_relations="disabled",
        )
        try:
            with asyncio.Runner(loop_factory=PatientLoop) as runner:
                return runner.run(solving)
        except exceptions.GatewayError as error:
            channel.size(
                f"{site.url}noarch/repodata.json"
            )  # Names refused credentials or a certificate, if that is it.
            raise TransientError(str(error).replace(site.url, public_url(site.url)).splitlines()[0]) from None

    try:
        return retries.retry(attempt, public_url(site.url), "read the conda channel", channel.report.warn)
    except exceptions.InvalidMatchSpecError as error:
        raise InputError(f"One of {', '.join(specs)} is not a conda requirement: {error}.") from None
    except exceptions.SolverError as error:
        fix = "Check the target's python, cuda.version, overrides and as_of."
        raise CheckError(
            f"{public_url(site.url)} can't supply {', '.join(specs)} for {subdir}:\n{error}".strip(), fix
        ) from None


def without_python_packages(
    records: Sequence[rattler.RepoDataRecord], specs: Sequence[str]
) -> list[rattler.RepoDataRecord]:
    """Keeps what `specs` name, and the libraries that those need."""
    needs = {record.name.normalized: [_name(spec) for spec in record.depends] for record in records}
    libraries = {name for name, needed in needs.items() if "python" not in needed}
    kept = [_name(spec) for spec in specs]
    for name in kept:
        kept += libraries.intersection(needs[name]).difference(kept)
    return [record for record in records if record.name.normalized in kept]


def _name(spec: str) -> str:
    return re.split(r"[\s<>=!~\[]", spec)[0]
