"""Plumbing that knows nothing of images or vLLM: HTTP, processes, files, the cache and redaction."""
