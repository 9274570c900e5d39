"""Reads the start of a Hub file by range request, and keeps nothing."""

import huggingface_hub as hf
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from drydock.weights.hub.client import Hub


class Peek(Hub):
    def start_of(self, revision: str, path: str, count: int) -> bytes | None:
        """Up to `count` bytes, or None if there is no such file."""

        def attempt() -> bytes | None:
            url = hf.hf_hub_url(self.repository, path, revision=revision)
            wanted = {"Range": f"bytes=0-{count - 1}", "Accept-Encoding": "identity"}
            headers = build_hf_headers(library_name="drydock") | wanted
            with hf.get_session().stream("GET", url, headers=headers, timeout=self.timeout) as response:
                # A mirror may not say what it failed to find.
                if response.status_code == 404 and response.headers.get("X-Error-Code") in (None, "EntryNotFound"):
                    return None
                if response.status_code == 416:  # an empty file has no first byte
                    return b""
                hf_raise_for_status(response)
                content = bytearray()
                # A mirror that ignores ranges sends the whole file, so hang up once there is enough.
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > count:
                        break
                return bytes(content[:count])

        return self._ask(f"read {path} of {self.repository}", attempt, wait_for_network=False)
