"""Runs a workflow's own steps on this host: just enough of GitHub Actions for drydock's workflows.

Each job gets a fresh clone, temporary folder and cache. Actions that need GitHub have fakes, and anything
that this does not understand is an error, never a silent pass.
"""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.support import ROOT

WORKFLOWS = ROOT / ".github" / "workflows"


def load(name):
    workflow = yaml.safe_load((WORKFLOWS / name).read_text())
    return workflow | {"on": workflow[True]}  # YAML 1.1 reads `on` as true.


def text(value):
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def first_deciding(values, truth):
    for value in values:
        if bool(value) == truth:
            break
    return value


def evaluate(expression, context):
    spellings = {"&&": " and ", "||": " or ", "!": " not "}

    def respell(found):
        word = found[0]
        return repr(word[1:-1]) if word[0] == "'" else spellings.get(word, word.replace("-", "__"))

    functions = {
        "fromJSON": json.loads,
        "toJSON": json.dumps,
        "format": lambda pattern, *values: pattern.format(*map(text, values)),
        "contains": lambda whole, part: part in whole,
        "startsWith": lambda whole, part: whole.startswith(part),
        "hashFiles": lambda path: "a hash" if (context["workspace"] / path).exists() else "",
        "always": lambda: True,
        "cancelled": lambda: False,
    }

    def walk(node):
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return (context | {"true": True, "false": False})[name]
            case ast.Attribute(owner, name):
                return (walk(owner) or {}).get(name.replace("__", "-"))
            case ast.Subscript(owner, ast.Constant(index)):
                return dict(enumerate(walk(owner))).get(index)
            case ast.Call(ast.Name(name), arguments):
                return functions[name](*map(walk, arguments))
            case ast.UnaryOp(ast.Not(), operand):
                return not walk(operand)
            case ast.Compare(left, [operator], [right]):
                return (walk(left) == walk(right)) == isinstance(operator, ast.Eq)
            case ast.BoolOp(operator, operands):
                return first_deciding(map(walk, operands), isinstance(operator, ast.Or))
        raise NotImplementedError(ast.dump(node))

    python = re.sub(r"'[^']*'|&&|\|\||!(?!=)|[\w-]+", respell, expression)
    return walk(ast.parse(f"({python})", mode="eval").body)


def fill(value, context):
    if isinstance(value, dict):
        return {name: fill(each, context) for name, each in value.items()}
    if not isinstance(value, str):
        return value
    if value.count("${{") == 1 and (whole := re.fullmatch(r"\$\{\{(.*)\}\}", value.strip(), re.DOTALL)):
        return evaluate(whole[1], context)
    return re.sub(r"\$\{\{(.*?)\}\}", lambda found: text(evaluate(found[1], context)), value)


def holds(condition, context, so_far_good):
    condition = (condition or "true").strip().removeprefix("${{").removesuffix("}}")
    asks_status = "always()" in condition or "cancelled()" in condition
    return bool((so_far_good or asks_status) and evaluate(condition, context))


def read_commands(path):
    found = re.findall(r"^([\w-]+)(?:<<(\w+)\n(.*?)\n\2|=([^\n]*))$", path.read_text(), re.MULTILINE | re.DOTALL)
    return {name: block or line for name, _, block, line in found}


@dataclass
class Job:
    name: str
    target: str | None
    labels: object
    result: str = "success"
    outputs: dict = field(default_factory=dict)
    log: str = ""


