"""Docker, through its SDK: on a local socket, over TCP with TLS, or over SSH."""

import io
import os
import secrets
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import docker
import paramiko
import requests
import urllib3
from docker.errors import APIError, DockerException, NotFound
from docker.utils.json_stream import json_stream

from drydock.engine import owner
from drydock.engine.archive import Archive, copy_back
from drydock.engine.client import SLOW, Engine
from drydock.engine.container import QUICK, Container, RunSpec
from drydock.errors import HostError
from drydock.oci.reference import Digest
from drydock.oci.registry.credentials import IDENTITY_TOKEN, find_credentials
from drydock.util import process

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_LOCAL = "http+docker://localhost"
_OLDEST_API = "1.41"
_FRAME = struct.Struct(">BxxxI")
_CAN_NOT_RUN = (126, 127)
_CHUNK = 1 << 20


@contextmanager
def _api() -> Iterator[Any]:
    """The SDK's client, as DOCKER_HOST or the current context sets it up. Its failures are the host's."""
    settings = tuple(value for name, value in os.environ.items() if name.startswith("DOCKER_") or name == "HOME")
    try:
        yield _client(os.getpid(), settings)
    except APIError as error:
        raise HostError(f"Docker: {error.explanation or error}") from None
    except (DockerException, requests.RequestException, urllib3.exceptions.HTTPError, paramiko.SSHException) as error:
        raise HostError(f"Can't reach Docker at {_address()}: {error}") from None


@cache
def _client(_process: int, _settings: tuple[str, ...]) -> Any:
    """One for each process, since the packer's workers must not share a connection."""

    def connected(version: str) -> Any:
        try:
            api = docker.from_env(timeout=QUICK, version=version, environment=_environment()).api
        except (OSError, ValueError) as error:
            raise DockerException(error) from None
        api.trust_env = False  # Or REQUESTS_CA_BUNDLE would replace the daemon's own CA.
        return api

    # Left to itself, the SDK asks for the version before that setting can be changed.
    with closing(connected(_OLDEST_API)) as first:
        return connected(first.version(api_version=False)["ApiVersion"])


def _environment() -> dict[str, str]:
    """The SDK fills in port 22 before it reads ~/.ssh/config, and so would never take the port from there."""
    address, config = urlsplit(os.environ.get("DOCKER_HOST", "")), Path("~/.ssh/config").expanduser()
    if address.scheme == "ssh" and not address.port and config.is_file():
        port = paramiko.SSHConfig.from_path(str(config)).lookup(address.hostname or "").get("port", 22)
        return {**os.environ, "DOCKER_HOST": f"ssh://{address.netloc}:{port}"}
    return dict(os.environ)


def _address() -> str:
    return os.environ.get("DOCKER_HOST") or "its socket"


def connect() -> "Docker":
    with _api() as api:
        info, remote = api.info(), api.base_url != _LOCAL
    rootless = "name=rootless" in (info.get("SecurityOptions") or [])
    platform = f"linux/{_ARCHITECTURES.get(info['Architecture'], info['Architecture'])}"
    return Docker(
        "docker", "docker", info["ServerVersion"], rootless, platform, Path(info["DockerRootDir"]), info, remote
    )


