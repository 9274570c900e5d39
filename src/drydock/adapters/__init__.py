"""The outside world: engines, registries, downloads, the cache and the host. Nothing here knows vLLM."""
