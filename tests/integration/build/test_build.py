"""Both builders, on real podman."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import jsonschema
import pytest

from drydock.build import image as builder
from drydock.records import build_records
from scripts import services
from tests.support import ROOT
from tests.support import candidates as made
from tests.support.images import SITE, add_awkward_wheels, build_info, files_above_runtime, in_image, store_of
from tests.support.index import make_wheel
from tests.support.tiny import TARGET, clone, fake_wheel

BUILD = ("build", "--target", "tiny")


@pytest.fixture(scope="module")
def awkward(tiny_original, tiny_index, tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    drydock = clone(tiny_original, folder)
    add_awkward_wheels(drydock, tiny_index, folder / "wheels")
    yield drydock, drydock.json(*BUILD)
    for path in drydock.folder.glob("manifests/*.json"):
        if "awkward" in (info := json.loads(path.read_text()))["pins"]:
            subprocess.run(["podman", "rmi", info["image"]], capture_output=True)


def test_wheels_are_installed_properly_for_any_user(awkward):
    script = f"""
        awkward; plain; /{SITE}/awkward/tool
        cat /opt/python/share/awkward/notes.txt /opt/python/include/python3.12/awkward/awkward.h; echo
        python -c 'import getpass, shared_name; print(shared_name.OWNER, getpass.getuser())'
        python -c 'import importlib.metadata as m; print(all(f.locate().exists() for f in m.files("awkward")))'
        touch ~/.cache/x /{SITE}/flashinfer_cubin/cubins/deep/late.cubin
        touch /{SITE}/awkward/x 2>/dev/null || echo read-only
        echo $HF_HUB_OFFLINE $VLLM_NO_USAGE_STATS
    """
    said = in_image(awkward[1]["image"], script, "--user=54321:54321").splitlines()
    assert said == ["script ran", "plain ran", "data", "tokenizers vllm", "True", "read-only", "1 1"]
    assert in_image(awkward[1]["image"], "id -u") == "2000\n"


def test_only_the_named_paths_of_a_wheel_are_taken_and_build_info_says_so(awkward):
    script = f"""
        python -c 'import importlib.metadata as m; print(*sorted(str(f) for f in m.files("partial")))'
        ls /{SITE}/deep; ls -d /{SITE}/wanted*; command -v partial || true
    """
    info = [f"partial-1.0.dist-info/{name}" for name in ("INSTALLER", "METADATA", "RECORD", "WHEEL")]
    recorded = ["deep/one.txt", *info, "wanted/__init__.py"]
    assert in_image(awkward[1]["image"], script).split() == [*recorded, "one.txt", f"/{SITE}/wanted"]
    (partial,) = build_info(awkward[1])["partial_wheels"]
    assert (partial["filename"], partial["paths"]) == ("partial-1.0-py3-none-any.whl", ["deep/one.txt", "wanted"])


def test_both_builders_give_the_same_files_modes_and_configuration(awkward):
    drydock, packed = awkward
    built = drydock.json(*BUILD, "--builder", "containerfile")
    assert (packed["builder"], built["builder"]) == ("pack", "containerfile")
    ours, theirs = files_above_runtime(drydock, packed), files_above_runtime(drydock, built)
    assert f"{SITE}/awkward/__pycache__/__init__.cpython-312.pyc" in ours
    cached = f"{SITE}/awkward/tests/__pycache__/"
    assert [path for path in ours if path.startswith(cached)] == [f"{cached}_helper.cpython-312.pyc"]
    engine_made = ("etc", "run", "dev", "proc", "sys", "mnt", "tmp")  # Mount points that a RUN step leaves.
    assert ours == {path: entry for path, entry in theirs.items() if path.split("/")[0] not in engine_made}
    one, other = (store_of(drydock).image(image["digest"]).config["config"] for image in (packed, built))
    assert one == other
    assert build_info(packed)["inventory"] == build_info(built)["inventory"]
    licences = build_info(packed)["inventory"]["licences"]
    assert licences["toolchain"]["python"] == ["Python-2.0"]
    assert "GPL-3+" in licences["os_packages"]["grep"]
    assert "GPL-3" in licences["os_packages"]["libgcc-s1"], "its folder is a link"


def test_layers_are_the_same_from_another_path_umask_and_time_zone(awkward, tmp_path):
    drydock, built = awkward
    other = clone(drydock, tmp_path / "é, and: spaces")
    shutil.rmtree(Path(other.env["DRYDOCK_CACHE"]) / "layers")
    again = other(*BUILD, "--json", env={"TZ": "Asia/Tokyo", "PYTHONHASHSEED": "7"}, umask=0o077)
    assert "Packing" in again.stderr
    assert json.loads(again.stdout)["digest"] == built["digest"]


def test_nothing_is_recompiled_and_an_edit_still_counts(awkward):
    """The two short start-up hooks are left out. They are in the top layer, which is made without an engine."""
    script = f"""
        compiled() {{ python -v -c "import $1" 2>&1 | grep -v /drydock_ | grep -c 'code object from /.*[.]py$'; }}
        compiled vllm.entrypoints.openai.api_server || true
        sed -i s/tokenizers/edited_one/ /{SITE}/shared_name.py && touch -d @946684800 /{SITE}/shared_name.py
        compiled shared_name
        python -c 'import shared_name; print(shared_name.OWNER)'
    """
    assert in_image(awkward[1]["image"], script, "--user=0").split() == ["0", "1", "edited_one"]


def test_build_info_is_read_from_the_image_and_fits_its_schema(tiny):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for words in (["init"], ["add", "images"], ["commit", "-m", "x"], ["remote", "add", "origin", "https://u:pw@h/r"]):
        subprocess.run([*git, *words], cwd=tiny.folder, check=True, capture_output=True)
    before = json.loads(next(tiny.folder.glob("manifests/*.json")).read_text())
    done = tiny(*BUILD, "--json", env={"GITHUB_RUN_ID": "77", "GITHUB_RUN_ATTEMPT": "2"})
    assert done.stderr == ""
    info = build_info(json.loads(done.stdout))
    jsonschema.validate(info, json.loads((ROOT / "manifests/build-info.schema.json").read_text()))
    assert info["digest"] == before["digest"]
    assert (info["project"]["clean"], info["project"]["remote"], info["ci_run"]["attempt"]) == (True, "https://h/r", 2)
    assert info["pins"] == {"vllm": "0.19.1", "torch": "2.10.0", "deep_gemm": "off"}
    script = "dpkg-query -Wf '${Version} ' gcc; python -V; cat /opt/drydock/inputs.json"
    gcc, _, python, inputs = in_image(info["image"], script).split(maxsplit=3)
    assert (gcc, python) == (info["inventory"]["os_packages"]["gcc"], info["inventory"]["python"])
    assert json.loads(inputs)["lock"] == json.loads((tiny.folder / "images/tiny/lock.json").read_text())


def test_a_bump_ships_only_what_changed_even_from_an_empty_cache(tiny, tiny_index, registry, tmp_path):
    repo = f"{registry}/bump"
    old = tiny.json(*BUILD)
    tiny("smoke", "--image", "tiny")
    key, public = made.key_pair(tmp_path, "ours")
    tiny.env |= {"COSIGN_PASSWORD": made.KEY_PASSWORD, "DRYDOCK_TRUST_KEY": public}
    tiny("push", "--image", "tiny", "--repo", repo, "--key", key)
    tiny_index.add(fake_wheel(tmp_path, "vllm", "0.19.2"))
    tiny.write("images/tiny/target.toml", TARGET.replace("0.19.1", "0.19.2"))
    assert "drydock lock" in tiny(*BUILD, status=1).stderr
    tiny("lock", "--target", "tiny")
    done = tiny(*BUILD, "--no-load", "--json")
    assert "Packing 1 of 2 layers" in done.stderr
    new = json.loads(done.stdout)
    fresh = tiny(*BUILD, "--no-load", "--repo", repo, "--cache", tmp_path / "empty", "--json")
    assert "runtime stage" not in fresh.stderr
    assert json.loads(fresh.stdout)["digest"] == new["digest"]

    for name in old["digest"], old["manifest"], f"{repo}@{old['digest']}":
        found = tiny.json("diff", "--old", name, "--new", "tiny")
        assert found["packages"] == [{"kind": "python", "name": "vllm", "old": "0.19.1", "new": "0.19.2"}]
        assert found["pulled_layers"] == ["vllm", "record of inputs"]
        assert found["pull_bytes"] == found["registry_bytes"] == sum(layer["size"] for layer in new["layers"][-2:])


def test_a_template_with_steps_after_the_wheels_uses_the_engine(tiny):
    """A file of the target's own would mean a new runtime stage, so the rootless test, which builds one, has COPY."""
    steps = f"RUN rm -r /{SITE}/torch-*.dist-info && echo from {{{{ target.name }}}} > /note\n"
    tiny.write(
        "images/tiny/Containerfile.j2", '{% extends "cpu.j2" %}{% block after_wheels %}\n' + steps + "{% endblock %}"
    )
    done = tiny(*BUILD, "--json")
    assert "the Containerfile builder is used" in done.stderr
    built = json.loads(done.stdout)
    assert in_image(built["image"], "cat /note") == "from tiny\n"
    assert "torch" not in build_info(built)["inventory"]["packages"]
    subprocess.run(["podman", "rmi", built["image"]], check=True, capture_output=True)


