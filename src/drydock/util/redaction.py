"""Keeps secrets out of a target, which is copied into its image. No message here repeats a value."""

import re
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator

from drydock.schema import Environment

_SECRET_NAME = re.compile(
    r"(^|[_-])(token|secret|password|passwd|sig|signature|credentials?|(api|access|secret|private)_?key)$",
    re.IGNORECASE,
)
# A password in an address, and the prefixes that Hugging Face and GitHub give their tokens.
_SECRET_VALUE = re.compile(r"://[^/\s]*:[^/\s]*@|\b(hf|gh[pousr])_[A-Za-z0-9]{30,}|\bgithub_pat_\w{30,}")


def holds_login(address: str) -> bool:
    url = urlsplit(address)
    in_query = any(_SECRET_NAME.search(key) for key, _ in parse_qsl(url.query))
    # Over ssh a user's name is no secret. Over http it is often a token.
    return bool(url.password or (url.username and url.scheme in ("http", "https")) or in_query)


def _no_secrets(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        # A switch such as HF_HUB_DISABLE_IMPLICIT_TOKEN=1, or the path of a mounted file, gives nothing away.
        harmless = value.lower() in ("", "0", "1", "true", "false") or ("CREDENTIALS" in name and value.startswith("/"))
        if (_SECRET_NAME.search(name) and not harmless) or _SECRET_VALUE.search(value):
            raise ValueError(
                f"{name} looks like a secret, and would be copied into the image. Pass it when the container starts"
            )
    return env


PublicEnvironment = Annotated[Environment, AfterValidator(_no_secrets)]
