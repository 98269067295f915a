from dagwire_server.store.sqlite.backup import back_up

__all__ = ["back_up"]
