"""Whichever stack starts the server, it is the one that smoke tested. Each pod's programs run here, in a folder."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml

from drydock.engine import Mount
from drydock.errors import InputError
from drydock.project.cluster import ClusterSettings
from drydock.project.recipe import Recipe
from drydock.serving.forms.deployment import deployment, patch
from drydock.serving.forms.helm import helm_values
from drydock.serving.forms.kserve import inference_service
from drydock.serving.forms.text import as_yaml
from drydock.serving.placement import assume
from drydock.serving.supplies import HubSource, Supply
from drydock.serving.workload import Launch
from tests.support.printed import IMAGE, chart_pod, expanded, kserve_pod, patched_pod, server_pod

AWKWARD = 'it\'s "$HOME" $(id) `id` $$ * a: b #c\\\nnext é'
TEMPLATE = "{{ é }} $x\n"
STACKS = {
    "helm": (helm_values, chart_pod),
    "kserve": (inference_service, kserve_pod),
    "kustomize": (patch, patched_pod),
}
IMAGE_ENV = {"PATH": os.defpath, "HOME": "/home/vllm", "HF_HOME": "/hf", "HF_HUB_CACHE": "/weights/hub"}
REPORT = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"


def pod_of(serve, *supplies, env=None, **settings):
    recipe = Recipe(name="m", repository="acme/model", serve=serve)
    placement = assume("cuda", None, recipe)
    arguments = ["--model", "acme/model", *placement.serving.arguments()]
    launch = Launch(IMAGE, placement, arguments=arguments, env=env or {}, supplies=supplies, secrets=["VLLM_API_KEY"])
    config = {"Entrypoint": [sys.executable, "-Sc", REPORT], "Env": [f"{k}={v}" for k, v in IMAGE_ENV.items()]}
    return server_pod(launch, ClusterSettings(**settings), recipe=recipe, config=config)


def made(stack, pod):
    form, tool = STACKS[stack]
    return tool(yaml.safe_load(as_yaml(*form(pod))))


def started(spec, root):
    """The arguments and the variables that the image's entrypoint gets."""

    def here(text):
        return re.sub("/drydock-bin|/supplied", lambda found: f"{root}{found[0]}", expanded(text))

    for mount in spec["containers"][0]["volumeMounts"]:
        (root / mount["mountPath"].lstrip("/")).mkdir(parents=True, exist_ok=True)
    for each in [*spec.get("initContainers", []), *spec["containers"]]:
        env = IMAGE_ENV | {it["name"]: here(it["value"]) for it in each.get("env", []) if "value" in it}
        argv = [here(word) for word in [*each["command"], *each.get("args", [])]]
        done = subprocess.run(argv, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def settings_of(words):
    """As vLLM's parser has it: a flag's last use wins."""
    found = {}
    for word in words:
        if word.startswith("--"):
            values = found[word] = []
        else:
            values.append(word)
    return {flag: values for flag, values in found.items() if flag not in ("--host", "--port", "--served-model-name")}


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("caching", [{}, {"enable-prefix-caching": True}, {"no-enable-prefix-caching": True}])
def test_the_entrypoint_gets_the_tested_flags_variables_and_files(stack, caching, tmp_path):
    (tmp_path / "given").mkdir()
    (tmp_path / "given/chat.jinja").write_text(TEMPLATE)
    serve = {"tp": 2, "hf-overrides": {"a": {"b": "c d"}}, "response-role": AWKWARD} | caching
    template = Supply([Mount(tmp_path / "given", "/supplied/chat-template")])
    pod = pod_of(serve, template, env={"V": AWKWARD, "PYTHONHASHSEED": "0"})
    spec = made(stack, pod)
    words, env = started(spec, tmp_path)
    assert settings_of(words) == settings_of(pod.launch.arguments)
    assert env.items() >= {**IMAGE_ENV, **pod.launch.env}.items()
    assert (tmp_path / "supplied/chat-template/chat.jinja").read_text() == TEMPLATE

    (server,) = spec["containers"]
    assert re.fullmatch(r"registry\.example/vllm(:\w+)?@sha256:0{64}", server["image"])
    assert server["resources"]["limits"] == {"nvidia.com/gpu": 2}
    assert [each["valueFrom"]["secretKeyRef"]["name"] for each in server["env"] if "valueFrom" in each] == ["vllm"]
    assert not server["securityContext"].get("readOnlyRootFilesystem")
    assert [mount["name"] for mount in server["volumeMounts"] if mount["mountPath"] == "/dev/shm"] == ["shm"]


def test_the_images_home_is_writable_although_kserve_hides_it():
    mounts = made("kserve", pod_of({}))["containers"][0]["volumeMounts"]
    assert [mount.get("readOnly") for mount in mounts if mount["mountPath"] == "/home/vllm"] == [False]


def test_in_the_chart_only_the_download_gets_the_hubs_token(tmp_path):
    weights = Supply([Mount(tmp_path, "/hf/hub")], HubSource("acme/model", "1" * 40), is_model=True)
    spec = made("helm", pod_of({}, weights, hub_secret="hf"))
    assert ("1" * 40 in spec["initContainers"][0]["command"][-1], "HF_TOKEN" in str(spec["initContainers"])) == (
        True,
        True,
    )
    assert "'hf'" not in str(spec["containers"])


def test_the_patch_names_the_bases_container():
    (written,) = patch(pod_of({}, container="modelserver"))
    assert [each["image"] for each in patched_pod(written, "modelserver")["containers"]] == [IMAGE]


@pytest.mark.parametrize(
    ("stack", "serve", "settings", "words"),
    [
        ("helm", {"shutdown-timeout": 60}, {}, "no key for a grace period"),
        ("helm", {}, {"pull_secrets": ["a", "b"]}, "one pull secret"),
        ("helm", {}, {"weights_image": "a.example/w:1", "image_volumes": False}, "can't copy a weights image"),
        ("kserve", {"chat-template": "{{ messages }}"}, {}, "as a template of its own"),
        ("kserve", {"served-model-name": "my model"}, {}, "hands the model's name to a shell"),
    ],
)
def test_what_a_stack_cannot_say_is_refused(stack, serve, settings, words, tmp_path):
    weights = Supply([Mount(tmp_path, "/hf/hub")], HubSource("acme/model", "main"), is_model=True)
    with pytest.raises(InputError, match=words):
        made(stack, pod_of(serve, weights, **settings))


@pytest.mark.parametrize(("replicas", "surge", "unavailable"), [(1, 1, 0), (3, 0, 1)])
def test_a_rollout_leaves_a_pod_serving_and_lets_requests_finish(replicas, surge, unavailable):
    rollout, _, budget = deployment(pod_of({"shutdown-timeout": 60}, replicas=replicas))
    spec, pod = rollout["spec"], rollout["spec"]["template"]["spec"]
    assert (spec["replicas"], spec["strategy"]["rollingUpdate"]) == (
        replicas,
        {"maxSurge": surge, "maxUnavailable": unavailable},
    )
    assert pod["terminationGracePeriodSeconds"] > 60 + int(
        pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][1]
    )
    assert budget["spec"] == {"maxUnavailable": 1, "selector": spec["selector"]}


