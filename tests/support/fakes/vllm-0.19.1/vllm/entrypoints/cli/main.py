import sys

from vllm.entrypoints.openai import api_server


def main():
    if sys.argv[1:2] != ["serve"]:
        sys.exit("usage: vllm serve MODEL [FLAG ...]")
    api_server.main(["--model", *sys.argv[2:]])


if __name__ == "__main__":
    main()
