"""What a server and the clients on its machine agree on without being told."""

import getpass
import ipaddress
import os
import sys
from pathlib import Path

import platformdirs

DEFAULT_ADDRESS = "127.0.0.1:50051"


def data_folder() -> Path:
    return platformdirs.user_data_path("dagwire")


def token_file() -> Path:
    """Where a server that was given no token keeps the one that it made."""
    return data_folder() / "token"


def user_name() -> str:
    """Who answers a request, unless the caller names somebody."""
    try:
        return getpass.getuser()
    except ImportError, KeyError, OSError:  # A container may run as a user who has no name.
        return "unknown" if sys.platform == "win32" else f"uid {os.getuid()}"


def is_local(address: str) -> bool:
    """Whether traffic to a gRPC address stays on this machine."""
    host = address.rpartition(":")[0].strip("[]")
    if address.startswith("unix:") or host == "localhost":
        return True
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
