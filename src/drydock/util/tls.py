"""The one TLS set-up, for indexes and registries alike."""

import os
import ssl
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import httpx2

from drydock.errors import HostError

_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT")


def context(files: Iterable[Path] = ()) -> ssl.SSLContext:
    """Trusts the system's authorities, the user's bundle and each `*.crt`, and offers each `*.cert` and its key."""
    return _context(next(filter(None, map(os.environ.get, _BUNDLE_VARIABLES)), None), tuple(files))


@cache
def _context(bundle: str | None, files: tuple[Path, ...]) -> ssl.SSLContext:
    try:
        made = httpx2.create_ssl_context()
        if bundle:
            made.set_default_verify_paths()
            made.load_verify_locations(bundle)
    except OSError as error:
        fix = f"Check {', '.join(_BUNDLE_VARIABLES)}."
        raise HostError(f"Can't read certificates from {bundle}: {error}.", fix) from None
    # Python 3.13 refuses many company authorities that pip, Docker and podman accept.
    made.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for file in files:
        try:
            if file.suffix == ".crt":
                made.load_verify_locations(file)
            elif file.suffix == ".cert":
                made.load_cert_chain(file, file.with_suffix(".key"), password="")
        except OSError as error:
            raise HostError(f"Can't use the certificate {file}: {error}.") from None
    return made


def failure(error: BaseException | None) -> ssl.SSLError | None:
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    return error if isinstance(error, ssl.SSLError) else None