def test_several_nodes_are_a_leader_worker_set_whose_leader_alone_answers():
    pod = pod_of({"tp": 8, "pp": 2, "nnodes": 2})
    group, service = deployment(pod)
    templates = group["spec"]["leaderWorkerTemplate"]
    leader, worker = (templates[role]["spec"]["containers"][0] for role in ("leaderTemplate", "workerTemplate"))
    assert (group["kind"], templates["size"]) == ("LeaderWorkerSet", 2)
    assert leader["resources"] == worker["resources"] == {"limits": {"nvidia.com/gpu": 8}}
    common = settings_of(pod.launch.arguments) | {"--master-addr": ["$(LWS_LEADER_ADDRESS)"]}
    assert settings_of(leader["args"]) == common | {"--node-rank": ["0"]}
    assert settings_of(worker["args"]) == common | {"--node-rank": ["$(LWS_WORKER_INDEX)"], "--headless": []}
    own_address = {"name": "VLLM_HOST_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    assert (own_address in leader["env"], own_address in worker["env"]) == (True, True)
    assert ("readinessProbe" in leader, "readinessProbe" in worker) == (True, False)
    chosen = [
        service["spec"]["selector"].items() <= templates[r]["metadata"]["labels"].items()
        for r in ("leaderTemplate", "workerTemplate")
    ]
    assert (chosen, service["metadata"]["name"]) == ([True, False], "vllm-leader")

    other = replace(pod.prepared.image, config={"Entrypoint": ["python", "entrypoint.py", "api_server"]})
    with pytest.raises(InputError, match="can't run on several nodes"):
        deployment(replace(pod, prepared=replace(pod.prepared, image=other)))
