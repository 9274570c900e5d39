"""Small git repositories, and a git server on loopback that asks for credentials."""

import base64
import functools
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

_IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in {"NAME": "test", "EMAIL": "test@invalid", "DATE": "2026-01-02T03:04:05Z"}.items()
}

FORK = {
    "pyproject.toml": """\
[build-system]
requires = ["setuptools>=77", "setuptools-scm>=8"]
build-backend = "setuptools.build_meta"

[project]
name = "vllm"
dynamic = ["version"]
dependencies = ["torch", "iniconfig; sys_platform == 'win32'"]

[tool.setuptools_scm]
""",
    "setup.py": """\
from setuptools import Extension, setup
setup(packages=["vllm"], ext_modules=[Extension("vllm._C", ["csrc/module.c"], include_dirs=["lib"])])
""",
    "vllm/__init__.py": "word = 'plain'\n",
    "csrc/module.c": """\
#include <Python.h>
#include "answer.h"
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};
PyMODINIT_FUNC PyInit__C(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "answer", ANSWER);
    return module;
}
""",
}


def git(folder, *words):
    env = os.environ | _IDENTITY | {"GIT_CONFIG_GLOBAL": os.devnull}
    argv = ["git", "-c", "protocol.file.allow=always", "-c", "init.defaultBranch=main", *map(str, words)]
    return subprocess.run(argv, cwd=folder, env=env, check=True, capture_output=True, text=True).stdout.strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def commit(folder, files, tag=None):
    """Commit these files, in a new repository if there is none. Returns the commit."""
    write(folder, files)
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message=change")
    if tag:
        git(folder, "tag", "--annotate", "--message=release", tag)
    git(folder, "update-server-info")
    return git(folder, "rev-parse", "HEAD")


def small_fork(site):
    """site/fork, one commit past its tag, with a C extension that needs its submodule. Returns the commit."""
    commit(site / "lib", {"answer.h": "#define ANSWER 42\n"})
    commit(site / "fork", FORK, tag="v0.18.0")
    git(site / "fork", "submodule", "add", site / "lib", "lib")
    return commit(site / "fork", {".gitmodules": '[submodule "lib"]\npath = lib\nurl = ../../lib/.git\n'})


def with_real_index(drydock):
    """Build requirements come from the host's own index, and the fakes as if from a vendor's."""
    fakes = drydock.env.pop("DRYDOCK_INDEX_DEFAULT")
    vendor = f'[indexes.fakes]\nurl = "{fakes}"\npackages = ["vllm", "torch"]\n'
    drydock.write("images/plain/target.toml", f'format = 1\nextends = "tiny"\n{vendor}')
    return drydock


def patch(name, old, new):
    """A patch to a file of one line."""
    return f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-{old}\n+{new}\n"


@contextmanager
def served(folder, password=None):
    """Serves a folder, and so the repositories in it at <name>/.git. `server.failures` are answered first."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            offered = base64.b64decode(self.headers.get("Authorization", "Basic ").split(" ")[1]).decode()
            server.credentials.append(offered)
            if server.failures:
                self.send_error(server.failures.pop())
            elif password and offered.partition(":")[2] != password:
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="git"')
                self.end_headers()
            else:
                super().do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        server.url, server.credentials, server.failures = f"http://127.0.0.1:{server.server_port}", [], []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
