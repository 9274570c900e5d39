"""The tiny project on Docker, and on rootless podman."""

import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import trustme

from scripts import services
from scripts.services import short_folder
from tests.support import ROOT, TOOLS
from tests.support.cli import Drydock

USER = f"drydock-test-{os.getpid()}"  # Another checkout may be running these tests too.


def copy_base(load, env):
    with subprocess.Popen(["podman", "save", services.BASE], stdout=subprocess.PIPE) as save:
        subprocess.run(load, stdin=save.stdout, env=os.environ | env, check=True, capture_output=True, cwd="/")


def _without(hidden):
    """Starts a daemon in a mount namespace where the client's folder is empty, as it is under docker-in-docker."""
    script = 'mount -t tmpfs tmpfs "$0" && exec "$@"'
    return ["unshare", "--mount", "--propagation=slave", "sh", "-c", script, str(hidden)] if hidden else []


def _tls(folder):
    """The daemon's options, and the client's environment."""
    authority, port = trustme.CA(), services.free_port()
    (certs := folder / "certs").mkdir()
    authority.cert_pem.write_to_path(certs / "ca.pem")
    for prefix, name in (("", "client"), ("server-", "127.0.0.1")):
        issued = authority.issue_cert(name)
        issued.cert_chain_pems[0].write_to_path(certs / f"{prefix}cert.pem")
        issued.private_key_pem.write_to_path(certs / f"{prefix}key.pem")
    options = [f"--host=tcp://127.0.0.1:{port}", "--tlsverify", f"--tlscacert={certs}/ca.pem"]
    options += [f"--tlscert={certs}/server-cert.pem", f"--tlskey={certs}/server-key.pem"]
    return options, {"DOCKER_HOST": f"tcp://127.0.0.1:{port}", "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(certs)}


@contextmanager
def docker(hidden=None, programs=None):
    """A new Docker daemon, with no bridge and only the base. Yields the environments for its socket and for TLS.

    The daemon also finds the programs in the folder `programs`.
    """
    with short_folder() as folder:
        tls_options, over_tls = _tls(folder)
        found = ["env", f"PATH={programs}:{os.environ['PATH']}"] if programs else []
        with services.dockerd(*tls_options, under=[*_without(hidden), *found]) as env:
            copy_base(["docker", "load"], env)
            yield env, env | over_tls


@contextmanager
def over_ssh(env):
    """An sshd on loopback in front of the Docker of `env`. Yields the environment of a user who has its key."""
    unpacked = Path("/") if Path("/usr/sbin/sshd").exists() else TOOLS.parent / "sshd"
    with short_folder() as folder:
        (keys := folder / "home/.ssh").mkdir(parents=True)
        for key in (folder / "host", keys / "id_ed25519"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        port = services.free_port()
        (keys / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        (keys / "config").write_text(f"Host gpu\n  HostName 127.0.0.1\n  Port {port}\n  User root\n")
        # Docker's own client runs ssh, which ignores HOME.
        own = f"-F {keys}/config -i {keys}/id_ed25519 -o UserKnownHostsFile={keys}/known_hosts"
        (keys / "ssh").write_text(f'#!/bin/sh\nexec /usr/bin/ssh {own} "$@"\n')
        (keys / "ssh").chmod(0o755)
        settings = [f"ListenAddress 127.0.0.1:{port}", f"HostKey {folder}/host", "PidFile none", "StrictModes no"]
        settings += [f"AuthorizedKeysFile {keys}/id_ed25519.pub", "PasswordAuthentication no"]
        settings += [f"ForceCommand /usr/bin/docker --host={env['DOCKER_HOST']} system dial-stdio"]
        (folder / "config").write_text("\n".join(settings) + "\n")
        # The account and the folder that sshd insists on exist only in its own mount namespace.
        (folder / "passwd").write_text(f"root:*:0:0::{folder}:/bin/sh\nsshd:*:65533:65533::/run/sshd:/bin/false\n")
        script = 'mount --bind "$0" /etc/passwd && mount -t tmpfs tmpfs /run && mkdir /run/sshd && exec "$@"'
        argv = ["unshare", "--mount", "--propagation=slave", "sh", "-c", script, folder / "passwd"]
        argv += [unpacked / "usr/sbin/sshd", "-De", "-f", folder / "config"]
        libraries = {"LD_LIBRARY_PATH": ":".join(map(str, unpacked.glob("usr/lib/*-linux-gnu")))}
        with services.daemon(argv, folder / "log", env=os.environ | libraries):
            services.wait_until(lambda: services.listening(port), "sshd")
            yield env | {"DOCKER_HOST": "ssh://gpu", "HOME": str(keys.parent), "PATH": f"{keys}:{env['PATH']}"}


@contextmanager
def podman_service(hidden, prefix=()):
    """This user's podman behind a socket, with no sight of `hidden`. Yields the environment that reaches it."""
    with short_folder() as folder:
        argv = [*prefix, *_without(hidden), "podman", "system", "service", "--time=0", f"unix://{folder}/sock"]
        with services.daemon(argv, folder / "log", env=os.environ | {"CONTAINERS_CONF": _conf(folder)}, cwd="/"):
            services.wait_until((folder / "sock").exists, "podman's service")
            yield {"CONTAINER_HOST": f"unix://{folder}/sock"}


def _conf(folder):
    return str(services.containers_conf(folder))


@dataclass
class AsUser(Drydock):
    separate: bool = True
    prefix: tuple = ()
    python: str = sys.executable

    def argv(self):
        return [*self.prefix, self.python, "-m", "drydock"]


@contextmanager
def rootless(original):
    """`original`'s project for an ordinary user with umask 077, an empty cache and an empty podman."""
    with short_folder() as folder, _user() as user:
        home = folder / "home"
        shutil.copytree(original.folder / "images", home / "project/images")
        shutil.copytree(Path(original.env["DRYDOCK_CACHE"]) / "files", home / "cache/files")
        (home / "run").mkdir(mode=0o700)
        (home / "storage.conf").write_text('[storage]\ndriver = "overlay"\n')
        env = original.env | {
            "HOME": str(home),
            "XDG_RUNTIME_DIR": str(home / "run"),
            "DRYDOCK_CACHE": str(home / "cache"),
            "CONTAINERS_CONF": str(services.containers_conf(home)),
            "CONTAINERS_STORAGE_CONF": str(home / "storage.conf"),
            **{f"XDG_{kind}_HOME": str(home / kind.lower()) for kind in ("DATA", "CONFIG", "CACHE")},
        }
        prefix, python = ["sh", "-c", 'umask 077; exec "$@"', "sh"], sys.executable
        if os.geteuid() == 0:
            subprocess.run(["chown", "-R", f"{user.pw_uid}:{user.pw_gid}", home], check=True)
            switch = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
            prefix = [*_mounts(folder), *switch, *prefix]
            python = str(folder / "python/bin" / Path(sys.executable).resolve().name)
            site = Path(sysconfig.get_path("purelib")).relative_to(sys.prefix)
            env["PYTHONPATH"] = f"{folder}/checkout/src:{folder}/venv/{site}"
            env |= {"LD_LIBRARY_PATH": str(folder / "python/lib"), "USER": USER, "LOGNAME": USER}
        try:
            copy_base([*prefix, "podman", "load"], env)
            yield AsUser(home / "project", env, prefix=tuple(prefix), python=python)
        finally:
            # The second ends podman's pause process.
            for words in (["rmi", "--all", "--force"], ["system", "migrate"]):
                subprocess.run([*prefix, "podman", *words], env=os.environ | env, capture_output=True, cwd="/")


def _mounts(folder):
    """Python and the checkout may lie under root's home. A private mount shows them without opening that up."""
    words = ["unshare", "--mount", "--propagation=slave"]
    for name, source in (("python", sys.base_prefix), ("venv", sys.prefix), ("checkout", ROOT)):
        (folder / name).mkdir()
        words += [
            "sh",
            "-c",
            'mount --bind -o ro "$1" "$2" && shift 2 && exec "$@"',
            "sh",
            str(source),
            str(folder / name),
        ]
    return words


@contextmanager
def _user():
    if os.geteuid() != 0:
        yield pwd.getpwuid(os.geteuid())
        return
    subprocess.run(["useradd", "--no-create-home", USER], check=True)
    try:
        yield pwd.getpwnam(USER)
    finally:
        subprocess.run(["userdel", "--force", USER], capture_output=True)
