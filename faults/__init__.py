"""Runs real servers and workers under faults, and checks what they promise."""
