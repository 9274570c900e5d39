"""Build, test and release vLLM container images. The command line is the public interface."""

__version__ = "0.1.0"
