"""Starts a vLLM server in a container. `smoke` and `serve` share it, so what is served is what was tested."""
