"""Stock HTTP clients, pointed at a test's server."""

import json
import struct
import uuid
from typing import NamedTuple

import aiohttp

HTTP = ("--http", "127.0.0.1:0")
ENGINE = "dagwire.v1.EngineService"


def link_of(server):
    return [entry for entry in server.log() if entry["event"] == "serving"][-1]["link"]


def envelope(data, flags=0):
    return struct.pack(">BI", flags, len(data)) + data


async def next_message(response):
    """From a Connect stream in JSON."""
    _, size = struct.unpack(">BI", await response.content.readexactly(5))
    return json.loads(await response.content.readexactly(size))


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Http:
    def __init__(self, server, token=None):
        self.server = server
        self.token = server.token if token is None else token

    async def request(self, method, path, headers=None, **options):
        async with self.session() as session:
            response = await session.request(method, path, headers=headers, **options)
            return Answer(response.status, response.headers, await response.read())

    def session(self):
        headers = {"authorization": f"Bearer {self.token}"} if self.token else {}
        return aiohttp.ClientSession(link_of(self.server), headers=headers)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def call(self, rpc, **fields):
        return self.request("POST", f"/{ENGINE}/{rpc}", json=fields)

    def watch(self, session, **fields):
        body = envelope(json.dumps(fields).encode())
        headers = {"content-type": "application/connect+json"}
        return session.post(f"/{ENGINE}/WatchEvents", data=body, headers=headers)

    async def with_role(self, role, namespace=""):
        """The same, with a new named token."""
        token = {"name": uuid.uuid4().hex, "namespace": namespace, "roles": [f"ROLE_{role}"]}
        return Http(self.server, (await self.call("CreateToken", token=token)).json["secret"])
