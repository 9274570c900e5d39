"""Runs each container as a Job in a cluster, which pulls the image and chooses the devices."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import IO

from drydock import images, oci
from drydock.engine import Container
from drydock.engine.client import SLOW
from drydock.errors import DrydockError, HostError, InputError
from drydock.hardware.run_settings import run_settings
from drydock.images.names import repository_from
from drydock.oci.registry import pull_image
from drydock.project.cluster import ARCHITECTURE, ClusterSettings
from drydock.project.workspace import Workspace
from drydock.records.build_info import TARGET_LABEL
from drydock.records.evidence import Check
from drydock.serving import published
from drydock.serving.kubernetes import faults, network
from drydock.serving.kubernetes.api import Api
from drydock.serving.kubernetes.group import Group
from drydock.serving.kubernetes.job import GROUP_LABEL, Job, job_manifest
from drydock.serving.kubernetes.job_pod import IDLE, LEADER, gated, job_pod, off_device_nodes, open_gate
from drydock.serving.kubernetes.pods import MAIN
from drydock.serving.placement import Look, Placement, assume
from drydock.serving.runners.protocol import DeviceNeeds, HostNeeds, T, device_only_checks
from drydock.serving.workload import PORT, Address, Launch, Workload
from drydock.util.parallel import side_by_side
from drydock.util.process import Completed
from drydock.util.retries import RefusedError

_TIDY_SECONDS = 20


@dataclass
class KubernetesRunner:
    ws: Workspace
    settings: ClusterSettings
    given: Sequence[str] = ()
    """The flags that the settings came from."""
    _images: dict[str, oci.Image] = field(default_factory=dict)
    _jobs: list[Job] = field(default_factory=list)
    _interrupted: threading.Event = field(default_factory=threading.Event)
    _one_group: AbstractContextManager[bool] = field(default_factory=threading.RLock)
    """Two groups could each hold half of what the other needs."""

    name = "kubernetes"
    allows_root = False
    holds_weights = True
    is_cluster = True
    remote = True
    spans_nodes = True

    @property
    def at_once(self) -> int:
        return self.settings.parallel

    @cached_property
    def api(self) -> Api:
        return Api(self.ws, self.settings.context, self.settings.namespace)

    def connect(self) -> None:
        self.api.call("GET", "pods", limit=1)

    def flags(self) -> list[str]:
        return ["--on", self.name, *self.given]

    def open_image(self, name: str) -> images.RunnableImage:
        self.connect()
        opened, image = published.open_for_cluster(self.ws, name, self.settings.platform)
        self._images[opened.reference] = image
        return opened

    @contextmanager
    def open_stored(self, image: oci.Image) -> Iterator[images.RunnableImage]:
        yield self.open_image(published.upload(self.ws, image, repository_from(self.ws.settings, "")))

    def place(self, wanted: DeviceNeeds, look: Look | None = None) -> Placement:
        if wanted.gpus:
            raise InputError("Kubernetes chooses the devices itself.", "Leave out --gpus.")
        return assume(wanted.family, "cpu" if wanted.family == "cpu" else wanted.hardware, wanted.recipe)

    def claim(self, address: Address) -> Address:
        """Each pod has a network of its own."""
        return replace(address, port=address.port or PORT)

    def host_checks(self, needs: HostNeeds) -> list[Check]:
        return device_only_checks(needs)

    def run(
        self, workload: Workload, *, timeout: float, stdin: str | None = None, stdout: IO[bytes] | None = None
    ) -> Completed:
        """Through an exec, since a pod's log can't carry input or binary output, or keep two streams apart."""
        with self._running(workload, [IDLE], lingers=not workload.settings.kubernetes_resource) as (job,):
            if workload.network == "none":
                network.deny_traffic(job)
            return job.exec(self._argv(workload), timeout=timeout, stdin=stdin, stdout=stdout)

    @contextmanager
    def start(self, workload: Workload) -> Iterator[Container]:
        ranks = [workload]
        if isinstance(workload, Launch) and workload.placement.nodes > 1:
            ranks = [workload.on_node(rank, LEADER) for rank in range(workload.placement.nodes)]
            loopback = run_settings().loopback_env.items()
            workload = replace(workload, env=dict(each for each in workload.env.items() if each not in loopback))
        commands = [gated(self._argv(each)) for each in ranks]
        with self._one_group if ranks[1:] else nullcontext(), self._running(workload, commands) as jobs:
            for job in jobs:
                job.checks.append(network.take_offline(job) if workload.network == "none" else network.on_the_network())
            for job in jobs:
                job.streams.run(open_gate(jobs[0].pod["status"].get("podIP", "")), timeout=120)
            yield Group(jobs) if ranks[1:] else jobs[0]

    def find(self, name: str) -> Container | None:
        return None  # No Job outlives the command that made it.

    def container_checks(self, container: Container) -> list[Check]:
        jobs = container.ranks if isinstance(container, Group) else [container] if isinstance(container, Job) else []
        checks = sorted((check for job in jobs for check in job.checks), key=lambda check: check.status != "pass")
        return list({check.name: check for check in checks}.values())  # Each at its worst.

    def each(self, jobs: Sequence[Callable[[], T]], *, devices: bool = True) -> list[T]:
        try:
            return side_by_side(jobs, self.at_once)
        except KeyboardInterrupt:
            # Only this thread hears Ctrl-C. The others get time to keep their logs and remove their Jobs.
            self._interrupted.set()
            deadline = time.monotonic() + _TIDY_SECONDS
            try:
                while self._jobs and time.monotonic() < deadline:
                    time.sleep(0.1)
            finally:
                for job in list(self._jobs):
                    job.remove()
            raise

    def _argv(self, workload: Workload) -> list[str]:
        if workload.entrypoint:
            return [*workload.entrypoint, *workload.command()]
        config = self._images[workload.image].config.get("config", {})
        return [*(config.get("Entrypoint") or []), *(workload.command() or config.get("Cmd") or [])]

    @contextmanager
    def _running(
        self, workload: Workload, commands: Sequence[list[str]], *, lingers: bool = False
    ) -> Iterator[list[Job]]:
        """A running pod for each command, with the workload's files. With `lingers`, nothing waits for their end."""
        image = self._images[workload.image]
        settings = self.settings.of(image.labels.get(TARGET_LABEL))
        selector = {ARCHITECTURE: image.config["architecture"]} | settings.node_selector
        group = {GROUP_LABEL: secrets.token_hex(6)} if commands[1:] else {}
        settings = settings.updated(node_selector=selector, labels=settings.labels | group)
        pod, archive = job_pod(workload, IDLE, image, settings)
        if any("image" in volume for volume in pod["volumes"]) and not self._takes(pod, settings):
            self.ws.report.info("This cluster has no image volumes, so an init container copies the weights.")
            settings = settings.updated(image_volumes=False)
        jobs: list[Job] = []
        jobs += [Job(self.api, settings, self._interrupted, group=jobs) for _ in commands]
        self._jobs += jobs
        try:
            if self._interrupted.is_set():
                raise HostError("Interrupted.")
            for job, command in zip(jobs, commands, strict=True):
                self._create(job, workload, command, settings)
            for job in jobs:
                job.await_start(lambda: any(other.placed for other in self._jobs if other not in jobs))
                job.checks.append(self._check_image(job, image))
                if archive.entries:
                    job.streams.unpack(archive, timeout=SLOW)
            yield jobs
        except BaseException:
            lingers = False
            raise
        finally:
            for job in jobs:
                job.remove()
            for job in jobs:
                if not lingers:
                    job.await_removal()
                self._jobs.remove(job)

    def _create(self, job: Job, workload: Workload, command: Sequence[str], settings: ClusterSettings) -> None:
        """Every pod goes to the server's nodes, so they pull once. GKE Autopilot keeps those for pods with GPUs."""
        image = self._images[workload.image]
        try:
            job.create(job_pod(workload, command, image, settings)[0])
        except RefusedError as error:
            if workload.settings.kubernetes_resource or "denied the request" not in error.message:
                raise
            job.create(job_pod(workload, command, image, off_device_nodes(settings))[0])

    def _takes(self, pod: oci.Json, settings: ClusterSettings) -> bool:
        """Whether the API keeps a pod's image volumes. An older one drops them, or makes them empty folders."""
        try:
            made = self.api.call("POST", "jobs", job_manifest("drydock-dry-run", pod, settings), dryRun="All")
        except RefusedError as error:
            if error.status == 422:
                return False
            raise
        return any("image" in volume for volume in made["spec"]["template"]["spec"]["volumes"])

    def _check_image(self, job: Job, image: oci.Image) -> Check:
        """An admission webhook may have swapped the image. A node may also know it under another manifest's digest."""
        running = faults.status_of(job.pod, MAIN).get("imageID", "").rpartition("://")[2]
        config = image.manifest["config"]["digest"]
        same = running.rpartition("@")[2] in (image.digest, config)
        if not same and "@" in running:
            with suppress(DrydockError):
                platform = f"linux/{image.config['architecture']}"
                other = pull_image(self.ws.store, running, platform, self.ws.settings, self.ws.report, layers=False)
                same = other is not None and other.manifest["config"]["digest"] == config
        if not same:
            fix = "Exempt drydock's pods from whatever rewrites images in this cluster."
            raise HostError(f"The pod runs {running or 'an image that it does not name'}, not {image.digest}.", fix)
        return Check(name="image-id", status="pass", detail=f"The kubelet ran {oci.short(image.digest)}.")
