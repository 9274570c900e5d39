"""`models/<name>.toml`: how one model is served and tested."""

import json
import re
from typing import Annotated

from pydantic import AfterValidator, Field, JsonValue

from drydock.ground.model import Document, Environment, Line, Model, Name, fingerprint, keyed_by

_HUB_ID = r"[A-Za-z0-9][\w.-]*(?:/[A-Za-z0-9][\w.-]*)?"
_HUB_URL = re.compile(
    r"(?:hf://|(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/)"
    rf"(?P<id>{_HUB_ID})(?:/(?:tree|blob|resolve|commit)/(?P<revision>[^/?#]+))?(?:[/?#].*)?",
    re.ASCII,
)


def split_hub_name(text: str) -> tuple[str, str | None]:
    """The repository, and the revision if one is named, of a Hub id, `id@revision` or a Hub URL."""
    text = text.strip()
    found = _HUB_URL.fullmatch(text) or re.fullmatch(rf"(?P<id>{_HUB_ID})(?:@(?P<revision>\S+))?", text, re.ASCII)
    if not found:
        raise ValueError(f"{text!r} is not a Hub id such as 'google/gemma-3-27b-it'")
    return found["id"], found["revision"]


def _repository(text: str) -> str:
    repository, revision = split_hub_name(text)
    if revision not in (None, "main"):
        raise ValueError(f"put the revision in its own key: revision = {revision!r}")
    return repository


def _flag_name(spelling: str) -> str:
    name = spelling.removeprefix("--").replace("_", "-")
    if not re.fullmatch(r"[a-z][a-z0-9-]*", name):
        raise ValueError(f"{spelling!r} is not the name of a flag")
    return name


Flags = Annotated[dict[str, JsonValue], keyed_by(_flag_name)]


class Serving(Model):
    """What to give vLLM."""

    serve: Flags = {}
    env: Environment = {}

    def arguments(self) -> list[str]:
        """`true` is a bare flag, `false` leaves it out, a list is several values and a table is JSON."""
        words: list[str] = []
        for name, value in self.serve.items():
            if value is not False:
                values = [] if value is True else value if isinstance(value, list) else [value]
                words += [f"--{name}", *(v if isinstance(v, str) else json.dumps(v) for v in values)]
        return words


class Limits(Model):
    ready_seconds: Annotated[int, Field(gt=0)] = 900
    request_seconds: Annotated[int, Field(gt=0)] = 300


class Case(Model):
    """A request of the recipe's own. The answer must hold one of `expect`, in any case."""

    name: Name
    prompt: str
    expect: list[str] = []


class Recipe(Document):
    name: Line
    repository: Annotated[str, AfterValidator(_repository)]
    revision: Line = "main"
    serve: Flags = {}
    env: Environment = {}
    hardware: dict[Name, Serving] = {}
    """Overrides, by accelerator family (`tpu`) or by device (`a100-80gb`)."""
    limits: Limits = Limits()
    cases: list[Case] = []

    @property
    def sha256(self) -> str:
        return fingerprint(self)

    def serving(self, *hardware: str | None) -> Serving:
        """The settings with each named override applied in turn: give the family, then the device."""
        serve, env = dict(self.serve), dict(self.env)
        for override in (self.hardware[name] for name in hardware if name in self.hardware):
            serve |= override.serve
            env |= override.env
        return Serving(serve=serve, env=env)
