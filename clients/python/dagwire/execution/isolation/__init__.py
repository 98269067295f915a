"""Gives an attempt a process of its own, so that a crash fails no other.

A fork server loads the plugins once, and forks for each attempt. Nothing here is imported or
started until an attempt needs it.
"""
