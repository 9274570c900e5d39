"""Python packages that a target takes from conda-forge in place of wheels."""

import pytest

from drydock.errors import CheckError, InputError
from tests.support.locking import CUDA

PINS = '[pins]\nvllm = "1.0"\n'
TORCH = '[overrides.torch]\nversion = "2.10.0"\nconda = "pytorch cpu*"\nreason = "smaller"\n'
METADATA = "Name: torch\nVersion: 2.10.0\nRequires-Dist: sympy<2\nRequires-Dist: optree; extra == 'optree'\n"


@pytest.fixture(autouse=True)
def _stocked(site):
    add, python = site.channel.add, "python >=3.12"
    files = {"lib/python3.12/site-packages/torch-2.10.0.dist-info/METADATA": METADATA}
    add("pytorch", "2.10.0", "cpu_1", [python, "libtorch", "sympy"], files=files)
    add("pytorch", "2.10.0", "other_1", [python], timestamp=1_710_000_000_000)
    add("libtorch", "2.10.0", depends=["mkl>=2025"])
    add("sympy", "3", depends=[python, "gmp"])
    for library in ("mkl", "gmp"):
        add(library, "2025")
    site.publish("vllm", "1.0", "torch==2.10.0+cpu")
    site.publish("torch", "2.10.0+cpu")
    for version in ("1", "2"):
        site.publish("sympy", version)


def conda_packages(lock):
    return {it.name for it in lock.toolchain if it.prefix == "python"}


def test_conda_gives_the_package_and_its_libraries_and_wheels_give_the_rest(site):
    site.write(PINS + TORCH)
    lock = site.lock()
    assert conda_packages(lock) == {"python", "pytorch", "libtorch", "mkl"}
    assert {wheel.name: wheel.version for wheel in lock.wheels} == {"sympy": "1", "vllm": "1.0"}
    assert lock.versions()["torch"] == "2.10.0"


def test_the_toolchain_follows_the_override_as_it_comes_and_goes(site):
    site.write(PINS)
    before = site.lock()
    site.write(PINS + TORCH)
    assert "pytorch" in conda_packages(site.lock())
    site.write(PINS)
    assert site.lock().versions() == before.versions()
    assert conda_packages(site.lock()) == {"python"}


def test_a_conda_package_that_installs_something_else_is_refused(site):
    site.write(PINS + TORCH.replace("overrides.torch", "overrides.pytorch"))
    with pytest.raises(CheckError, match=r"does not install pytorch 2.10.0. It holds torch 2.10.0"):
        site.lock()


def test_a_gpu_target_is_refused_its_cpu_torch(site):
    site.write(PINS + TORCH, head=CUDA)
    with pytest.raises(CheckError, match=r"torch 2.10.0 is a CPU"):
        site.lock()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('version = "2.10.0"', "", "needs a version"),
        ("pytorch cpu*", "other::pytorch", "a name and a build"),
        ('torch]\nversion = "2.10.0"', 'vllm]\nversion = "1.0"', "can't come from conda-forge"),
    ],
)
def test_a_mistaken_override_is_named(site, old, new, said):
    site.write(PINS + TORCH.replace(old, new))
    with pytest.raises(InputError, match=said):
        site.lock()
