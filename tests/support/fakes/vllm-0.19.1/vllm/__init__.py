"""Stands in for vLLM: the names that drydock's probes call, each doing a small real version of its job."""

__version__ = "0.19.1"
