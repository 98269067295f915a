"""A small forward proxy on loopback, which reaches only loopback."""

import asyncio
from contextlib import closing, suppress
from urllib.parse import urlsplit


class Proxy:
    def __init__(self):
        self.heads = []
        """The first line and the headers of each connection's first request."""
        self.refuses = False

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _serve(self, reader, writer):
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            self.heads.append(head.decode())
            if self.refuses:
                writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
                return
            method, target, _ = head.decode().split(" ", 2)
            port = urlsplit(f"//{target}" if method == "CONNECT" else target).port
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            if method == "CONNECT":
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                far_writer.write(head[:-2] + b"Connection: close\r\n\r\n")
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _copy(reader, writer):
    with closing(writer):
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
