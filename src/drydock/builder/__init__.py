"""Builds a target into the store, with either builder."""

from drydock.builder.image import BuildOptions, build, write_context

__all__ = ["BuildOptions", "build", "write_context"]