class Docker(Engine):
    def run(
        self, spec: RunSpec, *, timeout: float, stdin: str | IO[bytes] | None = None, stdout: IO[bytes] | None = None
    ) -> process.Completed:
        argv = [*([spec.entrypoint] if spec.entrypoint else []), *spec.command]
        with self._named(spec) as (container, labels), _api() as api:
            name, config = container.name, container_config(spec, labels, self.info)
            config["HostConfig"]["LogConfig"] = {"Type": "none"}
            fed, given = _fed(argv, stdin)
            if stdin is not None:
                config |= {"Entrypoint": fed[:1], "Cmd": fed[1:]}
            copied = self._create(api, spec, name, config)
            if stdin is not None:
                _put(api, name, given)
            with _stream(api, f"containers/{name}/attach?stream=1&stdout=1&stderr=1", None, timeout) as response:
                try:
                    api.start(name)
                except APIError as error:
                    if (status := container.state()["ExitCode"]) not in _CAN_NOT_RUN:
                        raise
                    return subprocess.CompletedProcess(argv, int(str(status)), "", str(error.explanation))
                output, errors = _read_frames(response, stdout, argv, timeout)
            done = subprocess.CompletedProcess(argv, api.wait(name, timeout=QUICK)["StatusCode"], output, errors)
            for mount in (mount for mount in spec.mounts if copied and not mount.read_only):
                with tempfile.TemporaryFile() as file:
                    file.writelines(api.get_archive(name, mount.target)[0])
                    file.seek(0)
                    copy_back(file, mount)
        return done

    def history(self, reference: str) -> list[str]:
        with _api() as api:
            return [step["CreatedBy"] for step in api.history(reference)]

    def pull(self, reference: Digest, *, plain_http: bool) -> None:
        """Only the daemon's own settings can allow plain HTTP."""
        login = None
        if found := find_credentials(reference.repository):
            password = {"username": found.username, "password": found.secret}
            login = {"identitytoken": found.secret} if found.username == IDENTITY_TOKEN else password
        with _api() as api:
            _require_success(api.pull(str(reference), stream=True, decode=True, auth_config=login))

    @contextmanager
    def loading(self) -> Iterator[IO[bytes]]:
        reading, writing = os.pipe()

        def send() -> None:
            with os.fdopen(reading, "rb") as source, _api() as api:
                data = iter(partial(source.read, _CHUNK), b"")
                response = _checked(api.post(_url(api, "images/load?quiet=1"), data=data, timeout=SLOW))
                # The daemon answers 200 and only then unpacks, so its failures come as lines of the body.
                _require_success(json_stream(iter([response.text])))

        with ThreadPoolExecutor(1) as pool:
            sent = pool.submit(send)
            with suppress(BrokenPipeError), os.fdopen(writing, "wb") as stream:
                yield stream
            sent.result()

    def layer_chains(self) -> list[list[str]]:
        if self.uses_containerd_store:
            return []  # It refuses an archive that leaves out a layer, and only after reading all of it.
        with _api() as api:
            return [found.diff_ids for name in api.images(quiet=True) if (found := self.inspect(name))]

    def _image_record(self, reference: str) -> dict[str, Any] | None:
        with _api() as api:
            try:
                return dict(api.inspect_image(reference))
            except APIError as error:
                if error.is_client_error():
                    return None
                raise

    def _handle(self, name: str) -> Container:
        return DockerContainer(name)

    def _has_container(self, name: str) -> bool:
        with _api() as api, suppress(NotFound):
            return bool(api.inspect_container(name))
        return False

    def _owners(self) -> dict[str, str]:
        with _api() as api:
            listed = api.containers(all=True, filters={"label": owner.LABEL})
        return {found["Id"]: found["Labels"][owner.LABEL] for found in listed}

    def _start(self, spec: RunSpec, name: str, labels: dict[str, str]) -> None:
        with _api() as api:
            self._create(api, spec, name, container_config(spec, labels, self.info))
            api.start(name)

    def _create(self, api: Any, spec: RunSpec, name: str, config: dict[str, Any]) -> bool:
        """Whether the mounts had to be copied."""
        if not self.remote:
            binds = [
                {"Type": "bind", "Source": str(m.source.absolute()), "Target": m.target, "ReadOnly": m.read_only}
                for m in spec.mounts
            ]
            # A socket may lead to a daemon with a disk of its own, as a sidecar's does. That one refuses the paths.
            with suppress(APIError):
                api.create_container_from_config(
                    config | {"HostConfig": config["HostConfig"] | {"Mounts": binds}}, name
                )
                return False
        api.create_container_from_config(config, name)
        if spec.mounts:
            _put(api, name, Archive.of(spec.mounts, spec.user))
        return True


def container_config(spec: RunSpec, labels: dict[str, str], info: dict[str, Any]) -> dict[str, Any]:
    """The Engine API's description of a container, without its mounts."""
    env = {**spec.env, **{name: os.environ[name] for name in spec.secrets if name in os.environ}}
    gpus = {"Count": -1} if list(spec.gpus) == ["all"] else {"DeviceIDs": list(spec.gpus)}
    ports = {f"{spec.publish[2]}/tcp": spec.publish[:2]} if spec.publish else {}
    remapped = "name=userns" in (info.get("SecurityOptions") or [])
    host: dict[str, object] = {
        "NetworkMode": spec.network,
        "PortBindings": {inner: [{"HostIp": ip, "HostPort": str(port)}] for inner, (ip, port) in ports.items()},
        "SecurityOpt": spec.security_options,
        "ShmSize": spec.shm_gib << 30,
        "Privileged": spec.privileged,
        "Devices": [{"PathOnHost": node, "PathInContainer": node, "CgroupPermissions": "rwm"} for node in spec.nodes],
        "DeviceRequests": [{"Capabilities": [["gpu"]], **gpus}] if spec.gpus else [],
        "CapAdd": ["SYS_PTRACE"] * spec.ptrace,
        "GroupAdd": list(spec.groups),
        "Ulimits": spec.lock_memory and [{"Name": "memlock", "Soft": -1, "Hard": -1}],
        # What a container writes to a mount must belong to the user that it was given.
        "UsernsMode": remapped and any(not mount.read_only for mount in spec.mounts) and "host",
    }
    config: dict[str, object] = {
        "Image": spec.image,
        "Entrypoint": spec.entrypoint and [spec.entrypoint],
        "Cmd": list(spec.command),
        "Env": [f"{name}={value}" for name, value in env.items()],
        "User": spec.user,
        "WorkingDir": spec.workdir,
        "Labels": labels,
        "ExposedPorts": {inner: {} for inner in ports},
    }
    return {key: value for key, value in config.items() if value} | {"HostConfig": {k: v for k, v in host.items() if v}}