@dataclass
class Run:
    """One run of release.yml on the git repository `project`."""

    project: Path
    folder: Path
    """Shared by the runs of one test, for their artifacts."""
    id: int = 1001
    ref: str = "refs/heads/main"
    variables: dict = field(default_factory=dict)
    secrets: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)
    """The runners' own environment."""
    jobs: list = field(default_factory=list)

    def start(self, inputs=None):
        """With no inputs, as a pushed tag starts it."""
        self._workflow("release.yml", inputs, self.secrets)
        return self

    @property
    def log(self):
        return "\n".join(f"== {job.name} {job.target}: {job.result}\n{job.log}" for job in self.jobs)

    def results(self, target):
        return [(job.name, job.result) for job in self.jobs if job.target == target]

    def _workflow(self, name, given, secrets):
        workflow, needs = load(name), {}
        declared = workflow["on"]["workflow_call"]["inputs"]
        assert set(given or {}) <= set(declared)
        blank = {key: spec.get("default", "" if spec["type"] == "string" else False) for key, spec in declared.items()}
        github = {
            "repository": "Acme/Images",
            "ref": self.ref,
            "run_id": self.id,
            "actor": "ci",
            "token": "ghs_planted",
        }
        context = {"inputs": {} if given is None else blank | given, "vars": self.variables, "secrets": secrets}
        context |= {"github": github | {"server_url": "https://github.com"}}
        context["env"] = {key: text(value) for key, value in fill(workflow.get("env", {}), context).items()}
        for key, spec in workflow["jobs"].items():
            names = spec.get("needs", [])
            seen = context | {"needs": {name: needs[name] for name in ([names] if isinstance(names, str) else names)}}
            if not holds(spec.get("if"), seen, all(each["result"] == "success" for each in seen["needs"].values())):
                needs[key] = {"result": "skipped"}
                continue
            ((axis, values),) = fill(spec.get("strategy", {}).get("matrix", {"": [""]}), seen).items()
            before = len(self.jobs)
            for leg in (seen | {"matrix": {axis: value}} for value in values):
                if "uses" in spec:
                    self._workflow(Path(spec["uses"]).name, fill(spec["with"], leg), fill(spec["secrets"], leg))
                else:
                    self.jobs.append(self._job(key, spec, leg))
            failed = any(job.result == "failure" for job in self.jobs[before:])
            needs[key] = {"result": "failure" if failed else "success", "outputs": self.jobs[-1].outputs}

    def _job(self, key, spec, context):
        job = Job(key, context["env"].get("TARGET"), fill(spec["runs-on"], context))
        assert fill(spec["timeout-minutes"], context) > 0
        home = Path(tempfile.mkdtemp(dir=self.folder))
        for name in ("work", "temp"):
            (home / name).mkdir()
        context = context | {"workspace": home / "work", "runner": {"temp": str(home / "temp")}, "steps": {}}
        context["env"] = context["env"] | {k: text(v) for k, v in fill(spec.get("env", {}), context).items()}
        for step in spec["steps"]:
            if holds(step.get("if"), context, job.result == "success"):
                run = self._action if "uses" in step else self._command
                job.result = job.result if run(step, context, job) else "failure"
        job.outputs = fill(spec.get("outputs", {}), context)
        shutil.rmtree(home)
        return job

    def _command(self, step, context, job):
        env = {name: text(value) for name, value in (context["env"] | fill(step.get("env", {}), context)).items()}
        if step["name"] == "Install drydock":
            job.log += f"Would install {env['REQUIREMENT']}; the jobs use the drydock under test.\n"
            return True
        home = context["workspace"].parent
        files = {"GITHUB_OUTPUT": home / "output", "GITHUB_ENV": home / "env", "GITHUB_STEP_SUMMARY": home / "summary"}
        for path in files.values():
            path.write_text("")
        runner = {f"GITHUB_{name.upper()}": context["github"][name] for name in ("repository", "ref", "run_id")}
        runner |= {"RUNNER_TEMP": home / "temp", "DRYDOCK_CACHE": home / "cache", "HF_HUB_CACHE": home / "hub"}
        runner |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        env = os.environ | {name: str(value) for name, value in (self.env | runner | files | env).items()}
        shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(shell, cwd=context["workspace"], env=env, timeout=800, **options)
        job.log += f"$ {step['run']}\n{done.stdout}"
        context["steps"][step.get("id")] = {"outputs": read_commands(files["GITHUB_OUTPUT"])}
        context["env"] = context["env"] | read_commands(files["GITHUB_ENV"])
        return not done.returncode

    def _action(self, step, context, job):
        options, workspace = fill(step.get("with", {}), context), context["workspace"]
        artifact = self.folder / "artifacts" / str(options.get("run-id", self.id)) / options.get("name", "")
        match step["uses"].partition("@")[0]:
            case "actions/checkout":
                subprocess.run(["git", "clone", "--quiet", self.project, workspace], check=True)
            case "actions/upload-artifact" if (workspace / options["path"]).exists():
                shutil.copytree(workspace / options["path"], artifact)
            case "actions/upload-artifact":
                return options["if-no-files-found"] != "error"
            case "actions/download-artifact":
                return artifact.exists() and shutil.copytree(artifact, options["path"])
            case name:
                assert name in ("astral-sh/setup-uv", "sigstore/cosign-installer", "google-github-actions/auth")
                job.log += f"Would run {name}.\n"
        return True
