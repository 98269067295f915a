"""Runs in memory: loading them, sending them commands, and committing their events."""
