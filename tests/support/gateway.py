"""A proxy on loopback in front of a real registry, to make it misbehave or to give it another registry's manners."""

import http.client
import json
import re
import threading
from collections import namedtuple
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

Seen = namedtuple("Seen", "line headers")


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError, http.client.HTTPException):
            if self.rfile.peek(1)[:1] == b"\x16":  # A TLS greeting, answered as any plain HTTP server does.
                self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            else:
                super().handle()

    def serve(self):
        gateway, self._body = self.server.gateway, None
        self.line = f"{self.command} {self.path}"
        with gateway.lock:
            gateway.seen.append(Seen(self.line, self.headers))
            rule = next((rule for rule in gateway.rules if rule.takes(self.line)), None)
        if not (rule and rule.action(self) is not False):
            self.reply(*self.fetch())

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = do_CONNECT = serve

    @property
    def body(self):
        if self._body is None:
            self._body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return self._body

    def fetch(self):
        """The real registry's status, body and headers."""
        upstream = http.client.HTTPConnection(self.server.gateway.upstream, timeout=60)
        try:
            upstream.request(self.command, self.path, self.body, dict(self.headers))
            answer = upstream.getresponse()
            return answer.status, answer.read(), {k: v for k, v in answer.getheaders() if k != "Transfer-Encoding"}
        finally:
            upstream.close()

    def reply(self, status, body=b"", headers=None):
        _ = self.body
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Rule:
    def __init__(self, pattern, action, times, skip):
        self.pattern, self.action, self.times, self.skip, self.hits = pattern, action, times, skip, 0

    def takes(self, line):
        if not re.search(self.pattern, line) or self.hits == self.times:
            return False
        self.skip -= 1
        self.hits += self.skip < 0
        return self.skip < 0


class Gateway:
    def __init__(self, upstream):
        self.upstream, self.rules, self.seen = upstream, [], []
        self.lock, self.closed = threading.Lock(), threading.Event()

    def on(self, pattern, action, times=None, skip=0):
        """Give requests whose `METHOD /path` matches to `action`. If that returns False, they go on as usual."""
        self.rules.append(Rule(pattern, action, times, skip))
        return self.rules[-1]

    def count(self, pattern):
        return sum(bool(re.search(pattern, exchange.line)) for exchange in list(self.seen))


@contextmanager
def gateway(upstream, tls=None):
    proxy = Gateway(upstream)
    with ThreadingHTTPServer(("127.0.0.1", 0), Exchange) as server:
        server.gateway, proxy.host = proxy, f"127.0.0.1:{server.server_port}"
        server.socket.listen(128)
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.closed.set()
            server.shutdown()


def status(code, **headers):
    return lambda exchange: exchange.reply(code, b"", {"Retry-After": 0} | headers)


def stall(exchange):
    exchange.server.gateway.closed.wait(600)
    exchange.close_connection = True


def drop_mid_upload(exchange):
    exchange.rfile.read(int(exchange.headers["Content-Length"]) // 2)
    exchange.close_connection = True


def drop_mid_download(exchange):
    code, body, headers = exchange.fetch()
    exchange.reply(code, body[: len(body) // 2], headers)
    exchange.close_connection = True


def lose_the_answer(exchange):
    exchange.fetch()
    exchange.close_connection = True


def add_referrers_api(proxy):
    """Answer as a registry of the distribution specification 1.1 does, one entry to a page."""
    listed = {}

    def put(exchange):
        code, body, headers = exchange.fetch()
        manifest = json.loads(exchange.body)
        if code == 201 and "subject" in manifest:
            digest, subject = headers["Docker-Content-Digest"], manifest["subject"]["digest"]
            entry = {key: manifest[key] for key in ("mediaType", "artifactType", "annotations") if key in manifest}
            path = f"{exchange.path.partition('/manifests/')[0]}/referrers/{subject}"
            listed.setdefault(path, {})[digest] = entry | {"digest": digest, "size": len(exchange.body)}
            headers["OCI-Subject"] = subject
        exchange.reply(code, body, headers)

    def get(exchange):
        path, _, page = exchange.path.partition("?page=")
        entries, page = list(listed.get(path, {}).values()), int(page or 0)
        headers = {"Content-Type": "application/vnd.oci.image.index.v1+json"}
        if page + 1 < len(entries):
            headers["Link"] = f'<{path}?page={page + 1}>; rel="next"'
        index = {"schemaVersion": 2, "mediaType": headers["Content-Type"], "manifests": entries[page : page + 1]}
        exchange.reply(200, index, headers)

    proxy.on("PUT .*/manifests/", put)
    proxy.on("GET .*/referrers/", get)
