"""How hard zstd works on a layer. docs/concepts/performance.md has the measurements behind these settings."""

Settings = dict[str, int]
"""The arguments of `zstandard.ZstdCompressionParameters`."""

_WINDOW_LOG = 23
"""8 MiB. The decoder in container engines slows down sharply with a wider one."""

_JOB = 16 << 20
"""Threads take pieces of this size, so the bytes are the same however many there are."""

QUICK: Settings = {
    "job_size": _JOB,
    "compression_level": 2,
    "window_log": _WINDOW_LOG,
    "enable_ldm": True,
    "ldm_min_match": 32,
    "ldm_hash_log": 17,
    "ldm_hash_rate_log": 6,
    "ldm_bucket_size_log": 2,
}
"""GPU kernels repeat over megabytes, so looking far back gains more than looking hard."""

THOROUGH: Settings = {"job_size": _JOB, "compression_level": 9, "window_log": _WINDOW_LOG}
"""For a layer that is made once, and is then part of many releases."""

PLAIN: Settings = {"compression_level": 3}
"""For weights, which don't repeat. Changing it would have every model that was pushed sent and pulled again."""
