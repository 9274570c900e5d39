"""A real registry and a working podman, for the demo, the benchmark and the tests.

Nothing here changes the host's own configuration.
"""

import resource
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

BASE = "localhost/drydock-base:bookworm"


def containers_conf(folder):
    """Settings under which podman also runs in a VM with hybrid cgroups and low limits."""
    files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 65536)
    hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    processes = 32768 if hard == resource.RLIM_INFINITY else min(hard, 32768)
    path = folder / "containers.conf"
    path.write_text(
        '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
        f'[containers]\ndefault_ulimits = ["nofile={files}:{files}", "nproc={processes}:{processes}"]\n'
    )
    return path


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def daemon(argv, log, **options):
    with log.open("wb") as output:
        child = subprocess.Popen(argv, stdout=output, stderr=subprocess.STDOUT, **options)
    try:
        yield child
    finally:
        child.terminate()
        try:
            child.wait(30)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


@contextmanager
def registry(folder, http="", more=""):
    """A real registry on loopback; yields host:port. `http` and `more` are further YAML."""
    folder.mkdir(parents=True, exist_ok=True)
    port = free_port()
    (folder / "config.yml").write_text(
        f"version: 0.1\nstorage:\n  filesystem:\n    rootdirectory: {folder / 'data'}\n"
        f"  delete:\n    enabled: true\nhttp:\n  addr: 127.0.0.1:{port}\n{http}\n{more}\n"
    )
    program = shutil.which("docker-registry") or "registry"
    with daemon([program, "serve", folder / "config.yml"], folder / "log"):
        wait_until(lambda: listening(port), "the registry")
        yield f"127.0.0.1:{port}"
