"""An MCP host: the SDK's own client, with `dagwire mcp` as its child."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager

from mcp import Client, StdioServerParameters

from tests.harness import DAGWIRE, PLUGIN, clean_environment


class Assistant:
    def __init__(self, client, folder, env):
        self.client = client
        self.folder = folder
        self.env = env

    async def __call__(self, tool, **arguments):
        return json.loads(await self.text(tool, **arguments))

    async def refused(self, tool, **arguments):
        return json.loads(await self.text(tool, is_error=True, **arguments))

    async def text(self, tool, *, is_error=False, on_progress=None, **arguments):
        result = await self.client.call_tool(tool, arguments, progress_callback=on_progress)
        (block,) = result.content
        assert result.is_error == is_error, block.text
        return block.text

    async def run(self, *nodes, **arguments):
        return await self("run_graph", graph={"nodes": nodes}, **arguments)

    def have_person_approve(self, report):
        """With the very command that the assistant was given to show."""
        (line,) = [each for each in report["for_the_person"] if each.startswith("dagwire approve")]
        subprocess.run([*DAGWIRE, *line.split()[1:]], env=self.env, check=True)


@asynccontextmanager
async def session(folder, *flags, mode="auto", **env):
    """The client has a task of its own, since pytest starts and ends a fixture in two."""
    env = clean_environment(folder, **env)
    command, *arguments = map(str, [*DAGWIRE, "mcp", *flags])
    child = StdioServerParameters(command=command, args=arguments, env=env, cwd=folder)
    connected, done = asyncio.Future(), asyncio.Event()

    async def hold():
        async with Client(child, mode=mode) as client:
            connected.set_result(client)
            await done.wait()

    holder = asyncio.create_task(hold())
    await asyncio.wait([holder, connected], return_when=asyncio.FIRST_COMPLETED)
    try:
        yield Assistant(connected.result(), folder, env)
    finally:
        done.set()
        await holder


def embedded_session(folder, *flags, **options):
    return session(folder, "--plugin", PLUGIN, *flags, **options)


def node(id, type, params=None, **fields):
    return {"id": id, "type": type, "params": params, **fields}
