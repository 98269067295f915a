"""Cursors over the log, and how commits wake them."""
