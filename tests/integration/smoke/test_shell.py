"""`shell` on real podman. py-spy and pip come from the real index."""

from tests.support.index import make_wheel
from tests.support.serving import model_folder

SCRIPT = """
    set -e
    echo "uid $(id -u), interfaces $(ls /sys/class/net), offline $HF_HUB_OFFLINE"
    serve-model --max-model-len 99 > ~/log &
    until grep -s fake: ~/log; do sleep 0.1; done
    py-spy dump --pid $!
    pip install --quiet --no-index $(find / -maxdepth 3 -name 'extra-*.whl' 2> /dev/null)
    python -c 'import extra; print(extra.__file__)'
    exit 7
"""


def test_it_has_smokes_settings_and_the_tools(tiny, tmp_path):
    folder = model_folder(tmp_path / "model", None)
    make_wheel(folder, "extra", "1.0")
    words = "shell", "--image", "tiny", "--model", folder, "--command", SCRIPT
    said = tiny(*words, status=7, env={"DRYDOCK_INDEX_DEFAULT": ""}).stdout
    for expected in ("uid 54321, interfaces lo, offline 1", '"99"]', "main (vllm/entrypoints", "/home/vllm/.local/"):
        assert expected in said


def test_it_reads_stdin_and_opens_without_its_tools(tiny):
    done = tiny("shell", "--image", "tiny", "--root", stdin="id -u; command -v py-spy serve-model", status=1)
    assert (done.stdout, "lacks its tools" in done.stderr) == ("0\n", True)
