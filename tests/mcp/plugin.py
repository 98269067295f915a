"""A plugin that uses the standard streams in every way that could disturb the protocol."""

import atexit
import os
import sys

import dagwire

print("noise at import")
atexit.register(print, "noise at exit")


@dagwire.node("noisy")
def noisy(ctx):
    print("noise from a node")
    os.write(1, b"noise on the descriptor\n")
    return {"read": sys.stdin.read()}
