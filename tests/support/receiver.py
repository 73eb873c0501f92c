"""A webhook's endpoint on loopback, and real servers that deliver to it."""

import json
import re
import ssl
import threading
from base64 import b64decode
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from tests.support.commands import Running
from tests.support.waiting import wait_for

LOOPBACK = "--webhook-allow-http --webhook-allow-network 127.0.0.1"


def result(call, status="completed", **more):
    return {"jsonrpc": "2.0", "id": call["id"], "result": {"status": status, **more}}


def error(call, code, message="no"):
    return {"jsonrpc": "2.0", "id": call["id"], "error": {"code": code, "message": message}}


def payload(call):
    return json.loads(b64decode(call["params"]["payload"]))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        said = json.loads(body)
        self.server.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body, said=said))
        answer = self.server.answer(said)
        if answer is None:
            return
        status, headers, data = answer if isinstance(answer, tuple) else (200, {}, json.dumps(answer).encode())
        with suppress(OSError):
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """`answer` turns a call into JSON, into a status with headers and a body, or into None to hang up.

    Until it is started it keeps its port but refuses connections.
    """

    request_queue_size = 128

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.server_bind()
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}/tasks"
        self.requests, self.answer, self.gate, self._thread = [], result, threading.Event(), None

    def start(self):
        self.server_activate()
        self._thread = threading.Thread(target=self.serve_forever, args=[0.01])
        self._thread.start()
        return self

    def after_gate(self, call):
        self.gate.wait(60)
        return result(call)

    def wait(self, count=1):
        wait_for(lambda: len(self.requests) >= count, what=f"{count} requests")
        return self.requests

    def __exit__(self, *_):
        self.gate.set()
        if self._thread:
            self.shutdown()
        self.server_close()


class Serving(Running):
    def __init__(self, folder, flags=LOOPBACK, **how):
        super().__init__(folder, f"serve --port 0 {flags}", **how)

    @property
    def port(self):
        return int(wait_for(lambda: re.search(r" on http://127.0.0.1:(\d+)", self.stderr))[1])

    def post(self, path, token, body=None):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        data = body if isinstance(body, bytes) else json.dumps(body or {})
        connection.request("POST", path, data, {"Authorization": f"Bearer {token}"})
        with connection.getresponse() as response:
            answer = response.status, json.load(response)
        connection.close()
        return answer