@pytest.mark.parametrize("builder", ["pack", "containerfile"])
def test_a_wheel_that_escapes_is_refused(tiny, tiny_index, tmp_path, builder):
    tiny_index.add(make_wheel(tmp_path, "escaping", "1.0", {"../../../../../etc/cron.d/x": "x"}))
    tiny.write("images/tiny/target.toml", TARGET + 'escaping = "1.0"\n')
    tiny("lock", "--target", "tiny")
    said = tiny(*BUILD, "--builder", builder, status=1).stderr
    assert "escaping-1.0-py3-none-any.whl" in said
    assert "escapes from its folder" in said


def test_a_base_that_cannot_work_is_refused(tiny, tmp_path):
    (tmp_path / "x").touch()
    subprocess.run(["tar", "cf", "empty.tar", "x"], cwd=tmp_path, check=True)
    name = f"localhost/no-apt:{os.getpid()}"
    for options, words in (([], "no working apt-get"), (["--arch=s390x"], "is for linux/s390x")):
        subprocess.run(["podman", "import", *options, "empty.tar", name], cwd=tmp_path, check=True, capture_output=True)
        try:
            assert words in tiny(*BUILD, "--base", name, status=2).stderr
        finally:
            subprocess.run(["podman", "rmi", name], capture_output=True)
    assert "drydock base" in tiny(*BUILD, "--base", f"127.0.0.1:{services.free_port()}/debian", status=3).stderr


