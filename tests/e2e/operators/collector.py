#!/usr/bin/env -S PATH=/usr/local/bin:/opt/homebrew/bin:/usr/bin:${PATH} python3
# One test runs it with almost nothing on PATH.
"""Takes Jaeger's flags, and says when the apiserver's traces reach its OTLP port."""

import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

EMPTY_SETTINGS: bytes = b"\0\0\0\4\0\0\0\0\0"


def address(flag: str) -> tuple[str, int]:
    values = [arg.partition("=")[2] for arg in sys.argv if arg.startswith(flag + "=")]
    host, _, port = values[0].rpartition(":")
    return host, int(port)


class Query(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200 if self.path == "/api/services" else 404)
        self.end_headers()


def read(connection: socket.socket) -> None:
    # This is all that a gRPC client waits for before it sends.
    connection.sendall(EMPTY_SETTINGS)
    seen = b""
    while chunk := connection.recv(65536):
        seen += chunk
        if b"service.name" in seen and b"apiserver" in seen:
            print("traces from the apiserver", flush=True)
            return


def collect(listener: socket.socket) -> None:
    while True:
        threading.Thread(target=read, args=[listener.accept()[0]], daemon=True).start()


otlp: socket.socket = socket.create_server(address("--collector.otlp.grpc.host-port"))
threading.Thread(target=collect, args=[otlp], daemon=True).start()
HTTPServer(address("--query.http-server.host-port"), Query).serve_forever()
