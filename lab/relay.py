"""Carries a LoadBalancer's connections from one IP family to the other, as a cloud's can."""

import contextlib
import socket
import threading

Endpoint = tuple[str, int]


class Relay:
    def __init__(self, front: Endpoint, back: Endpoint) -> None:
        family = socket.AF_INET6 if ":" in front[0] else socket.AF_INET
        self.listener = socket.create_server(front, family=family)
        self.back = back
        threading.Thread(target=self.accept, daemon=True).start()

    def close(self) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)  # wakes the thread that accepts
        self.listener.close()

    def accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                threading.Thread(target=self.carry, args=[client], daemon=True).start()

    def carry(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket.create_connection(self.back) as server:
            upstream = threading.Thread(target=copy, args=[client, server], daemon=True)
            upstream.start()
            copy(server, client)
            upstream.join()


def copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
