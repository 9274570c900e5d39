"""Hands the probes to a container, and finds out what an image is. `smoke` and `serve` share this."""
