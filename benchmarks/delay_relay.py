"""A loopback relay that delays all bytes, both ways, to simulate a distant server."""

import asyncio
from contextlib import suppress


class DelayRelay:
    def __init__(self, address, seconds):
        self._host, _, self._port = address.partition(":")
        self._seconds = seconds

    async def open(self):
        self._server = await asyncio.start_server(self._carry, "127.0.0.1", 0)

    def address(self):
        return f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def serve(self):
        await self._server.serve_forever()

    async def _carry(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection(self._host, self._port)
        await asyncio.gather(self._pump(from_client, to_server), self._pump(from_server, to_client))

    async def _pump(self, reader, writer):
        loop, held = asyncio.get_running_loop(), asyncio.Queue()  # bounded by gRPC's window

        async def deliver():
            while item := await held.get():
                await asyncio.sleep(item[0] - loop.time())
                writer.write(item[1])
            writer.close()

        delivering = asyncio.create_task(deliver())
        with suppress(OSError):
            while data := await reader.read(1 << 18):
                held.put_nowait((loop.time() + self._seconds, data))
        held.put_nowait(None)
        await delivering
