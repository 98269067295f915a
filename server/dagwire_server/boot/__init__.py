"""Reads what the operator has configured, and puts a server together."""
