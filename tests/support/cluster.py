"""A real Kubernetes with one node, as root, in namespaces of its own. It reaches only what `expose` lets in."""

import ctypes
import io
import json
import os
import resource
import secrets
import socket
import subprocess
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import trustme
import yaml

from drydock.oci.registry import push_image
from drydock.oci.store import Store
from drydock.settings import Settings
from drydock.util.cache import Cache
from drydock.util.progress import Reporter
from scripts import services
from tests.support import TOOLS
from tests.support.engines import short_folder

NODE, NODE_IP = "node", "10.244.0.1"
PATH = f"{TOOLS.parent / 'containerd/usr/bin'}:{TOOLS}:/usr/bin:/bin:/usr/sbin:/sbin"
_CGROUPS = Path("/sys/fs/cgroup")
_NEW_NETWORK = 0x40000000
_PAUSE = "#include <signal.h>\n#include <unistd.h>\nint main() { signal(SIGTERM, _exit); for (;;) pause(); }"
_CONTAINERD = """\
version = 2
imports = []
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}
"""


class Relay:
    """Passes each connection of a listener on to the socket that `connect` gives."""

    def __init__(self, listener, connect):
        self.listener, self.port, self._open = listener, listener.getsockname()[1], set()
        threading.Thread(target=self._accept, args=(connect,), daemon=True).start()

    def _accept(self, connect):
        with suppress(OSError):
            while near := self.listener.accept()[0]:
                threading.Thread(target=self._join, args=(near, connect), daemon=True).start()

    def _join(self, near, connect):
        with suppress(OSError), near, connect() as far:
            self._open |= {near, far}
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            (back := threading.Thread(target=self._copy, args=(far, near), daemon=True)).start()
            self._copy(near, far)
            back.join()
            self._open -= {near, far}

    @staticmethod
    def _copy(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def drop(self):
        """As a load balancer does when it restarts."""
        for end in list(self._open):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.drop()


@dataclass
class Cluster:
    folder: Path
    pid: int
    registry: str
    stack: ExitStack

    def __post_init__(self):
        self.api = self.forward("127.0.0.1", 443)
        self.expose(int(self.registry.partition(":")[2]))

    def _socket(self):
        """One in the cluster's network. A thread that has joined that network can't be used again."""

        def make():
            with Path(f"/proc/{self.pid}/ns/net").open() as namespace:
                assert not ctypes.CDLL(None).setns(namespace.fileno(), _NEW_NETWORK)
            return socket.socket()

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(make).result()

    def _relay(self, listener, connect):
        self.stack.callback((relay := Relay(listener, connect)).close)
        return relay

    def forward(self, host, port):
        """Offer an address of the cluster on this host's loopback."""

        def connect():
            (far := self._socket()).connect((host, port))
            return far

        return self._relay(socket.create_server(("127.0.0.1", 0)), connect)

    def expose(self, port):
        """Offer a port of this host's loopback on the node."""
        (listener := self._socket()).bind(("", port))
        listener.listen()
        self._relay(listener, lambda: socket.create_connection(("127.0.0.1", port)))

    def kubeconfig(self, name, token, namespace="default"):
        return _kubeconfig(self.folder / f"{name}.outside", self.api.port, token, namespace)

    def kubectl(self, *words, stdin=None, check=True):
        config = ["--kubeconfig", self.folder / "admin.outside", "--cache-dir", self.folder / "kubectl"]
        text = stdin if stdin is None or isinstance(stdin, str) else json.dumps(stdin)
        done = subprocess.run([TOOLS / "kubectl", *config, *words], input=text, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def items(self, kinds, namespace):
        return json.loads(self.kubectl("get", kinds, "--namespace", namespace, "--output=json"))["items"]

    def on_node(self, *argv):
        subprocess.run(["nsenter", f"--target={self.pid}", "--net", "--pid", *argv], check=True, env={"PATH": PATH})

    def signal(self, program, name):
        self.on_node("sh", "-c", 'kill -s "$0" "$1"', name, (self.folder / f"{program}.pid").read_text().strip())

    def is_ready(self):
        status = '--output=jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}'
        return self.kubectl("get", "node", NODE, status, check=False) == "True"


@dataclass
class Namespace:
    cluster: Cluster
    name: str

    def kubectl(self, *words, **options):
        return self.cluster.kubectl("--namespace", self.name, *words, **options)

    def revoke(self, resource):
        rules = json.loads(self.kubectl("get", "role", "drydock", "--output=json"))["rules"]
        kept = [rule for rule in rules if resource not in rule["resources"]]
        self.kubectl("patch", "role", "drydock", "--type=merge", "--patch", json.dumps({"rules": kept}))

    def items(self, kinds):
        return self.cluster.items(kinds, self.name)

    def running_pod(self):
        def running():
            return next((pod for pod in self.items("pods") if pod["status"]["phase"] == "Running"), None)

        return services.wait_until(running, "a running pod")["metadata"]["name"]

    def await_empty(self, seconds=60):
        services.wait_until(lambda: not self.items("jobs,pods,networkpolicies"), "an empty namespace", seconds)


@contextmanager
def cluster():
    with ExitStack() as stack:
        folder = stack.enter_context(short_folder())
        registry = stack.enter_context(services.registry(folder / "registry"))
        token = _configure(folder, _push_pause(folder, registry))
        stack.enter_context(_cgroup(folder.name))
        namespaces = ["--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
        # Ctrl-C leaves it to this process to end, and it does not outlive this process.
        guarded = ["setsid", "setpriv", "--pdeathsig=KILL"]
        argv = [*guarded, "unshare", *namespaces, "bash", Path(__file__).with_name("cluster_init.sh"), folder.name]
        with (folder / "init.log").open("wb") as log:
            parent = subprocess.Popen(argv, cwd=folder, env={"PATH": PATH, "HOME": folder}, stdout=log, stderr=log)
        stack.callback(parent.wait)
        children = Path(f"/proc/{parent.pid}/task/{parent.pid}/children")
        first = int(services.wait_until(children.read_text, "the cluster's first process"))
        stack.callback(lambda: parent.poll() is None and os.kill(first, 9))  # The kernel then ends all the others.

        def awaited(condition):
            assert parent.poll() is None, (folder / "init.log").read_text()
            return condition()

        services.wait_until(lambda: awaited((folder / "etcd.pid").exists), "the cluster's network")
        made = Cluster(folder, first, registry, stack)
        made.kubeconfig("admin", token)
        services.wait_until(lambda: awaited((folder / "kubelet.pid").exists), "the API server", 300)
        services.wait_until(lambda: awaited(made.is_ready), f"a node that is ready; see the logs in {folder}", 300)
        yield made


@contextmanager
def _cgroup(name):
    unified = (_CGROUPS / "cgroup.controllers").exists()
    roots = [_CGROUPS / name] if unified else [path / name for path in _CGROUPS.iterdir() if not path.is_symlink()]
    try:
        for root in roots:
            root.mkdir()
            for file in ("cpuset.cpus", "cpuset.mems") if root.parent.name == "cpuset" else ():
                (root / file).write_text((root.parent / file).read_text())
        yield
    finally:
        for folder in (folder for root in roots for folder, _, _ in os.walk(root, topdown=False)):
            with suppress(OSError):
                Path(folder).rmdir()


def layer(store, files):
    """`files` holds each one's content by its path, and all may be run."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size, info.mode = len(content), 0o755
            tar.addfile(info, io.BytesIO(content))
    with store.new_layer("gzip") as written:
        written.write(buffer.getvalue())
    return written.blob


def _push_pause(folder, registry):
    subprocess.run(["gcc", "-static", "-xc", "-", "-o", folder / "pause"], input=_PAUSE, text=True, check=True)
    store, architecture = Store(Cache(folder / "cache")), "arm64" if os.uname().machine == "aarch64" else "amd64"
    config = {"os": "linux", "architecture": architecture, "config": {"User": "65535", "Entrypoint": ["/pause"]}}
    image = store.put_image(config, [layer(store, {"pause": (folder / "pause").read_bytes()})])
    push_image(store, image, f"{registry}/pause", ["1"], Settings({}), Reporter())
    return f"{registry}/pause:1"


def _kubeconfig(path, port, token, namespace="default"):
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}
    config = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
    }
    path.write_text(yaml.safe_dump({"apiVersion": "v1", "kind": "Config", "current-context": "test", **config}))
    return path


def _configure(folder, pause):
    """Returns the administrator's token."""
    authority, admin, node = trustme.CA(), secrets.token_hex(), secrets.token_hex()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1", "10.96.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    authority.issue_cert("signing").private_key_pem.write_to_path(folder / "signing.pem")
    (folder / "tokens.csv").write_text(f"{admin},admin,1,system:masters\n{node},system:node:{NODE},2,system:nodes\n")
    _kubeconfig(folder / "admin.conf", 443, admin)
    _kubeconfig(folder / "kubelet.conf", 443, node)
    (folder / "containerd.toml").write_text(_CONTAINERD.format(pause=pause, folder=folder))
    addresses = {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "10.96.0.0/24"}]}
    bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "ipam": addresses}
    (folder / "cni").mkdir()
    (folder / "cni/pods.conflist").write_text(json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}))
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "protectKernelDefaults": True,
        "cgroupDriver": "cgroupfs",
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "makeIPTablesUtilChains": False,
        "resolvConf": "",
        "volumePluginDir": str(folder / "plugins"),
        "volumeStatsAggPeriod": "5s",
        "evictionHard": {"memory.available": "100Mi", "nodefs.available": "200Mi", "imagefs.available": "200Mi"},
        "imageGCHighThresholdPercent": 100,
        "featureGates": {"ImageVolume": True},
    }
    (folder / "kubelet.json").write_text(json.dumps(kubelet))
    return admin
