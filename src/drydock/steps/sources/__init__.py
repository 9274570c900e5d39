"""Packages that come from git, an archive, a folder or a ready wheel."""

from drydock.steps.sources.building import build_sources, export_wheels, job_limit
from drydock.steps.sources.deriving import derive
from drydock.steps.sources.inputs import source_inputs
from drydock.steps.sources.locking import lock_sources

__all__ = ["build_sources", "derive", "export_wheels", "job_limit", "lock_sources", "source_inputs"]
