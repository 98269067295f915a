"""Metrics and traces. Their libraries are imported only by a server that uses them."""
