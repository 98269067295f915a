"""Runs one attempt of a handler, in a server or in a worker."""
