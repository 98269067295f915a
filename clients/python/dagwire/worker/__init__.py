"""A worker: it keeps a stream and a lease with a server, and a host runs its handlers.

The two never share an event loop, so a handler that blocks cannot hold up the heartbeats.
"""

from dagwire.worker.in_process import run_worker

__all__ = ["run_worker"]
