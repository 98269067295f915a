"""Runs in memory: loading them, sending them commands, and gathering what they must commit."""
