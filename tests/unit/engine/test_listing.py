import pytest

from drydock.engine.podman import Podman
from drydock.errors import HostError
from tests.support.candidates import program

FAILS_AT_FIRST = """
import pathlib, sys
with pathlib.Path(sys.argv[0] + ".calls").open("a") as calls:
    calls.write(".")
    if calls.tell() <= {times}:
        sys.exit("Error: retrieving label for image")
print("localhost/a:1 localhost/b:2")
"""


def podman_that_fails(folder, times):
    program(folder, "podman", FAILS_AT_FIRST.format(times=times))
    known = {"version": "4.3.1", "rootless": False, "platform": "linux/amd64", "storage": folder, "info": {}}
    return Podman(name="podman", program=str(folder / "podman"), **known)


def test_images_are_listed_although_another_process_removes_one(tmp_path):
    assert podman_that_fails(tmp_path, 2).image_names() == ["localhost/a:1", "localhost/b:2"]


def test_a_lasting_fault_is_reported(tmp_path):
    with pytest.raises(HostError, match="retrieving label"):
        podman_that_fails(tmp_path, 99).image_names()
