"""HTTP on bare sockets: cheap enough to share a core with the server, and free to misbehave."""

import asyncio
import re
import socket
import struct
from dataclasses import dataclass

from bench.peers.servers import HOST

API_KEY = "soak"
KEY_HEADER = f"Authorization: Bearer {API_KEY}\r\n"

_LAST_CHUNK = b"\r\n0\r\n\r\n"  # no event holds a CR, so this comes only at a stream's end


def head(method: str, path: str, headers: str) -> bytes:
    return f"{method} {path} HTTP/1.1\r\nHost: {HOST}\r\n{headers}\r\n".encode()


def post(path: str, body: bytes, headers: str = KEY_HEADER) -> bytes:
    return head("POST", path, f"{headers}Content-Length: {len(body)}\r\n") + body


def post_in_chunks(path: str, body: bytes, chunk_bytes: int) -> bytes:
    pieces = [body[at : at + chunk_bytes] for at in range(0, len(body), chunk_bytes)]
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""])
    return head("POST", path, f"{KEY_HEADER}Transfer-Encoding: chunked\r\n") + chunks


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    is_stream: bool


class Connection:
    """Opens when something is sent, and again after either side has closed it."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._loop = asyncio.get_running_loop()
        self._socket: socket.socket | None = None
        self.received = b""

    async def send(self, data: bytes) -> None:
        if not self._socket:
            self._socket = socket.socket()
            self._socket.setblocking(False)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.sock_connect(self._socket, (HOST, self._port))
        await self._loop.sock_sendall(self._socket, data)

    async def receive(self) -> None:
        assert self._socket
        data = await self._loop.sock_recv(self._socket, 1 << 16)
        if not data:
            raise ConnectionError(f"the server hung up after {self.received[-200:]!r}")
        self.received += data

    async def _take_through(self, mark: bytes) -> bytes:
        while mark not in self.received:
            await self.receive()
        before, _, self.received = self.received.partition(mark)
        return before

    async def response(self) -> Response:
        lines = await self._take_through(b"\r\n\r\n") + b"\r\n"
        length = re.search(rb"\nContent-Length: (\d+)", lines)
        if length:
            n_bytes = int(length[1])
            while len(self.received) < n_bytes:
                await self.receive()
            body, self.received = self.received[:n_bytes], self.received[n_bytes:]
        else:
            body = b"".join((await self._take_through(_LAST_CHUNK)).split(b"\r\n")[1::2])
        if b"\nConnection: close\r" in lines:
            self.close()
        return Response(int(lines[9:12]), body, is_stream=not length)

    async def ask(self, data: bytes) -> Response:
        await self.send(data)
        return await self.response()

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self.received = None, b""

    def reset(self) -> None:
        assert self._socket
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def stop_sending(self) -> None:
        assert self._socket
        self._socket.shutdown(socket.SHUT_WR)
