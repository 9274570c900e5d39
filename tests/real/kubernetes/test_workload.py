"""`verify --workload`, on pods of the tiny image that differ from the release in one way each."""

import copy

import yaml

from tests.support.serving import model_folder
from tests.support.tiny import TARGET


def test_each_difference_from_the_release_is_named(tiny, namespace, cluster, tmp_path):
    def printed(name, **config):
        folder = model_folder(tmp_path / name, **config)
        weights = tiny.json("weights", "--model", folder, "--push", f"{cluster.registry}/weights")["reference"]
        tiny.write(f"models/{name}.toml", f'format = 1\nimage = "{weights}"\nserve.max-model-len = 512\n')
        return weights

    ours, other = printed("mine"), printed("other", rope_theta=5)
    tiny.write("images/tiny/target.toml", f'recipes = ["mine"]\nshared_tag = "both"\n{TARGET}')
    tiny("build", "--target", "tiny")
    tiny("smoke", "--image", "tiny", "--model", "mine", "--on", "kubernetes")
    image = tiny.json("push", "--image", "tiny")["reference"]
    text = tiny("serve", "--image", image, "--model", "mine", "--print", "k8s", "--no-api-key").stdout
    spec, swapped = (
        next(yaml.safe_load_all(it))["spec"]["template"]["spec"] for it in (text, text.replace(ours, other))
    )
    specs = {"flags": copy.deepcopy(spec), "variables": copy.deepcopy(spec), "weights": swapped}
    specs["flags"]["containers"][0]["args"] += ["--max-model-len", "256"]
    specs["variables"]["containers"][0]["env"] += [{"name": "VLLM_ATTENTION_BACKEND", "value": "OTHER"}]

    def failed(workload, status):
        pods = tiny.json("verify", "--workload", workload, status=status)["pods"]
        return {
            pod["name"]: {it["name"]: it["detail"] for it in pod["checks"] if it["status"] == "fail"} for pod in pods
        }

    try:
        namespace.kubectl("apply", "-f-", stdin=text)
        for name, each in specs.items():
            metadata = {"name": name, "labels": {"edited": "yes"}}
            namespace.kubectl(
                "create", "-f-", stdin={"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": each}
            )
        namespace.kubectl("wait", "--for=condition=Ready", "pods", "--all", "--timeout=300s")
        assert [list(each) for each in failed("deployment/vllm-mine", 1).values()] == [["release"]]
        tiny("promote", "--image", image)
        assert list(failed("deployment/vllm-mine", 0).values()) == [{}]
        shared = copy.deepcopy(spec)
        shared["containers"][0]["image"] = f"{image.partition('@')[0]}:both"
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "shared"}, "spec": shared}
        namespace.kubectl("create", "-f-", stdin=pod)
        namespace.kubectl("wait", "--for=condition=Ready", "pod/shared", "--timeout=300s")
        assert failed("pod/shared", 0) == {"shared": {}}
        found = failed("edited=yes", 1)
        assert {name: list(each) for name, each in found.items()} == {name: [name] for name in specs}
        assert "--max-model-len is 256, and was 512" in found["flags"]["flags"]
        assert "VLLM_ATTENTION_BACKEND is 'OTHER'" in found["variables"]["variables"]
        assert "nothing was checked" in tiny("verify", "--workload", "edited=no", status=1).stderr
        assert "has no deployment/absent" in tiny("verify", "--workload", "deployment/absent", status=2).stderr
    finally:
        namespace.kubectl("delete", "deployments,pods", "--all", "--grace-period=1", "--wait=false")
