import asyncio

import pytest

from warmfleet.agent.config import AgentConfig
from warmfleet.agent.link.connection import ControllerConnection


async def answer_to(reply, hang_up):
    async def serve(reader, writer):
        await reader.readuntil(b"{}")
        for byte in reply:
            writer.write(bytes([byte]))
            await asyncio.sleep(0)
        if not hang_up:
            await reader.read()
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        config = AgentConfig({"WARMFLEET_AGENT_URL": url, "WARMFLEET_AGENT_TOKEN": "t", "WARMFLEET_AGENT_FOLDER": "."})
        connection = await ControllerConnection.connect(config)
        answer = await connection.post(b"{}", timeout=60 if reply else 0.05)
        connection.close()
        return answer


@pytest.mark.parametrize(
    ("reply", "hang_up", "expected"),
    [
        (b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nHello", False, (200, b"Hello")),
        (
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nHe\r\n3;x\r\nllo\r\n0\r\n\r\n",
            False,
            (200, b"Hello"),
        ),
        (b"HTTP/1.0 502 Bad Gateway\r\n\r\nHello", True, (502, b"Hello")),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nHel", True, (0, b"the connection was closed")),
        (b"SSH-2.0-other\r\n\r\n", False, (0, b"the answer was not HTTP")),
        (b"", False, (0, b"no answer in 0.05 s")),
    ],
)
def test_every_framing_that_a_proxy_may_choose_is_read(reply, hang_up, expected):
    assert asyncio.run(answer_to(reply, hang_up)) == expected
