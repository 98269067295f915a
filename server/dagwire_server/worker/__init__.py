"""`dagwire worker`: this process keeps the stream and the lease, and its child runs the handlers.

A thread would not do: a handler can hold Python's global lock for longer than any lease.
"""
