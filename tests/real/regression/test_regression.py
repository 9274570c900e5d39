"""Images with faults that still say Paris are refused, and sound ones are not. Run with -s to see the distances."""

import json
import os
import shutil
from datetime import UTC, datetime
from itertools import permutations
from pathlib import Path

import pytest

from drydock import build_records, images
from drydock.compare import compare, text
from drydock.oci.tar import TarWriter
from drydock.packer.append import append_layers, describe_layers
from drydock.project.folder import Project
from drydock.project.requirements import release_requirements
from drydock.settings import Settings
from drydock.util.cache import Cache
from drydock.workspace import Workspace
from scripts import services
from tests.support.cli import Drydock

TARGET = "cpu-source"
SITE = "/opt/python/lib/python3.12/site-packages"
RECIPE = """format = 1
repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
serve = { max-model-len = 1024, dtype = "float32", enforce-eager = true }
env = { VLLM_CPU_KVCACHE_SPACE = "1" }
accuracy = { questions = "models/capitals.jsonl", max_tokens = 10 }
"""
CAPITALS = {
    **{"Japan": "Tokyo", "Italy": "Rome", "Spain": "Madrid", "Egypt": "Cairo", "Peru": "Lima", "Kenya": "Nairobi"},
    **{"Norway": "Oslo", "Greece": "Athens", "Cuba": "Havana", "Ghana": "Accra", "Chile": "Santiago", "Mali": "Bamako"},
    **{"Poland": "Warsaw", "Canada": "Ottawa", "Turkey": "Ankara", "Nepal": "Kathmandu"},
}


class Channel:
    """A project and a registry, in which each image is cpu-source with at most one change."""

    def __init__(self, folder, repo, build):
        self.drydock, self.repo, self.sound = Drydock(folder, {"DRYDOCK_REPO": repo}), repo, build
        self.ws = Workspace(Project(folder), Cache(Path(os.environ["DRYDOCK_CACHE"])), settings=Settings(os.environ))
        self.drydock("init", "--target", TARGET)
        lines = [{"question": f"What is the capital of {land}?", "answer": city} for land, city in CAPITALS.items()]
        self.drydock.write("models/capitals.jsonl", "\n".join(map(json.dumps, lines)))
        self.drydock.write("models/smollm2.toml", RECIPE)

    def build(self, change=None):
        ws, image = self.ws, self.ws.store.image(self.sound.digest)
        if change:
            with ws.store.new_layer("zstd") as layer:
                tar = TarWriter(layer)
                tar.add(f"{SITE}/changes.py", Path(__file__).with_name("changes.py").read_bytes())
                tar.add(f"{SITE}/changes.pth", b"import changes\n")
                tar.close()
            image = append_layers(ws, image, [("a change to vLLM", layer.blob)], env={"CHANGE": change})
        build = self.sound.updated(
            **release_requirements(ws.project, ws.project.target(TARGET), None),
            digest=image.digest,
            image=images.engine_name(TARGET, image.digest),
            layers=describe_layers(image),
            built_at=datetime.now(UTC),
            smoke=[],
            pushed=[],
        )
        return build_records.save(ws, build).digest

    def smoke(self, image, *flags, speed=True):
        more = 'limits.time_per_token = "50%"' if speed else "speed = false"
        self.drydock.write("models/smollm2.toml", RECIPE + more)
        found = self.drydock.json("smoke", "--image", image, "--model", "smollm2", *flags)
        assert found["level"] == "served"
        seconds = {check["name"]: round(check["seconds"]) for check in found["checks"][-3:]}
        print(f"\nload {os.getloadavg()[0]:.1f}, seconds {seconds}", *found["comparison"]["figures"], sep="\n")
        return found

    def promote(self, image, status=0):
        self.drydock("push", "--image", image)
        return self.drydock("promote", "--image", image, status=status)


@pytest.fixture(scope="module")
def channel(cpu_source, tmp_path_factory):
    """With the sound image as its current release."""
    storage = tmp_path_factory.mktemp("registry")
    with services.registry(storage) as registry:
        channel = Channel(tmp_path_factory.mktemp("project"), f"{registry}/vllm", cpu_source)
        sound = channel.build()
        assert channel.smoke(sound)["comparison"]["baseline"] is None
        channel.promote(sound)
        yield channel
    shutil.rmtree(storage)


def regressions(found):
    return [figure["name"] for figure in found["comparison"]["figures"] if figure["status"] == "fail"]


def test_five_runs_of_a_sound_image_raise_no_alarm(channel):
    digest = channel.sound.digest
    for _ in range(4):
        assert channel.smoke(digest)["comparison"]["baseline"] == digest
    runs = build_records.smoke_results(channel.ws, digest)
    comparisons = [compare(one, one.measurements.limits, [other]) for one, other in permutations(runs, 2)]
    print(*(remark for comparison in comparisons for remark in text.remarks(comparison)), sep="\n")
    assert (len(comparisons), [line for each in comparisons for line in each.regressions]) == (20, [])
    channel.promote(digest)


def test_a_change_of_precision_is_released(channel):
    image = channel.build("bfloat16")
    assert regressions(channel.smoke(image, speed=False)) == []
    channel.drydock("push", "--image", image)
    channel.drydock("promote", "--image", image, "--dry-run")


@pytest.mark.parametrize(
    ("fault", "figure"),
    [("position-encoding", "drift"), ("tensor", "drift"), ("template", "drift"), ("slowdown", "time_per_token")],
)
def test_a_fault_that_still_says_paris_is_refused(channel, fault, figure):
    found = channel.smoke(image := channel.build(fault), speed=figure != "drift")
    assert figure in regressions(found)
    assert f"smollm2 on cpu: {figure}: " in channel.promote(image, status=1).stderr
    assert channel.drydock.json("report", "--image", image, "--out", f"{fault}.html")["verdict"] == "refused"


def test_another_version_of_vllm_raises_no_alarm(channel, real):
    newer = real("vllm-cpu").json("build", "--target", "vllm-cpu")
    found = channel.smoke(newer["image"], "--baseline", f"{channel.repo}:{TARGET}")
    assert (found["comparison"]["baseline"], regressions(found)) == (channel.sound.digest, [])