@pytest.mark.engine
def test_another_architecture_with_no_emulator_is_refused_at_once(drydock, monkeypatch):
    other = "amd64" if os.uname().machine == "aarch64" else "arm64"
    monkeypatch.setattr("drydock.build.runtime.emulator._HANDLERS", drydock.folder / "none")
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **more: None if name == "proot" else which(name, **more))
    drydock.write("images/tiny/target.toml", f'platform = "linux/{other}"\n{TARGET}')
    for command in (BUILD, ["base", "--platform", f"linux/{other}"]):
        assert f"has to run programs for linux/{other}" in drydock(*command, status=3).stderr
    assert not (drydock.folder / "images/tiny/lock.json").exists()


def test_an_unrecorded_build_leaves_the_project_as_it_was(tiny, ws, monkeypatch):
    def project_files():
        return {path: path.read_bytes() for path in tiny.folder.rglob("*") if path.is_file()}

    monkeypatch.setenv("DRYDOCK_INDEX_DEFAULT", tiny.env["DRYDOCK_INDEX_DEFAULT"])
    latest = build_records.latest(ws, "tiny")
    for name in ("lock.json", "Containerfile"):
        (tiny.folder / "images/tiny" / name).unlink()
    before = project_files()
    target = ws.project.target("tiny").model_copy(update={"description": "A trial."})
    trial = builder.build(ws, target, builder.BuildOptions(record=False, load=False))
    assert trial.digest != latest.digest
    assert ws.store.image(trial.digest)
    assert project_files() == before
