"""The manual, the generated reference and the schemas stay true to the code."""

import json
import re
import shlex
import tomllib

import pytest
import yaml
from jsonschema import Draft202012Validator

from drydock.cli import commands, flags
from drydock.cli.command import COMMON_FLAGS
from drydock.project.cluster import ClusterSettings
from drydock.project.folder import Project
from scripts.generate import generated
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def complaints(kind, text):
    schema = json.loads((ROOT / f"schemas/{kind}.schema.json").read_text())
    data = json.loads(json.dumps(tomllib.loads(text), default=str))  # An editor, too, reads a date as a string.
    return [error.message for error in Draft202012Validator(schema).iter_errors(data)]


def test_the_generated_files_are_current():
    stale = [name for name, text in generated().items() if (ROOT / name).read_text() != text]
    assert stale == [], "Run `python -m scripts.generate`."


@each_page
def test_links_and_paths_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        other = page.parent / (link or page.name)
        assert other.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(other), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], link
    named = re.findall(r"(?<![\w/-])(?:src/drydock|tests|scripts)/[\w./-]*\w", page.read_text())
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_admission_policy_is_of_a_current_kind_and_admits_smokes_pods():
    policy = yaml.safe_load((ROOT / "docs/guides/admission.md").read_text().split("```yaml")[1].split("```")[0])
    (spared,) = policy["spec"]["matchConstraints"]["namespaceSelector"]["matchExpressions"]
    assert (policy["kind"], spared["operator"], spared["values"]) == ("ImageValidatingPolicy", "NotIn", ["ci"])


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"]({page.relative_to(ROOT)})" not in readme] == []


@each_page
def test_every_command_line_parses(page):
    for line in re.findall(
        r"(?:^|\$ |\| )drydock ((?:[^|>\n']|'.*?')*)", "".join(blocks(page, "(?:sh|console)")), re.MULTILINE
    ):
        name, *words = shlex.split(line, comments=True)
        given = flags.parse(name, [*commands.load(name).flags, *COMMON_FLAGS], words, stop_at=())
        assert bool(given) == ("--" in line)


@pytest.mark.parametrize(("kind", "pattern"), [("target", "images/*/target.toml"), ("recipe", "models/*.toml")])
def test_the_shipped_files_fit_their_schema(kind, pattern):
    found = [path for top in (".", "tests/real/project", "tests/formats/1") for path in (ROOT / top).glob(pattern)]
    assert len(found) > 5
    assert {path: said for path in found if (said := complaints(kind, path.read_text()))} == {}


def test_the_guides_examples_are_sound_in_a_new_project(drydock):
    drydock("init", "--target", "cuda-a100")
    text = drydock.write("kubernetes.toml", blocks(ROOT / "docs/guides/kubernetes.md", "toml")[0]).read_text()
    assert (complaints("kubernetes", text), ClusterSettings.read(drydock.folder, {}).namespace) == ([], "ci")
    for rule in tomllib.loads((drydock.folder / ".taplo.toml").read_text())["rule"]:
        assert list(drydock.folder.glob(rule["include"][0]))
        assert (drydock.folder / rule["schema"]["path"]).exists()
    for name in ("targets", "sources", "from-a-dockerfile"):
        text = blocks(ROOT / f"docs/guides/{name}.md", "toml")[0]
        drydock.write(f"images/{name}/target.toml", text)
        assert (complaints("target", text), Project(drydock.folder).target(name).accelerator) == ([], "cuda")
    text = blocks(ROOT / "docs/guides/models.md", "toml")[0]
    drydock.write("models/mine.toml", text)
    assert (complaints("recipe", text), len(Project(drydock.folder).recipe("mine").cases)) == ([], 1)


@pytest.mark.parametrize(
    ("kind", "text", "fits"),
    [
        ("target", 'extends = "x"\npins = { torch = false, vllm = "0.19.1", deep_gemm = "off" }', True),
        ("target", 'extends = "x"\nenv = { A = 1, B = false }\ncuda.forward_compatibility = true', True),
        ("target", 'accelerator = "cpu"', False),
        ("target", 'extends = "x"\nname = "y"', False),
        ("target", 'extends = "x"\npython = 3.10', False),
        ("target", 'extends = "x"\npins.deep_gemm = "2.5.0"', False),
        ("target", 'extends = "x"\nsources.vllm.gti = "y"', False),
        ("recipe", 'repository = "a/b"\nhardware.h100-80gb.serve.tp = 2', True),
        ("recipe", 'repository = "a/b"\nhardware.h100.serve.tp = 2', False),
        ("recipe", "serve.tp = 2", False),
    ],
)
def test_the_schemas_take_what_people_write_and_catch_their_slips(kind, text, fits):
    assert (complaints(kind, f"format = 1\n{text}") == []) == fits
