"""A target that can't pass its own recipes is told so before anything is built."""

import shutil

import pytest

from drydock.project.folder import Project
from drydock.serving.required_recipes import check_required_recipes
from tests.support import ROOT

SHIPPED = Project(ROOT)


@pytest.fixture
def project(drydock):
    for folder in ("images/cuda-a100", "images/tpu", "models"):
        shutil.copytree(ROOT / folder, drydock.folder / folder)
    return drydock


def edit(project, path, old, new):
    text = (project.folder / path).read_text()
    assert old in text
    project.write(path, text.replace(old, new))


@pytest.mark.parametrize("name", SHIPPED.target_names())
def test_nothing_is_known_against_a_shipped_target(ws, name):
    ws.project = SHIPPED
    assert check_required_recipes(ws, SHIPPED.target(name)) == []


@pytest.mark.parametrize("name", SHIPPED.target_names())
def test_a_shipped_target_that_requires_gemma_3n_has_timm(name):
    target = SHIPPED.target(name)
    assert "gemma-3n-e4b" not in target.recipes or any(text.startswith("timm") for text in target.packages)


@pytest.mark.parametrize("flags", [(), ("--check",)])
@pytest.mark.parametrize(
    ("old", "new", "name", "words"),
    [
        ('["gemma-4-31b"]', '["gemma-3n-e4b"]', "known-bad-gemma-audio", "The recipe gemma-3n-e4b will fail"),
        ('["gemma-4-31b"]', '["gemma-4"]', "recipe", "no recipe called 'gemma-4'"),
        ('"a100-80gb"', '"a100"', "hardware", "a100-80gb"),
        ('"a100-80gb"', '"mi300x"', "hardware", "no cuda device called 'mi300x'"),
    ],
)
def test_lock_says_what_stands_in_the_way(project, flags, old, new, name, words):
    edit(project, "images/cuda-a100/target.toml", old, new)
    (row,) = project.json("lock", "--target", "cuda-a100", *flags, status=1)["targets"]
    (problem,) = row["problems"]
    assert (problem["name"], words in f"{problem['detail']} {problem['fix']}") == (name, True)


def test_an_image_for_gemma_3_on_torch_xla_is_foreseen(project):
    project("lock", "--target", "tpu", "--check")
    edit(project, "models/gemma-3-27b.toml", "{ image = 0 }", "{ image = 1 }")
    assert "kills the engine" in project("lock", "--target", "tpu", "--check", status=1).stdout


def test_a_doubt_is_shown_and_fails_nothing(project):
    edit(project, "models/gemma-4-31b.toml", "enforce-eager = true", "enforce-eager = false")
    assert "expandable_segments" in project("lock", "--target", "cuda-a100", "--check").stdout


def test_a_device_that_drydock_has_never_heard_of_only_warns(project):
    edit(project, "images/cuda-a100/target.toml", '"a100-80gb"', '"x900"')
    assert "no cuda device called 'x900'" in project("lock", "--target", "cuda-a100", "--check").stdout


def test_a_target_with_no_lock_is_judged_by_its_pins(project):
    project.write("images/new/target.toml", 'format = 1\nextends = "cuda-a100"\nrecipes = ["gemma-3n-e4b"]\n')
    assert "Found: vllm 0.19.1" in project("lock", "--target", "all", "--check", status=1).stdout
