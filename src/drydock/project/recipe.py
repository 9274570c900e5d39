"""`models/<name>.toml`: how one model is served and tested."""

import json
import math
import re
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, JsonValue, model_validator

from drydock.errors import suggest
from drydock.hardware.devices import devices
from drydock.schema import Document, Family, Line, Model, Name, fingerprint, keyed_by
from drydock.util.redaction import PublicEnvironment

Modality = Literal["image", "audio"]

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


_NOT_FOR_A_RECIPE = {
    "model": "The model is the recipe's `repository`",
    "revision": "Put it at the top of the recipe, outside [serve]",
    "host": "Give it to `drydock serve --host`",
    "port": "Give it to `drydock serve --port`",
    "api-key": "A recipe holds no secret. Set VLLM_API_KEY when you run `drydock serve`",
    "hf-token": "A recipe holds no secret, and the server needs none: `drydock weights` downloads the model",
}
_SHORT = {"tp": "tensor-parallel-size", "pp": "pipeline-parallel-size", "dp": "data-parallel-size"}


def _flag_name(spelling: str) -> str:
    name = spelling.lstrip("-").replace("_", "-")
    if not re.fullmatch(r"[a-z][a-z0-9-]*", name):
        raise ValueError(f"{spelling!r} is not the name of a flag")
    if name in _NOT_FOR_A_RECIPE:
        raise ValueError(f"{name} can't be set here. {_NOT_FOR_A_RECIPE[name]}")
    return _SHORT.get(name, name)


def _flag_values(flags: dict[str, JsonValue]) -> dict[str, JsonValue]:
    for name, value in flags.items():
        if name in _SHORT.values() and value is not False and not re.fullmatch(r"[1-9][0-9]*", str(value)):
            raise ValueError(f"{name} is a count of devices, not {value!r}")
        if any(isinstance(item, str) and "\0" in item for item in (value if isinstance(value, list) else [value])):
            raise ValueError(f"{name} holds a NUL character, which no command line can carry")
    return flags


Flags = Annotated[dict[str, JsonValue], keyed_by(_flag_name), AfterValidator(_flag_values)]


class Serving(Model):
    """What to give vLLM."""

    serve: Flags = {}
    env: PublicEnvironment = {}

    def arguments(self) -> list[str]:
        """`true` is a bare flag, `false` leaves it out, a list is several values and a table is JSON."""
        words: list[str] = []
        for name, value in self.serve.items():
            if value is not False:
                values = [] if value is True else value if isinstance(value, list) else [value]
                words += [f"--{name}", *(v if isinstance(v, str) else json.dumps(v) for v in values)]
        return words

    def device_count(self) -> int:
        return math.prod(int(str(self.serve.get(name) or 1)) for name in _SHORT.values())


class Limits(Model):
    ready_seconds: Annotated[int, Field(gt=0)] = 900
    request_seconds: Annotated[int, Field(gt=0)] = 300


class Case(Model):
    """A request of the recipe's own. The answer must hold one of `expect`, in any case."""

    name: Name
    prompt: str
    expect: list[Annotated[str, Field(min_length=1)]] = []
    api: Literal["chat", "completion"] = "chat"
    image: Literal["red", "green", "blue"] | None = None
    """Sends a picture of this colour with the prompt."""
    audio: Literal["morning", "weather"] | None = None
    """Sends the spoken sentence that holds this word."""
    max_tokens: Annotated[int, Field(gt=0)] = 64

    @model_validator(mode="after")
    def _media_needs_chat(self) -> Self:
        if self.api != "chat" and (self.image or self.audio):
            raise ValueError('an image or audio goes with api = "chat"')
        return self


class Recipe(Document):
    name: Line
    repository: Annotated[str, AfterValidator(_repository)]
    revision: Line = "main"
    serve: Flags = {}
    env: PublicEnvironment = {}
    hardware: dict[Name, Serving] = {}
    """Overrides, by accelerator family (`tpu`) or by device (`a100-80gb`)."""
    modalities: list[Modality] = []
    """What the model must take besides text. Smoke also tests any other that it finds."""
    limits: Limits = Limits()
    cases: list[Case] = []

    @model_validator(mode="after")
    def _names_are_sound(self) -> Self:
        known = [*get_args(Family), *devices()]
        for name in self.hardware:
            if name not in known:
                raise ValueError(f"hardware: {name!r} is no accelerator family or device. {suggest(name, known)}")
        names = [case.name for case in self.cases]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"cases: two are called {twice!r}")
        return self

    @property
    def needs(self) -> frozenset[str]:
        in_cases = [kind for kind in get_args(Modality) if any(getattr(case, kind) for case in self.cases)]
        return frozenset([*self.modalities, *in_cases])

    @property
    def sha256(self) -> str:
        """Of the whole recipe. Evidence from the first drydock has only this."""
        return fingerprint(self)

    def identity(self, serving: Serving) -> str:
        """The hash of what is served and asked, given the settings for one kind of hardware.

        A field counts unless it is reset here, so one that changes no answer, such as a limit, must be added.
        """
        flags = {name: value for name, value in serving.serve.items() if value is not False}
        served = {"serve": flags, "env": serving.env, "modalities": sorted(self.needs)}
        return fingerprint(self.model_copy(update=served | {"name": "", "hardware": {}, "limits": Limits()}))

    def serving(self, *hardware: str | None) -> Serving:
        """The settings with each named override applied in turn: give the family, then the device."""
        serve, env = dict(self.serve), dict(self.env)
        for override in (self.hardware[name] for name in hardware if name in self.hardware):
            serve |= override.serve
            env |= override.env
        return Serving(serve=serve, env=env)
