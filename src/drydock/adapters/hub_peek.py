"""Reads the start of a Hub file by range request, and keeps nothing."""

from pathlib import Path

import httpx2
from huggingface_hub import constants, get_session, get_token, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError

from drydock.adapters.retries import Patience, RefusedError, TransientError
from drydock.ground.errors import HostError, InputError
from drydock.ground.progress import Reporter


def cached_folder(repository: str, revision: str, filename: str) -> Path | None:
    """The snapshot in the Hub cache that holds this file."""
    try:
        found = try_to_load_from_cache(repository, filename, revision=revision)
    except HFValidationError as error:
        raise InputError(f"{repository!r} is not a Hub id: {error}") from None
    return Path(found).parent if isinstance(found, str) else None


def peek(repository: str, revision: str, report: Reporter, filename: str, count: int) -> bytes | None:
    """Up to `count` bytes, or None if there is no such file."""
    if constants.is_offline_mode():
        fix = "Run `drydock weights` where the Hub can be reached, or unset HF_HUB_OFFLINE."
        raise HostError(f"The Hub cache lacks {repository}, and HF_HUB_OFFLINE is set.", fix)
    url, patience = hf_hub_url(repository, filename, revision=revision), Patience.from_environment()
    headers = {"Range": f"bytes=0-{count - 1}", "Accept-Encoding": "identity"}
    if not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN and (token := get_token()):
        headers["Authorization"] = f"Bearer {token}"  # httpx drops it on a redirect to another host
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise HostError("The Hub token holds stray characters.", "Run `hf auth login`, or set HF_TOKEN.")

    def attempt() -> bytes | None:
        with get_session().stream("GET", url, headers=headers, timeout=patience.seconds) as response:
            if response.status_code == 404:
                return None
            if response.status_code == 416:  # an empty file has no first byte
                return b""
            _check(response, repository)
            content = bytearray()
            # A mirror that ignores ranges sends the whole file, so hang up once there is enough.
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > count:
                    break
            return bytes(content[:count])

    return patience.retry(attempt, httpx2.URL(url).host, f"read {repository}/{filename}", report.warn)


def _check(response: httpx2.Response, repository: str) -> None:
    status = response.status_code
    if status in (408, 429) or status >= 500:
        raise TransientError(f"it answered {status}", response.headers.get("Retry-After", ""))
    if not response.is_success:
        fix = "Check the name. For a gated or private model, get access on its page, then run `hf auth login`."
        raise RefusedError(f"The Hub refused {repository} with status {status}.", fix, status)
