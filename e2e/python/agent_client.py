"""An agent's side of `sbx mcp`, on the official client."""

import asyncio
import base64
import os
import re
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.types import CallToolResult, ImageContent, TextContent


def text_of(result: CallToolResult) -> str:
    return "".join(part.text for part in result.content if isinstance(part, TextContent))


def images_of(result: CallToolResult) -> list[tuple[str, bytes]]:
    return [(part.mime_type, base64.b64decode(part.data)) for part in result.content if isinstance(part, ImageContent)]


class Agent:
    def __init__(self, session: ClientSession) -> None:
        self.session = session

    async def result(self, tool: str, **arguments: Any) -> CallToolResult:
        result = await self.session.call_tool(tool, arguments)
        assert not result.is_error, (tool, arguments, result.content)
        assert not text_of(result).startswith('{"'), (tool, result.content)
        return result

    async def call(self, tool: str, **arguments: Any) -> Any:
        return (await self.result(tool, **arguments)).structured_content

    async def says(self, want: str, tool: str, **arguments: Any) -> None:
        got = text_of(await self.result(tool, **arguments))
        assert got == want, (tool, arguments, got)

    async def refused(self, saying: str, tool: str, **arguments: Any) -> None:
        result = await self.session.call_tool(tool, arguments)
        assert result.is_error and saying in text_of(result), (tool, arguments, result)
        assert not re.search(r"`sbx | --[a-z]|SBX_", text_of(result)), (tool, arguments, result)

    async def sh(self, workspace: str, command: str) -> tuple[int, str]:
        result = await self.call("exec", workspace=workspace, command=command)
        return result["exit_code"], result["stdout"]


def drive(*parts: Callable[[Agent], Awaitable[None]]) -> None:
    """Runs the parts in order, against the server whose command is the script's arguments."""

    async def main() -> None:
        server = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=dict(os.environ))
        async with stdio_client(server) as (reader, writer), ClientSession(reader, writer) as session:
            await session.initialize()
            assert len((await session.list_tools()).tools) == 25
            for part in parts:
                await part(Agent(session))

    asyncio.run(main())
    print("done")
