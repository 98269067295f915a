"""Calls about the server itself: its node types, its workers and its tokens."""

from collections.abc import Iterable

from dagwire import decoding, encoding
from dagwire.connection import Connection
from dagwire.results import NewToken, NodeType, Token, Worker
from dagwire.v1 import access_pb2, engine_pb2, worker_pb2


async def types(connection: Connection) -> list[NodeType]:
    """Give the node types that graphs may use, in order of name."""
    engine = await connection.engine()
    pages = connection.pages(engine.ListNodeTypes, engine_pb2.ListNodeTypesRequest())
    return [decoding.node_type(message) async for page in pages for message in page.types]


async def delete_type(connection: Connection, name: str) -> None:
    """Forget a node type that workers have served, once none does."""
    engine = await connection.engine()
    await connection.change(engine.DeleteNodeType, worker_pb2.DeleteNodeTypeRequest(name=name))


async def workers(connection: Connection) -> list[Worker]:
    """Give the workers that hold a lease, in order of name."""
    engine = await connection.engine()
    pages = connection.pages(engine.ListWorkers, worker_pb2.ListWorkersRequest())
    return [decoding.worker(message) async for page in pages for message in page.workers]


async def create_token(
    connection: Connection, name: str, roles: str | Iterable[str], namespace: str = ""
) -> NewToken:
    """Make a named token, by default in the caller's namespace. Its secret cannot be read later.

    The roles are "start", "submit", "watch", "approve", "work" and "admin".
    """
    token = access_pb2.Token(name=name, namespace=namespace, roles=encoding.roles(roles))
    engine = await connection.engine()
    made = await connection.change(engine.CreateToken, access_pb2.CreateTokenRequest(token=token))
    return decoding.new_token(made)


async def list_tokens(connection: Connection) -> list[Token]:
    """Give the tokens of the caller's namespace or, for the server's own token, of all."""
    engine = await connection.engine()
    pages = connection.pages(engine.ListTokens, access_pb2.ListTokensRequest())
    return [decoding.token(message) async for page in pages for message in page.tokens]


async def delete_token(connection: Connection, name: str, namespace: str = "") -> None:
    """Revoke a named token, and end its streams."""
    request = access_pb2.DeleteTokenRequest(name=name, namespace=namespace)
    await connection.change((await connection.engine()).DeleteToken, request)


async def whoami(connection: Connection) -> Token:
    """Give the token that this client sends, without its secret."""
    engine = await connection.engine()
    response = await connection.call(engine.GetCaller, access_pb2.GetCallerRequest())
    return decoding.token(response.token)
