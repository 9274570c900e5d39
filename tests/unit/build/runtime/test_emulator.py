import json
from pathlib import Path

import pytest

from drydock.build.runtime.emulator import Emulator
from drydock.engine import RunSpec
from drydock.errors import InputError

EMULATOR = Emulator({"proot": Path(__file__)}, ["proot", "-q"])
PREFIX = ["proot", "-q", "/usr/bin/env", "APT_CONFIG=/drydock-emulator/apt.conf"]
MOUNT = "--mount=type=bind,source=drydock-emulator,target=/drydock-emulator"


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ('RUN echo "$A" \\\n  # why\n && true', "", ["/bin/sh", "-c", 'echo "$A"  && true']),
        (
            "run --mount=type=cache,target=/c \\\n  make --jobs 2",
            " --mount=type=cache,target=/c",
            ["/bin/sh", "-c", "make --jobs 2"],
        ),
        ('RUN ["python", "-V"]', "", ["python", "-V"]),
        ("RUN [ -d /opt ]", "", ["/bin/sh", "-c", "[ -d /opt ]"]),
        ('SHELL ["bash", "-ec"]\nRUN cat <<< $((1 << 2))', "", ["bash", "-ec", "cat <<< $((1 << 2))"]),
    ],
)
def test_each_step_runs_the_same_command_under_the_emulator(tmp_path, text, flags, words):
    lines = EMULATOR.in_build(f"FROM base\nENV RUN=1\n{text}\n", tmp_path).splitlines()
    assert [*lines[:2], lines[-1]] == [
        "FROM base",
        "ENV RUN=1",
        f"RUN{flags} {MOUNT} {json.dumps([*PREFIX, *words])}",
    ]
    assert (tmp_path / "drydock-emulator/proot").is_file()


def test_a_here_document_is_refused_and_not_garbled(tmp_path):
    with pytest.raises(InputError, match="here-document"):
        EMULATOR.in_build("FROM base\nRUN cat <<'END' >/a\n# kept\nEND\n", tmp_path)


def test_a_container_starts_under_it():
    spec = EMULATOR.in_run(RunSpec("image", ["-V"], entrypoint="python"))
    assert [spec.entrypoint, *spec.command, spec.mounts[0].target] == [
        "proot",
        "-q",
        "python",
        "-V",
        "/drydock-emulator/proot",
    ]