@dataclass(frozen=True)
class DockerContainer:
    name: str

    def exec(
        self, argv: Sequence[str], *, timeout: float, stdin: str | None = None, stdout: IO[bytes] | None = None
    ) -> process.Completed:
        fed, given = _fed(argv, stdin)
        with _api() as api:
            try:
                if stdin is not None:
                    _put(api, self.name, given)
                started = api.exec_create(self.name, fed)["Id"]
                with _stream(api, f"exec/{started}/start", {}, timeout) as response:
                    output, errors = _read_frames(response, stdout, argv, timeout)
                status = api.exec_inspect(started)["ExitCode"]
            except APIError as error:
                return subprocess.CompletedProcess(argv, 125, "", str(error.explanation))  # As when it has just ended.
        return subprocess.CompletedProcess(argv, 137 if status is None else status, output, errors)

    def state(self) -> dict[str, object]:
        with _api() as api:
            return dict(api.inspect_container(self.name)["State"])

    def write_logs(self, file: IO[bytes]) -> None:
        with _api() as api:
            file.write(api.logs(self.name))

    def remove(self) -> None:
        with suppress(HostError), _api() as api:
            api.remove_container(self.name, v=True, force=True)


def _fed(argv: Sequence[str], stdin: str | IO[bytes] | None) -> tuple[list[str], Archive]:
    """Standard input travels as a file, since neither TLS nor SSH lets the SDK close one half of a connection."""
    archive, path = Archive(), f"/.drydock-stdin-{secrets.token_hex(6)}"
    if stdin is None:
        return list(argv), archive
    archive.add_bytes(path, stdin.encode() if isinstance(stdin, str) else stdin.read())
    return ["sh", "-c", f'exec "$@" <{path}', "sh", *argv], archive


def _url(api: Any, path: str) -> str:
    return f"{api.base_url}/v{api.api_version}/{path}"


def _checked(response: requests.Response) -> requests.Response:
    try:
        response.raise_for_status()
    except requests.HTTPError as error:
        docker.errors.create_api_error_from_http_exception(error)
    return response


def _put(api: Any, name: str, archive: Archive) -> None:
    _checked(api.put(_url(api, f"containers/{name}/archive?path=/"), data=iter(archive), timeout=SLOW))


def _stream(api: Any, path: str, body: object, timeout: float) -> "closing[requests.Response]":
    # The SDK's own readers have no time limit, and pass over what arrived together with the headers.
    return closing(_checked(api.post(_url(api, path), json=body, stream=True, timeout=timeout + 1)))


def _read_frames(
    response: requests.Response, stdout: IO[bytes] | None, argv: Sequence[str], timeout: float
) -> tuple[str, str]:
    output, errors, deadline = io.BytesIO(), io.BytesIO(), time.monotonic() + timeout
    with suppress(urllib3.exceptions.ReadTimeoutError):
        while len(header := response.raw.read(_FRAME.size)) == _FRAME.size and time.monotonic() < deadline:
            stream, size = _FRAME.unpack(header)
            ((stdout or output) if stream == 1 else errors).write(response.raw.read(size))
    if time.monotonic() >= deadline:
        raise process.TimeLimitError(f"`{argv[0]}` did not finish in {timeout:.0f} s.")
    return output.getvalue().decode(errors="replace"), errors.getvalue().decode(errors="replace")


def _require_success(messages: Iterator[Any]) -> None:
    for message in messages:
        if failure := message.get("errorDetail", {}).get("message") or message.get("error"):
            raise HostError(f"Docker: {failure}")
        if "Error unpacking image" in message.get("stream", ""):  # The containerd store calls that a success.
            raise HostError(f"Docker: {message['stream'].strip()}")
