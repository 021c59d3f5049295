"""A real server on loopback, behind a proxy that really drops, stalls or answers as a gateway."""

import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import h11
import uvicorn
import waitress

HOST = "127.0.0.1"
GATEWAY = "HTTP/1.1 {} Gateway\r\nContent-Type: text/html\r\nContent-Length: 6\r\nConnection: close\r\n\r\n<html>"


@contextmanager
def wsgi_server(app):
    server = waitress.create_server(app, host=HOST, port=0, threads=1)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        yield int(server.effective_port)
    finally:
        server.trigger.pull_trigger(lambda: waitress.wasyncore.close_all(server._map))
        thread.join()
        server.task_dispatcher.shutdown()


@contextmanager
def asgi_server(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", loop="asyncio", http="h11", ws="none"))
    with socket.create_server((HOST, 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            while not server.started and thread.is_alive():
                time.sleep(0.01)
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def closed_port():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind((HOST, 0))
        yield holder.getsockname()[1]


@contextmanager
def faulty_proxy(upstream, faults):
    """Does to each request in turn what the next of `faults` says, and passes on those that follow."""
    script = iter([fault for fault in faults for _ in range(fault.times)])

    class Handler(BaseRequestHandler):
        def handle(self):
            fault, request = next(script, None), _read_request(self.request)
            if fault is None:
                return self.request.sendall(_forward(request, upstream))
            if fault.kind == "lost_reply":
                head, _, body = _forward(request, upstream).partition(b"\r\n\r\n")
                if fault.form == "cut":
                    return self.request.sendall(head + b"\r\n\r\n" + body[: len(body) // 2])
            return _fail(self.request, fault.form)

    with ThreadingTCPServer((HOST, 0), Handler) as server:
        server.shutdown_request = socket.socket.close  # An orderly shutdown would come before a reset.
        thread = threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True)
        thread.start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def _fail(client, form):
    if form is None:
        client.settimeout(30)
        with suppress(OSError):
            client.recv(1)  # Until the client gives up.
    elif form == "reset":
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    elif form != "dropped":
        client.sendall(GATEWAY.format(form).encode())


def _read_request(client):
    """The request's bytes, changed so that the server closes the connection when it has answered."""
    parser, data = h11.Connection(h11.SERVER), b""
    while not isinstance(event := parser.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            if parser.they_are_waiting_for_100_continue:
                client.sendall(parser.send(h11.InformationalResponse(status_code=100, headers=[])))
            parser.receive_data(chunk := client.recv(65536))
            data += chunk
    head, _, body = data.partition(b"\r\n\r\n")
    lines = [line for line in head.split(b"\r\n") if not line.lower().startswith((b"connection:", b"expect:"))]
    return b"\r\n".join([*lines, b"Connection: close", b"", body])


def _forward(request, port):
    with socket.create_connection((HOST, port)) as server, server.makefile("rb") as reply:
        server.sendall(request)
        return reply.read()
