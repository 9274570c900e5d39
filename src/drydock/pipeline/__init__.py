"""`release`: build, weights, smoke, push and promote. What is finished shows in the evidence, so no state is kept."""

from drydock.pipeline.run import ReleaseOptions, Step, TargetRelease, exit_code, release

__all__ = ["ReleaseOptions", "Step", "TargetRelease", "exit_code", "release"]
