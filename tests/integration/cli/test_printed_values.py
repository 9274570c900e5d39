import shlex


def test_spaces_and_carriage_returns_in_a_value_reach_the_shell(tiny, tmp_path):
    tiny.write("models/odd.toml", 'format = 1\nrepository = "a/b"\nserve.chat-template = "a  \\nb\\r\\nc"\n')
    with (tmp_path / "printed").open("wb") as file:
        tiny("serve", "--image", "tiny", "--model", "odd", "--print", "podman", stdout=file)
    assert "a  \nb\r\nc" in shlex.split((tmp_path / "printed").read_bytes().decode())
