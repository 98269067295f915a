from tests.nodes.model_server import model, remote, server

__all__ = ["model", "remote", "server"]
